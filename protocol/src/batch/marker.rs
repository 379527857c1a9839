//! Transaction markers: the control batches, one record each, by which a partition learns whether
//! a producer's open transaction was committed or aborted.

use super::{Batch, BatchBuilder, ProducerStamp, RecordIter};
use crate::{LeaderEpoch, ProducerEpoch};

/// The first field of both the key and the value. Later versions may only add fields.
const VERSION: [u8; 2] = [0, 0];
const ABORT: i16 = 0;
const COMMIT: i16 = 1;

/// The end of one transaction on one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub producer_id: i64,
    pub producer_epoch: ProducerEpoch,
    /// The leader epoch of the coordinator's partition, which fences its predecessors.
    pub coordinator_epoch: LeaderEpoch,
    /// False for an abort.
    pub committed: bool,
}

impl Marker {
    /// The size of every batch that [`to_batch`](Self::to_batch) makes.
    pub const BATCH_BYTES: usize = 78;

    /// The control batch, at offset 0.
    pub fn to_batch(&self, timestamp: i64) -> Vec<u8> {
        let kind = if self.committed { COMMIT } else { ABORT };
        let (mut key, mut value) = ([0; 4], [0; 6]);
        key[VERSION.len()..].copy_from_slice(&kind.to_be_bytes());
        value[VERSION.len()..].copy_from_slice(&self.coordinator_epoch.0.to_be_bytes());
        let mut builder = BatchBuilder::with_capacity(Self::BATCH_BYTES);
        builder.push(timestamp, Some(&key), Some(&value), []);
        builder.finish_control(ProducerStamp {
            id: self.producer_id,
            epoch: self.producer_epoch,
            base_sequence: -1,
        })
    }

    /// The marker in `batch`. `None` if it holds data, another kind of control record, or nothing,
    /// as after compaction.
    pub fn parse(batch: &Batch<'_>) -> Option<Self> {
        let header = batch.header();
        if !header.is_control() {
            return None;
        }
        // Control batches are never compressed.
        let record = RecordIter::new(header, batch.payload()).next()?.ok()?;
        let committed = match i16::from_be_bytes(after_version(record.key?)?) {
            ABORT => false,
            COMMIT => true,
            _ => return None,
        };
        Some(Self {
            producer_id: header.producer_id(),
            producer_epoch: header.producer_epoch(),
            coordinator_epoch: LeaderEpoch(i32::from_be_bytes(after_version(record.value?)?)),
            committed,
        })
    }
}

fn after_version<const BYTES: usize>(field: &[u8]) -> Option<[u8; BYTES]> {
    field.get(VERSION.len()..)?.first_chunk().copied()
}
