//! Which batches of a pass were aborted. The markers that say so may lie beyond the segments that
//! the pass rewrites.

use ringlog_protocol::Offset;
use ringlog_protocol::batch::BatchHeader;

use crate::disk::{Dir, Name};
use crate::error::Result;
use crate::segment::{AbortEntry, AbortIndex, Segment};

pub(super) struct Aborted {
    /// By base offset, until they have been read.
    indexes: Vec<(Offset, AbortIndex)>,
    /// By producer, and then by offset.
    entries: Vec<AbortEntry>,
}

impl Aborted {
    /// For the batches below `end_offset` in a log of these `segments`.
    pub(super) fn new(segments: &[Segment], end_offset: Offset) -> Self {
        let relevant = segments.iter().take_while(|segment| segment.stable_offset < end_offset);
        let indexes = relevant
            .filter(|segment| !segment.aborts.is_empty())
            .map(|segment| (segment.base_offset, segment.aborts.clone()));
        Self { indexes: indexes.collect(), entries: Vec::new() }
    }

    /// Must come before the first segment is replaced.
    pub(super) fn load(&mut self, dir: &Dir) -> Result<()> {
        for (base_offset, index) in std::mem::take(&mut self.indexes) {
            self.entries.extend(index.read(dir, Name::AbortIndex(base_offset))?);
        }
        self.entries.sort_unstable_by_key(order);
        Ok(())
    }

    pub(super) fn contains(&self, batch: &BatchHeader) -> bool {
        let (producer_id, offset) = (batch.producer_id(), batch.base_offset());
        let is_earlier = |entry: &AbortEntry| order(entry) < (producer_id, offset);
        batch.is_transactional()
            && self.entries.get(self.entries.partition_point(is_earlier)).is_some_and(|entry| {
                entry.producer_id == producer_id && entry.first_offset <= offset.0
            })
    }
}

fn order(entry: &AbortEntry) -> (i64, Offset) {
    (entry.producer_id.get(), Offset(entry.marker_offset.get()))
}
