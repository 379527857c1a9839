//! The record batches of a workload, encoded and compressed before the run.

use std::time::SystemTime;

use anyhow::Result;
use bytes::Bytes;
use fastrand::Rng;
use ringlog_format::units::MIB;
use ringlog_loadgen_model::workload::{Compression, Keys, Workload};
use ringlog_protocol::batch::{BatchBuilder, ProducerStamp, Scratch};

use crate::records::{KeySpace, Payloads};

/// Each thread holds its own batches. Keys and values that do not fit in this are never sent.
const MAX_POOL_BYTES: u64 = 16 * MIB;
/// Enough values for a range of sizes to show.
const VARIED_RECORDS: u64 = 4096;

#[derive(Clone)]
pub struct Batch {
    pub bytes: Bytes,
    pub records: u32,
    /// Of its keys and values, uncompressed.
    pub payload_bytes: u64,
}

/// What records are made of.
#[derive(Clone, Copy)]
pub(crate) struct Encoder<'a> {
    pub workload: &'a Workload,
    pub payloads: &'a Payloads,
    pub keys: &'a KeySpace,
}

impl Encoder<'_> {
    /// A batch of the workload's records from number `first` on, all with this moment's timestamp.
    pub fn batch(self, first: u64, records: u32) -> Batch {
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let (mut builder, mut rng) = (BatchBuilder::new(), Rng::new());
        let (mut value, mut payload_bytes) = (Vec::new(), 0);
        for index in first..first + u64::from(records) {
            let key = self.keys.draw(index, &mut rng);
            let key = key.as_ref().map(|key| key.as_slice());
            self.payloads.fill(index, &mut rng, &mut value);
            payload_bytes += (key.map_or(0, <[u8]>::len) + value.len()) as u64;
            builder.push(now.as_millis() as i64, key, Some(&value), []);
        }
        let codec = codec(self.workload.compression);
        let bytes = builder.finish(codec, ProducerStamp::NONE, &mut Scratch::new()).into();
        Batch { bytes, records, payload_bytes }
    }

    /// As few batches as show the workload's keys and values, so that they stay in the core's cache.
    pub fn pool(self) -> Batches {
        let workload = self.workload;
        let (values, mean_bytes) = match self.payloads {
            Payloads::Given { values, .. } => {
                let bytes: usize = values.iter().map(|value| value.len()).sum();
                (values.len() as u64, bytes / values.len())
            }
            Payloads::Generated { sizes, .. } => {
                let varied = if sizes.min_bytes < sizes.max_bytes { VARIED_RECORDS } else { 1 };
                (workload.payload_pool.map_or(varied, u64::from), sizes.mean_bytes() as usize)
            }
        };
        let keys = if workload.keys == Keys::None { 1 } else { workload.key_count.into() };
        let (records, batch_bytes) = self.fill(mean_bytes);
        let wanted = values.max(keys).div_ceil(records.into());
        let count = wanted.min(MAX_POOL_BYTES / batch_bytes).max(1);
        Batches((0..count).map(|index| self.batch(index * u64::from(records), records)).collect())
    }

    /// How many values of this size fit in `batch-size` uncompressed, but at least one, and their
    /// batch's size.
    fn fill(self, value_bytes: usize) -> (u32, u64) {
        let (key, value) = (self.keys.draw(0, &mut Rng::new()), vec![0; value_bytes]);
        let (key, value) = (key.as_ref().map(|key| key.as_slice()), Some(value.as_slice()));
        let mut builder = BatchBuilder::new();
        loop {
            builder.push(0, key, value, []);
            let grown_bytes = builder.size_bytes() + builder.record_size_bytes(0, key, value, []);
            if grown_bytes as u64 > self.workload.batch_size {
                return (builder.record_count() as u32, builder.size_bytes() as u64);
            }
        }
    }
}

/// One or more batches, all of as many records, which are sent in turn.
#[derive(Clone)]
pub struct Batches(Vec<Batch>);

impl Batches {
    pub fn of(workload: &Workload) -> Result<Self> {
        let (payloads, keys) = (&Payloads::new(workload)?, &KeySpace::new(workload));
        Ok(Encoder { workload, payloads, keys }.pool())
    }

    /// The size of a record's key and value.
    pub(crate) fn mean_payload_bytes(&self) -> f64 {
        let bytes: u64 = self.0.iter().map(|batch| batch.payload_bytes).sum();
        bytes as f64 / (self.0.len() as f64 * f64::from(self.0[0].records))
    }

    /// The batch for any turn.
    pub fn get(&self, turn: usize) -> &Batch {
        &self.0[turn % self.0.len()]
    }
}

fn codec(compression: Compression) -> ringlog_protocol::Compression {
    match compression {
        Compression::None => ringlog_protocol::Compression::None,
        Compression::Gzip => ringlog_protocol::Compression::Gzip,
        Compression::Snappy => ringlog_protocol::Compression::Snappy,
        Compression::Lz4 => ringlog_protocol::Compression::Lz4,
        Compression::Zstd => ringlog_protocol::Compression::Zstd,
    }
}
