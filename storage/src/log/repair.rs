//! Closing a log's [holes](crate::holes): with another replica's records, or by giving them up.

use std::ops::Range;

use ringlog_protocol::{LeaderEpoch, Offset, batch};

use super::{Log, copy};
use crate::disk::{Dir, Name};
use crate::error::{Error, Result};
use crate::listing::Listing;
use crate::segment::{MAX_RELATIVE_OFFSET, salvage};
use crate::workspace::Workspace;
use crate::{gaps, holes};

/// Puts another replica's records into a log's directory. They count once the log has been opened again.
#[derive(Clone)]
pub struct Patcher {
    dir: Dir,
}

impl Log {
    /// The offsets that the log once held and has lost, in order. The last may lie beyond its end. While any lies before
    /// the end, the log is neither checkpointed, compacted nor moved, and must not be appended to.
    #[inline]
    pub fn holes(&self) -> &[Range<Offset>] {
        &self.holes
    }

    #[inline]
    pub(super) fn has_inner_holes(&self) -> bool {
        self.holes.first().is_some_and(|hole| hole.start < self.end_offset())
    }

    /// Must follow a change of either end of a log that has holes.
    #[inline]
    pub(super) fn clip_holes(&mut self) {
        if !self.holes.is_empty() {
            self.holes = holes::unfilled(&self.holes, &self.segments, self.start_offset);
            if self.holes.is_empty() {
                // Marks that stay do no harm, since segments have their offsets.
                let _ = holes::unmark(&self.dir, Offset(0)..Offset::MAX);
            }
        }
    }

    /// The epochs of the offsets below this one are known even where the records are lost.
    pub fn listed_offset(&self) -> Offset {
        self.listed_offset
    }

    pub fn patcher(&self) -> Patcher {
        Patcher { dir: self.dir.clone() }
    }

    /// Gives up the records of every hole. Readers skip those before the end, as they skip what compaction removed.
    pub fn forget_holes(&mut self) -> Result<()> {
        self.check_writable()?;
        let mut inner = self.holes.iter().filter(|hole| hole.start < self.end_offset());
        inner.try_for_each(|hole| gaps::mark(&self.dir, hole.clone()))?;
        holes::unmark(&self.dir, Offset(0)..Offset::MAX)?;
        self.holes.clear();
        self.durability.directory_changed();
        Ok(())
    }

    /// Makes `offset` the next to be given out, unless the log is past it. An empty batch takes the one before, so that
    /// followers and consumers get there too.
    pub fn skip_to(
        &mut self,
        workspace: &mut Workspace,
        offset: Offset,
        leader_epoch: LeaderEpoch,
        now_ms: i64,
    ) -> Result<()> {
        if offset <= self.end_offset() {
            return Ok(());
        }
        self.append_copies(
            workspace,
            &batch::placeholder(offset - 1, leader_epoch),
            leader_epoch,
            now_ms,
        )
    }
}

impl Patcher {
    /// Durably closes `offsets`, a part of a hole, with `records`: all that another replica has there, from one segment.
    /// It blocks on the disk.
    pub fn patch(&self, offsets: Range<Offset>, records: &[u8]) -> Result<()> {
        let (mut base_offset, mut end_offset, mut has_gaps) = (None, Offset(0), false);
        let mut batches = batch::batches(records);
        for batch in batches.by_ref() {
            let batch = batch.map_err(|error| copy::bad_copy(end_offset, error))?;
            copy::check(batch, end_offset, LeaderEpoch(0)..=LeaderEpoch::MAX)?;
            let header = batch.header();
            let base_offset = *base_offset.get_or_insert(header.base_offset());
            if !offsets.contains(&header.last_offset())
                || header.last_offset() - base_offset > MAX_RELATIVE_OFFSET
            {
                return Err(copy::bad_copy(header.base_offset(), "it lies outside the hole"));
            }
            has_gaps |= header.base_offset() > end_offset.max(base_offset);
            end_offset = header.next_offset();
        }
        if !batches.remainder().is_empty() {
            return Err(copy::bad_copy(end_offset, "it is cut short"));
        }
        if has_gaps {
            self.dir.create(Name::Gaps)?;
        }
        gaps::mark(&self.dir, offsets.start..base_offset.unwrap_or(offsets.start))?;
        gaps::mark(&self.dir, end_offset.max(offsets.start)..offsets.end)?;
        if let Some(base_offset) = base_offset {
            self.make_room(base_offset, offsets.start)?;
            salvage::replace(&self.dir, base_offset, |file| file.write_at(records, 0))?;
        }
        holes::unmark(&self.dir, offsets)
    }

    /// A batch may reach back before the hole only where the log starts in its middle. The segment before the hole then
    /// has nothing that may be read, and has to go.
    fn make_room(&self, base_offset: Offset, hole_start: Offset) -> Result<()> {
        if base_offset >= hole_start {
            return Ok(());
        }
        let listing = Listing::read(&self.dir)?;
        if listing.start_offset != Some(hole_start) {
            return Err(Error::Overlap { base_offset, end_offset: hole_start });
        }
        listing.remove_leftovers(&self.dir)?;
        let mut earlier = listing.segments.iter().take_while(|&&base| base <= hole_start);
        earlier.try_for_each(|&base| self.dir.remove_segment(base))
    }
}
