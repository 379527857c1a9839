//! Which transactions are open in a log, worked out from its batches in order, and from that the
//! offset below which every transaction is decided. A transaction begins with its producer's first
//! transactional batch and ends with that producer's next marker.

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashMap;
use ringlog_protocol::{Offset, ProducerEpoch};
use zerocopy::little_endian::{I16, I64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::batch_info::{BatchInfo, Role};
use crate::error::AppendError;
use crate::origin::Origin;
use crate::segment::AbortEntry;

/// A mebibyte of them. Beyond that the oldest are merged, which can only hold the stable offset
/// back, and only while the high watermark is that many transactions behind.
const MAX_STEPS: usize = if cfg!(test) { 1 << 10 } else { 1 << 16 };

/// Laid out as the checkpoint stores it.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct OpenTransaction {
    producer_id: I64,
    pub(crate) first_offset: I64,
    /// Of its latest batch.
    pub(crate) epoch: I16,
}

/// The end of what was then the oldest open transaction. Only these move the stable offset.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct StableOffsetStep {
    first_offset: I64,
    marker_offset: I64,
}

/// Allocates nothing until it sees a transaction.
#[derive(Clone, Default)]
pub(crate) struct Transactions {
    open: HashMap<i64, OpenTransaction>,
    first_offsets: BTreeSet<Offset>,
    /// Ascending in both offsets.
    steps: VecDeque<StableOffsetStep>,
}

impl Transactions {
    pub(crate) fn from_snapshot(open: &[OpenTransaction], steps: &[StableOffsetStep]) -> Self {
        Self {
            open: open.iter().map(|open| (open.producer_id.get(), *open)).collect(),
            first_offsets: open.iter().map(|open| Offset(open.first_offset.get())).collect(),
            steps: steps.iter().copied().collect(),
        }
    }

    pub(crate) fn snapshot(&self) -> (Vec<OpenTransaction>, Vec<StableOffsetStep>) {
        (self.open.values().copied().collect(), self.steps.iter().copied().collect())
    }

    #[inline]
    pub(crate) fn open_count(&self) -> usize {
        self.open.len()
    }

    #[inline]
    pub(crate) fn of(&self, producer_id: i64) -> Option<&OpenTransaction> {
        self.open.get(&producer_id)
    }

    /// Refuses a batch that would blur where its producer's open transaction ends.
    #[inline]
    pub(crate) fn check(&self, batch: &BatchInfo, origin: Origin) -> Result<(), AppendError> {
        let (producer_id, found) = (batch.producer_id, batch.producer_epoch);
        let Some(current) = self.of(producer_id).map(|open| ProducerEpoch(open.epoch.get())) else {
            return Ok(());
        };
        match origin {
            Origin::Producer if found >= current && batch.role == Role::Plain => {
                Err(AppendError::TransactionIsOpen { producer_id })
            }
            Origin::Producer if found > current => {
                Err(AppendError::MarkerIsMissing { producer_id })
            }
            Origin::Marker { ends_epoch: true } if found <= current => {
                Err(AppendError::StaleProducerEpoch { producer_id, current, found })
            }
            _ => Ok(()),
        }
    }

    /// Takes in the next batch of the log, and returns the transaction that it aborts, if any.
    #[inline]
    pub(crate) fn observe(&mut self, batch: &BatchInfo) -> Option<AbortEntry> {
        match batch.role {
            Role::Plain => None,
            Role::Transactional => {
                self.extend(batch);
                None
            }
            Role::Marker { committed, .. } => self.end(batch).filter(|_| !committed),
        }
    }

    fn extend(&mut self, batch: &BatchInfo) {
        let epoch = batch.producer_epoch.0.into();
        let open = self.open.entry(batch.producer_id).or_insert_with(|| {
            self.first_offsets.insert(batch.base_offset);
            let (producer_id, first_offset) =
                (batch.producer_id.into(), batch.base_offset.0.into());
            OpenTransaction { producer_id, first_offset, epoch }
        });
        open.epoch = epoch;
    }

    fn end(&mut self, marker: &BatchInfo) -> Option<AbortEntry> {
        let first_offset = self.open.remove(&marker.producer_id)?.first_offset;
        if self.first_offsets.first() == Some(&Offset(first_offset.get())) {
            if self.steps.len() == MAX_STEPS {
                self.steps[1].first_offset = self.steps[0].first_offset;
                self.steps.pop_front();
            }
            self.steps.push_back(StableOffsetStep {
                first_offset,
                marker_offset: marker.base_offset.0.into(),
            });
        }
        self.first_offsets.remove(&Offset(first_offset.get()));
        let offsets = Offset(first_offset.get())..=marker.base_offset;
        Some(AbortEntry::new(marker.producer_id, offsets, self.open_from(marker.base_offset + 1)))
    }

    /// Where the oldest open transaction began; `end_offset` if none is open.
    pub(crate) fn open_from(&self, end_offset: Offset) -> Offset {
        self.first_offsets.first().map_or(end_offset, |&first| first.min(end_offset))
    }

    /// Where the oldest transaction began that has no marker below `offset`.
    #[inline]
    pub(crate) fn first_undecided(&self, offset: Offset) -> Option<Offset> {
        let step = self.steps.get(self.steps.partition_point(|step| step.marker_offset < offset.0));
        step.map(|step| Offset(step.first_offset.get()))
            .or_else(|| self.first_offsets.first().copied())
    }

    /// Forgets the markers below `offset`, about which nobody will ask any more.
    #[inline]
    pub(crate) fn settle(&mut self, offset: Offset) {
        while self.steps.front().is_some_and(|step| step.marker_offset < offset.0) {
            self.steps.pop_front();
        }
    }

    pub(crate) fn shrink(&mut self) {
        self.steps.shrink_to(2 * self.steps.len());
        self.open.shrink_to(2 * self.open.len());
    }

    /// Goes back to `end_offset`, given the result of `replayed` batches up to there.
    pub(crate) fn rewind(&mut self, end_offset: Offset, replayed: Self) {
        self.steps.retain(|step| step.marker_offset < end_offset.0);
        (self.open, self.first_offsets) = (replayed.open, replayed.first_offsets);
    }
}

#[cfg(test)]
mod tests {
    use ringlog_protocol::LeaderEpoch;

    use super::*;

    fn batch(base_offset: Offset, role: Role) -> BatchInfo {
        BatchInfo {
            base_offset,
            max_timestamp: 0,
            producer_id: 1,
            last_offset_delta: 0,
            size_bytes: 0,
            base_sequence: 0,
            producer_epoch: ProducerEpoch(0),
            role,
        }
    }

    #[test]
    fn a_high_watermark_far_behind_costs_bounded_memory_and_shows_nothing_early() {
        let mut transactions = Transactions::default();
        let end_offset = 4 * MAX_STEPS as i64;
        for offset in (0..end_offset).step_by(2) {
            transactions.observe(&batch(Offset(offset), Role::Transactional));
            let commit = Role::Marker { committed: true, coordinator_epoch: LeaderEpoch(0) };
            transactions.observe(&batch(Offset(offset + 1), commit));
        }
        assert_eq!(transactions.steps.len(), MAX_STEPS);
        assert_eq!(transactions.first_undecided(Offset(101)), Some(Offset(0)));
        assert_eq!(
            transactions.first_undecided(Offset(end_offset - 1)),
            Some(Offset(end_offset - 2))
        );
        assert_eq!(transactions.first_undecided(Offset(end_offset)), None);
    }
}
