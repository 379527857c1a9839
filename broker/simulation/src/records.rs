//! What a log holds at each offset, in the form in which the checker compares replicas.

use std::collections::BTreeMap;
use std::ops::Range;

use ringlog_protocol::batch::{self, Batch};
use ringlog_protocol::{LeaderEpoch, Offset};
use ringlog_testkit::batches::field;

/// A record, known by its batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub fingerprint: u32,
    pub leader_epoch: LeaderEpoch,
}

/// What is at an offset that the log skips.
pub const NO_RECORD: Entry = Entry { fingerprint: 0, leader_epoch: LeaderEpoch::NONE };

/// A stretch of a log.
pub struct Records {
    pub offsets: Range<Offset>,
    pub holes: Vec<Range<Offset>>,
    entries: BTreeMap<Offset, Entry>,
}

impl Records {
    /// `batches` are all that the log has within `offsets`.
    pub fn new<'a>(
        offsets: Range<Offset>,
        holes: &[Range<Offset>],
        batches: impl Iterator<Item = Batch<'a>>,
    ) -> Self {
        let mut entries = BTreeMap::new();
        for batch in batches.filter(|batch| batch.header().record_count() > 0) {
            let leader_epoch = batch.header().partition_leader_epoch();
            let entry = Entry { fingerprint: fingerprint(batch.as_bytes()), leader_epoch };
            entries.extend(each(offsets_of(batch)).map(|offset| (offset, entry)));
        }
        Self { offsets, holes: holes.to_vec(), entries }
    }

    pub fn is_hole(&self, offset: Offset) -> bool {
        self.holes.iter().any(|hole| hole.contains(&offset))
    }

    pub fn get(&self, offset: Offset) -> Option<Entry> {
        let is_there = self.offsets.contains(&offset) && !self.is_hole(offset);
        is_there.then(|| self.entries.get(&offset).copied().unwrap_or(NO_RECORD))
    }
}

/// The checksum that a batch should have. Damage that no read has found yet is only ever to the one that it does have, so
/// such a batch still counts as the one that the log believes it to be.
pub fn fingerprint(batch: &[u8]) -> u32 {
    batch::checksum(&[&batch[field::ATTRIBUTES..]])
}

pub fn offsets_of(batch: Batch<'_>) -> Range<Offset> {
    batch.header().base_offset()..batch.header().next_offset()
}

pub fn each(offsets: Range<Offset>) -> impl Iterator<Item = Offset> {
    (offsets.start.0..offsets.end.0).map(Offset)
}

pub fn counting_from(first: Offset) -> impl Iterator<Item = Offset> {
    each(first..Offset::MAX)
}
