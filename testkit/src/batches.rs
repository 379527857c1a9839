//! Records as owned values, and batches of them in every form that clients send.

use std::ops::Range;
use std::time::SystemTime;

use ringlog_protocol::Compression;
use ringlog_protocol::batch::{self, BatchBuilder, BatchHeader, Header, ProducerStamp, Scratch};

pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// A record. Its offset is ignored when it is written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl Record {
    /// A record without a key, stamped with the present time.
    pub fn of(value: impl Into<Vec<u8>>) -> Self {
        Self { timestamp: now_ms(), value: Some(value.into()), ..Self::default() }
    }

    pub fn keyed(key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) -> Self {
        Self { key: Some(key.into()), ..Self::of(value) }
    }

    pub fn at(self, timestamp: i64) -> Self {
        Self { timestamp, ..self }
    }
}

/// Small records, each as it will read back if it is stored at the offset that it is named for.
pub fn numbered(offsets: Range<i64>) -> Vec<Record> {
    offsets.map(|offset| Record { offset, ..Record::of(format!("record {offset}")) }).collect()
}

/// Bytes that do not compress, and differ for each seed.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub fn offsets(records: &[Record]) -> Vec<i64> {
    records.iter().map(|record| record.offset).collect()
}

/// The ways in which clients compress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Plain,
    Gzip,
    Lz4,
    Zstd,
    /// One block, as librdkafka writes.
    BareSnappy,
    /// A stream of 32 KiB blocks, as Java writes.
    FramedSnappy,
}

impl Codec {
    pub const ALL: [Self; 6] =
        [Self::Plain, Self::Gzip, Self::Lz4, Self::Zstd, Self::BareSnappy, Self::FramedSnappy];

    pub fn compression(self) -> Compression {
        match self {
            Self::Plain => Compression::None,
            Self::Gzip => Compression::Gzip,
            Self::Lz4 => Compression::Lz4,
            Self::Zstd => Compression::Zstd,
            Self::BareSnappy | Self::FramedSnappy => Compression::Snappy,
        }
    }

    pub fn batch(self, records: &[Record]) -> Vec<u8> {
        self.compress(&idempotent_batch(ProducerStamp::NONE, records))
    }

    /// The same batch in this codec, whether or not its records make sense.
    pub fn compress(self, plain: &[u8]) -> Vec<u8> {
        let plain = batch::Batch::parse(plain).unwrap();
        let mut output = Vec::new();
        if self == Self::BareSnappy {
            let block = snap::raw::Encoder::new().compress_vec(plain.payload()).unwrap();
            output = [plain.header().as_bytes(), &block].concat();
            return patched(&output, field::ATTRIBUTES, &[0, Compression::Snappy as u8]);
        }
        batch::recompress(plain, self.compression(), &mut Scratch::new(), &mut output).unwrap();
        output
    }
}

/// An uncompressed batch.
pub fn batch(records: &[Record]) -> Vec<u8> {
    idempotent_batch(ProducerStamp::NONE, records)
}

pub fn idempotent_batch(producer: ProducerStamp, records: &[Record]) -> Vec<u8> {
    build(BatchBuilder::new(), producer, records)
}

pub fn transactional_batch(producer: ProducerStamp, records: &[Record]) -> Vec<u8> {
    let mut builder = BatchBuilder::new();
    builder.set_transactional();
    build(builder, producer, records)
}

fn build(mut builder: BatchBuilder, producer: ProducerStamp, records: &[Record]) -> Vec<u8> {
    for Record { timestamp, key, value, headers, .. } in records {
        let headers = headers.iter().map(|(key, value)| Header { key, value: value.as_deref() });
        builder.push(*timestamp, key.as_deref(), value.as_deref(), headers);
    }
    builder.finish(Compression::None, producer, &mut Scratch::new())
}

/// Where fields lie in a batch.
pub mod field {
    pub const LENGTH: usize = 8;
    pub const CRC: usize = 17;
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const RECORD_COUNT: usize = 57;
}

/// `batch` with `bytes` written at `position`, and a length and a checksum that fit.
pub fn patched(batch: &[u8], position: usize, bytes: &[u8]) -> Vec<u8> {
    let mut batch = batch.to_vec();
    batch[position..][..bytes.len()].copy_from_slice(bytes);
    let length = (batch.len() - batch::LOG_OVERHEAD_BYTES) as i32;
    batch[field::LENGTH..][..4].copy_from_slice(&length.to_be_bytes());
    let crc = batch::checksum(&[&batch[field::ATTRIBUTES..]]);
    batch[field::CRC..][..4].copy_from_slice(&crc.to_be_bytes());
    batch
}

/// The headers of fetched batches, which must all be whole and have the right checksum.
#[track_caller]
pub fn headers_of(fetched: &[u8]) -> Vec<BatchHeader> {
    let mut batches = batch::batches(fetched);
    let checked = |batch: batch::Batch| batch.verify_checksum().map(|()| *batch.header());
    let headers: Result<_, _> = batches.by_ref().map(|batch| checked(batch?)).collect();
    assert_eq!((headers.as_ref().err(), batches.remainder().len()), (None, 0));
    headers.unwrap()
}

/// The records of fetched batches, which must all be whole and have the right checksum.
#[track_caller]
pub fn records_of(fetched: &[u8]) -> Vec<Record> {
    headers_of(fetched);
    let (mut records, mut scratch) = (Vec::new(), Scratch::new());
    for batch in batch::batches(fetched) {
        for record in batch.unwrap().records(&mut scratch).unwrap() {
            let batch::Record { offset, timestamp, key, value, headers } = record.unwrap();
            let owned = |header: Header| (header.key.into(), header.value.map(Vec::from));
            let (key, value) = (key.map(Vec::from), value.map(Vec::from));
            records.push(Record {
                offset: offset.0,
                timestamp,
                key,
                value,
                headers: headers.iter().map(owned).collect(),
            });
        }
    }
    records
}
