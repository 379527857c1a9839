//! The few facts about a batch that indexes and producer state are built from.

use ringlog_protocol::batch::{Batch, BatchHeader, Marker, NO_TIMESTAMP};
use ringlog_protocol::{LeaderEpoch, Offset, ProducerEpoch};

/// A batch's part in a transaction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Plain,
    Transactional,
    Marker { committed: bool, coordinator_epoch: LeaderEpoch },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct BatchInfo {
    pub(crate) base_offset: Offset,
    pub(crate) max_timestamp: i64,
    pub(crate) producer_id: i64,
    pub(crate) last_offset_delta: i32,
    pub(crate) size_bytes: u32,
    pub(crate) base_sequence: i32,
    pub(crate) producer_epoch: ProducerEpoch,
    pub(crate) role: Role,
}

impl BatchInfo {
    #[inline]
    pub(crate) fn of_batch(batch: Batch<'_>) -> Self {
        Self::of(batch.header(), Marker::parse(&batch))
    }

    /// `marker` is the one that the batch holds, if any.
    #[inline]
    pub(crate) fn of(header: &BatchHeader, marker: Option<Marker>) -> Self {
        // A batch that compaction emptied still carries the time of a record that is gone.
        let has_records = header.record_count() > 0;
        let (producer_id, role) = match marker {
            // Whatever its attributes say, or it would hold a transaction open against all such.
            _ if !header.has_producer_id() => (-1, Role::Plain),
            Some(Marker { producer_id, committed, coordinator_epoch, .. }) => {
                (producer_id, Role::Marker { committed, coordinator_epoch })
            }
            // Other control batches say nothing about producers.
            None if header.is_control() => (-1, Role::Plain),
            None if header.is_transactional() => (header.producer_id(), Role::Transactional),
            None => (header.producer_id(), Role::Plain),
        };
        Self {
            base_offset: header.base_offset(),
            max_timestamp: if has_records { header.max_timestamp() } else { NO_TIMESTAMP },
            producer_id,
            last_offset_delta: header.last_offset_delta(),
            size_bytes: header.size_bytes() as u32,
            base_sequence: header.base_sequence(),
            producer_epoch: header.producer_epoch(),
            role,
        }
    }

    pub(crate) fn last_offset(&self) -> Offset {
        self.base_offset + i64::from(self.last_offset_delta)
    }

    pub(crate) fn is_transactional(&self) -> bool {
        self.role != Role::Plain
    }

    pub(crate) fn has_producer(&self) -> bool {
        self.producer_id >= 0
    }
}
