//! Dropping records from the end of a log, or all of them. A range that was read may still be on its
//! way to a socket, and cutting its file would turn some of it into zeros. Followers check what they
//! get, so above the high watermark a file is cut in place, and never written again. Consumers must
//! not see that, so below it the part that stays is copied and renamed over the file.

use ringlog_protocol::Offset;

use super::{Log, isolation};
use crate::batch_info::BatchInfo;
use crate::checkpoint::Compacted;
use crate::disk::{Dir, Name};
use crate::epochs::Epochs;
use crate::error::{Error, Result};
use crate::gaps;
use crate::listing::Listing;
use crate::producers::Producers;
use crate::segment::Segment;
use crate::segment::scan::Scanner;
use crate::transactions::Transactions;
use crate::workspace::Workspace;

impl Log {
    /// Durably removes every batch that has an offset at or after `offset`. It may copy up to a
    /// segment, so it belongs on a thread that can block.
    pub fn truncate(&mut self, workspace: &mut Workspace, offset: Offset) -> Result<()> {
        self.check_in_range(offset)?;
        if self.is_busy() {
            return Err(Error::Busy);
        }
        if offset == self.end_offset() {
            return Ok(());
        }
        // What stays must be durable before the checkpoint that says so is given up.
        self.checkpoint()?;
        let number = self.segments.number_of(offset);
        let base_offset = self.segments[number].base_offset;
        let (kept, open) = self.start_of(&self.segments[number], offset)?;
        let is_unseen = self.high_watermark.is_some_and(|seen| seen <= kept.next_offset);
        let in_place = is_unseen && !kept.is_empty();
        if !in_place {
            self.copy(&kept)
                .or_else(|error| self.dir.remove(Name::NewLog(base_offset)).and(Err(error)))?;
        }
        self.end_with(workspace, number, kept, open, in_place)
            .inspect_err(|_| self.dir.poison())?;
        self.checkpoint()
    }

    /// Durably removes every record, and goes on at `offset`, which may lie on either side of the
    /// log. It belongs on a thread that can block.
    pub fn restart_at(&mut self, workspace: &mut Workspace, offset: Offset) -> Result<()> {
        self.check_writable()?;
        if self.is_busy() {
            return Err(Error::Busy);
        }
        if !offset.is_known() {
            return self.check_in_range(offset);
        }
        self.clear(workspace, offset).inspect_err(|_| self.dir.poison())?;
        self.checkpoint()
    }

    /// Whether a checkpoint, a compaction or a move is under way, which rules out a truncation.
    pub fn is_busy(&self) -> bool {
        self.hold.is_some() || self.is_checkpointing()
    }

    /// Newest first and durably one by one, so that a crash leaves a shorter log and never a hole.
    /// Segments before the start that wait for their deletion go first, or it might bring them back.
    fn clear(&mut self, workspace: &mut Workspace, offset: Offset) -> Result<()> {
        let dir = self.dir.clone();
        self.void_entries()?;
        self.synced_mark.discard(&dir, Offset(0))?;
        let listing = Listing::read(&dir)?;
        listing.remove_leftovers(&dir)?;
        for &base_offset in listing.segments.iter().rev() {
            dir.remove_segment(base_offset)?;
            dir.sync()?;
        }
        gaps::prune(&dir, |_| true)?;
        // A deletion job that has yet to run must not take the new segment for an old one.
        std::mem::replace(&mut self.dir, Dir::new(dir.path().to_owned())).retire();
        self.record_start(offset, false)?;
        self.replace_segments(workspace, 0..self.segments.len(), Some(Segment::empty(offset)));
        (self.producers, self.epochs) = (Producers::default(), Epochs::default());
        self.high_watermark = self.high_watermark.and(Some(offset));
        self.transactions = Transactions::default();
        self.compacted = Compacted::NOTHING;
        self.durability.moved(offset, 0);
        self.clip_holes();
        self.dir.sync()?;
        self.dir.create(Name::Log(offset)).map(drop)
    }

    /// The segment as it would be without the batches that reach `offset`, and the transactions
    /// that would then be open.
    fn start_of(&self, segment: &Segment, offset: Offset) -> Result<(Segment, Transactions)> {
        let file = self.dir.open(Name::Log(segment.base_offset))?;
        let mut scanner = Scanner::new(file, segment.base_offset, segment.size_bytes);
        let mut open = Transactions::default();
        let earlier = segment.stable_offset..segment.base_offset;
        isolation::replay(&self.dir, &self.segments, earlier, &mut open)?;
        let mut kept = Segment::following(&open, segment.base_offset);
        while let Some(batch) =
            scanner.next()?.filter(|batch| batch.header().last_offset() < offset)
        {
            kept.push(&BatchInfo::of_batch(batch), &mut open, segment.first_append_ms);
        }
        kept.last_append_ms = segment.last_append_ms;
        kept.unsynced.synced_up_to(kept.size_bytes);
        Ok((kept, open))
    }

    fn copy(&self, kept: &Segment) -> Result<()> {
        let copy = self.dir.create(Name::NewLog(kept.base_offset))?;
        copy.copy_from(&self.dir.open(Name::Log(kept.base_offset))?, 0..kept.size_bytes, 0)?;
        copy.sync_data()
    }

    /// Puts `kept` in the place of segment `number` and all after it.
    fn end_with(
        &mut self,
        workspace: &mut Workspace,
        number: usize,
        kept: Segment,
        open: Transactions,
        in_place: bool,
    ) -> Result<()> {
        let dir = self.dir.clone();
        let base_offset = kept.base_offset;
        let end_offset = kept.next_offset.max(self.start_offset);
        self.void_entries()?;
        self.synced_mark.discard(&dir, kept.next_offset)?;
        for later in self.segments[number + 1..].iter().rev() {
            dir.remove_segment(later.base_offset)?;
        }
        gaps::prune(&dir, |gap| gap.start >= kept.next_offset)?;
        let [index, times, log] = Name::of_segment(base_offset);
        dir.remove(index)?;
        dir.remove(times)?;
        dir.remove(Name::AbortIndex(base_offset))?;
        dir.sync()?;
        if in_place {
            let file = dir.open_writable(log)?;
            file.set_len(kept.size_bytes)?;
            dir.sync_or_poison(|| file.sync_data())?;
        } else {
            dir.rename(Name::NewLog(base_offset), log)?;
        }
        self.replace_segments(workspace, number..self.segments.len(), Some(kept));
        self.transactions.rewind(end_offset, open);
        if end_offset > base_offset {
            // This one may have been cut in place, or compacted.
            self.segments.active_mut().trim_index_files(&dir)?;
            self.roll_to(end_offset)?;
        }
        self.producers.truncate(end_offset, &self.transactions);
        self.epochs.truncate(end_offset);
        self.high_watermark = self.high_watermark.map(|offset| offset.min(end_offset));
        self.compacted.first_dirty_offset = self.compacted.first_dirty_offset.min(end_offset);
        self.durability.truncated(end_offset);
        self.journaled.raise_floor(end_offset);
        self.clip_holes();
        dir.sync()
    }
}
