//! Dropping records from the end of a log. A range that a reader holds may still be on its way to
//! a socket, so no file is cut in place: the part that stays is copied and renamed over it.

use super::Log;
use crate::checkpoint::Checkpoint;
use crate::disk::Name;
use crate::error::{Error, Result};
use crate::outline::Outline;
use crate::segment::Segment;
use crate::segment::scan::Scanner;
use crate::workspace::Workspace;

impl Log {
    /// Durably removes every batch that has an offset at or after `offset`. It may copy up to a
    /// segment, so it belongs on a thread that can block, and no sync may be under way.
    pub fn truncate(&mut self, workspace: &mut Workspace, offset: i64) -> Result<()> {
        self.check_in_range(offset)?;
        if self.hold.is_some() || self.is_checkpointing() {
            return Err(Error::Busy);
        }
        if offset == self.end_offset() {
            return Ok(());
        }
        // What stays must be durable before the checkpoint that says so is given up.
        self.checkpoint()?;
        let number = self.segments.number_of(offset);
        let base_offset = self.segments[number].base_offset;
        let kept = self
            .copy_start_of(&self.segments[number], offset)
            .or_else(|error| self.dir.remove(Name::NewLog(base_offset)).and(Err(error)))?;
        self.end_with(workspace, number, kept).inspect_err(|_| self.dir.poison())?;
        self.checkpoint()
    }

    fn copy_start_of(&self, segment: &Segment, offset: i64) -> Result<Segment> {
        let file = self.dir.open(Name::Log(segment.base_offset))?;
        let mut scanner = Scanner::new(file.clone(), segment.base_offset, segment.size_bytes);
        let mut kept = Segment::empty(segment.base_offset);
        while let Some(batch) =
            scanner.next()?.filter(|batch| batch.header().last_offset() < offset)
        {
            kept.push(&Outline::of(batch.header()), segment.first_append_ms);
        }
        kept.last_append_ms = segment.last_append_ms;
        let copy = self.dir.create(Name::NewLog(segment.base_offset))?;
        copy.copy_from(&file, 0..kept.size_bytes, 0)?;
        copy.sync_data()?;
        Ok(kept)
    }

    /// Puts `kept` in the place of segment `number` and all after it.
    fn end_with(&mut self, workspace: &mut Workspace, number: usize, kept: Segment) -> Result<()> {
        let dir = self.dir.clone();
        let base_offset = kept.base_offset;
        let end_offset = kept.next_offset.max(self.start_offset);
        Checkpoint::discard(&dir)?;
        for later in self.segments[number + 1..].iter().rev() {
            dir.remove_segment(later.base_offset)?;
        }
        let [index, times, log] = Name::of_segment(base_offset);
        dir.remove(index)?;
        dir.remove(times)?;
        dir.sync()?;
        dir.rename(Name::NewLog(base_offset), log)?;
        self.replace_segments(workspace, number..self.segments.len(), Some(kept));
        if end_offset > base_offset {
            // The active segment must have no gaps, and this one may have been compacted.
            self.segments.active_mut().trim_index_files(&dir)?;
            self.roll_to(end_offset)?;
        }
        self.producers.truncate(end_offset);
        self.compacted.first_dirty_offset = self.compacted.first_dirty_offset.min(end_offset);
        self.durability.truncated(end_offset);
        dir.sync()
    }
}
