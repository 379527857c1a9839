//! Recovering a log's segments. The `.log` files are the truth. The checkpoint says how much of each
//! was synced, and that part is taken on trust if the file and its indexes are as the checkpoint
//! describes them; the rest is read and checked, and the indexes are rebuilt from it.
//!
//! Where writes that were never synced have not reached the disk, the log is cut, so that it stays a
//! beginning of what was written. Any other defect is damage, and costs only the batches that it
//! touches. Either way, offsets that are known to have been used become [holes](crate::holes).

use std::collections::VecDeque;
use std::ops::Range;

use ringlog_protocol::batch::BatchHeader;
use ringlog_protocol::{LeaderEpoch, Offset};

use super::{isolation, outcomes};
use crate::batch_info::BatchInfo;
use crate::checkpoint::{Checkpoint, SegmentRecord};
use crate::config::LogConfig;
use crate::disk::{Dir, DiskFile, Name};
use crate::epochs::Epochs;
use crate::error::{Damage, Error, Result, unless_disk_full};
use crate::journal::mark::{self, JournalMark};
use crate::listing::Listing;
use crate::producers::Producers;
use crate::segment::scan::{Cursor, Scanner, damage};
use crate::segment::{Segment, Trust, salvage};
use crate::transactions::Transactions;
use crate::{gaps, holes};

/// No log gets this far ahead of its disk. A wider gap was copied from another log.
const UNSYNCED_OFFSETS_MAX: i64 = 1 << 30;

/// How far a log is known to have reached.
#[derive(Clone, Copy)]
pub(super) struct Reach {
    /// All below it was synced.
    pub(super) synced_offset: Offset,
    /// The same, in a journal, from which it has been replayed.
    pub(super) journaled_offset: Offset,
    /// All below it was there, and no power cut explains its absence.
    pub(super) owed_offset: Offset,
}

pub(super) struct Recovery<'a> {
    dir: &'a Dir,
    config: &'a LogConfig,
    checkpoint: Option<&'a Checkpoint>,
    listing: &'a Listing,
    reach: Reach,
    now_ms: i64,
    /// Where the checkpoint ends. Its producers already reflect every batch below.
    pub(super) checkpoint_offset: Offset,
    /// The base offsets of the segments that are yet to be looked at.
    later: VecDeque<Offset>,
    pub(super) segments: Vec<Segment>,
    pub(super) hole_marks: Vec<Range<Offset>>,
    pub(super) producers: Producers,
    /// From `checkpoint_offset` on, like the producers.
    pub(super) transactions: Transactions,
    /// Below `checkpoint_offset`, as far as `earlier_offset`: for segments whose indexes are rebuilt.
    earlier_transactions: Transactions,
    earlier_offset: Offset,
    pub(super) epochs: Epochs,
    pub(super) unchecked_bytes: u64,
    /// The base offset of the last segment in which a gap was seen.
    pub(super) last_with_gaps: Option<Offset>,
    /// The offset after the last batch of a transaction that was read.
    pub(super) transactional_offset: Offset,
    /// `None` once anything has turned out to be missing.
    pub(super) journal_mark: Option<JournalMark>,
}

impl<'a> Recovery<'a> {
    pub(super) fn new(
        dir: &'a Dir,
        config: &'a LogConfig,
        checkpoint: Option<&'a Checkpoint>,
        listing: &'a Listing,
        reach: Reach,
        now_ms: i64,
    ) -> Self {
        let checkpoint_offset = checkpoint.map_or(Offset(0), Checkpoint::end_offset);
        // If batches after the checkpoint have been deleted, its sequence numbers cannot be brought
        // up to date, and would refuse a producer's next batch. An unknown producer is accepted.
        let can_catch_up =
            listing.segments.first().is_some_and(|&first| first <= checkpoint_offset);
        let snapshot = checkpoint.filter(|_| can_catch_up);
        Self {
            dir,
            config,
            checkpoint,
            listing,
            reach,
            now_ms,
            checkpoint_offset,
            later: listing.segments.iter().copied().collect(),
            segments: Vec::new(),
            hole_marks: listing.hole_marks.clone(),
            producers: Producers::from_snapshot(snapshot.map_or(&[], |saved| &saved.producers)),
            transactions: snapshot.map_or_else(Transactions::default, |saved| {
                Transactions::from_snapshot(&saved.transactions, &saved.steps)
            }),
            earlier_transactions: Transactions::default(),
            earlier_offset: Offset(0),
            epochs: checkpoint.map(|saved| saved.epochs.clone()).unwrap_or_default(),
            unchecked_bytes: 0,
            last_with_gaps: None,
            transactional_offset: Offset(0),
            journal_mark: listing.journal_mark,
        }
    }

    pub(super) fn recover_segments(&mut self) -> Result<()> {
        self.keep_start_in_place()?;
        while let Some(base_offset) = self.later.pop_front() {
            let file = self.dir.open_writable(Name::Log(base_offset))?;
            let mut segment = self.trusted_part(&file, base_offset)?;
            segment.stable_offset = self.stable_offset(base_offset);
            if self.listing.abort_indexes.binary_search(&base_offset).is_ok() {
                if let Some((record, _)) =
                    self.record_of(base_offset).filter(|_| segment.is_empty())
                {
                    outcomes::keep(self.dir, record)?;
                }
                unless_disk_full(segment.aborts.trim(self.dir, Name::AbortIndex(base_offset)))?;
            }
            self.check_rest(&file, &mut segment)?;
            while let Some(&next) = self.later.front()
                && next < segment.next_offset
            {
                if !self.listing.was_being_merged(next) {
                    let at = Cursor { position: segment.size_bytes, offset: next };
                    return Err(damage(&file, at, "its offsets run into the next segment's"));
                }
                // The merged segment must be durable before what it replaces is removed.
                self.dir.sync()?;
                self.dir.remove_segment(next)?;
                self.later.pop_front();
            }
            self.check_gap_after(&segment)?;
            if segment.is_empty() && !self.segments.is_empty() && !self.later.is_empty() {
                // Only the first and the last segment may be empty. Its offsets are marked by now.
                self.dir.sync()?;
                self.dir.remove_segment(base_offset)?;
                continue;
            }
            if self.later.is_empty() {
                segment.sealed_ns = None;
            } else {
                segment.close();
            }
            segment.trust = Trust::after(segment.size_bytes);
            unless_disk_full(segment.write_indexes(self.dir))?;
            self.segments.push(segment);
        }
        self.ensure_active_segment()?;
        self.mark_missing_end()?;
        self.prune_gap_marks()?;
        self.settle_outcomes()
    }

    fn prune_gap_marks(&self) -> Result<()> {
        if self.listing.gap_marks.is_empty() {
            return Ok(());
        }
        let between = self.segments.windows(2).map(|pair| pair[0].next_offset..pair[1].base_offset);
        let between: Vec<_> = between.filter(|gap| !gap.is_empty()).collect();
        gaps::prune(self.dir, |mark| !between.iter().any(|gap| holes::overlap(gap, &mark)))
    }

    /// What was kept is needed until the holes are filled, or have been given up and are in a checkpoint.
    fn settle_outcomes(&mut self) -> Result<()> {
        if self.listing.abort_indexes.is_empty() && !self.listing.has_kept_aborts {
            return Ok(());
        }
        let records = self.checkpoint.map_or(&[][..], |saved| &saved.segments);
        let holes = holes::unfilled(&self.hole_marks, &self.segments, Offset(0));
        let given_up =
            self.listing.gap_marks.iter().filter(|_| !self.config.cleanup_policy.compact);
        outcomes::settle(self.dir, records, &mut self.segments, |offsets| {
            holes.iter().chain(given_up.clone()).any(|lost| holes::overlap(lost, offsets))
        })
    }

    /// The start is recorded before any segment is deleted, so segments that are missing after it are lost.
    fn keep_start_in_place(&mut self) -> Result<()> {
        let recorded = self.checkpoint.and_then(|saved| saved.segments.first());
        let recorded = recorded.map(|first| first.base_offset.get());
        if let Some(start_offset) = self.listing.start_offset.or(recorded.map(Offset))
            && let Some(&first) = self.later.front().filter(|&&first| first > start_offset)
        {
            self.mark_hole(start_offset..first)?;
            self.dir.create(Name::Log(start_offset))?;
            self.later.push_front(start_offset);
        }
        Ok(())
    }

    /// As much of the segment as the checkpoint vouches for.
    fn trusted_part(&self, file: &DiskFile, base_offset: Offset) -> Result<Segment> {
        let Some((record, next)) = self.record_of(base_offset) else {
            return Ok(Segment::empty(base_offset));
        };
        let (length, was_closed) = (file.len()?, next.is_some());
        let is_unchanged =
            record.size_bytes == length && record.modified_ns == file.modified_ns()?;
        let has_grown = !was_closed && record.size_bytes < length;
        let loaded = if is_unchanged || has_grown {
            Segment::load(self.dir, record, was_closed)?
        } else {
            None
        };
        let Some(mut segment) = loaded else { return Ok(Segment::empty(base_offset)) };
        segment.sealed_ns = was_closed.then_some(record.modified_ns.get());
        segment.unsynced.synced_up_to(segment.size_bytes);
        Ok(segment)
    }

    /// See [`Segment::stable_offset`]. A piece of a damaged segment has that of the whole.
    fn stable_offset(&self, base_offset: Offset) -> Offset {
        if base_offset >= self.checkpoint_offset {
            return self.transactions.open_from(base_offset);
        }
        let records = self.checkpoint.map_or(&[][..], |saved| &saved.segments);
        let begun = &records[..records.partition_point(|it| it.base_offset <= base_offset.0)];
        begun.last().map_or(Offset(0), |record| Offset(record.stable_offset.get()))
    }

    /// Learns which transactions were open where `segment` starts, from the segments before it.
    fn catch_up_with(&mut self, segment: &Segment) -> Result<()> {
        if self.earlier_offset < segment.stable_offset {
            self.earlier_transactions = Transactions::default();
            self.earlier_offset = segment.stable_offset;
        }
        let unseen = self.earlier_offset..segment.base_offset;
        self.earlier_offset = segment.base_offset;
        isolation::replay(self.dir, &self.segments, unseen, &mut self.earlier_transactions)
    }

    /// The checkpoint's record of a segment, and that of the next if the segment was closed then.
    fn record_of(
        &self,
        base_offset: Offset,
    ) -> Option<(&'a SegmentRecord, Option<&'a SegmentRecord>)> {
        let records = &self.checkpoint?.segments;
        let number =
            records.binary_search_by_key(&base_offset, |r| Offset(r.base_offset.get())).ok()?;
        Some((&records[number], records.get(number + 1)))
    }

    /// Reads the file from where `segment` ends.
    fn check_rest(&mut self, file: &DiskFile, segment: &mut Segment) -> Result<()> {
        let (length, trusted_bytes) = (file.len()?, segment.size_bytes);
        if segment.sealed_ns.is_none() && length > 0 {
            unless_disk_full(segment.trim_index_files(self.dir))?;
        }
        if trusted_bytes < length && segment.next_offset < self.checkpoint_offset {
            self.catch_up_with(segment)?;
        }
        let next = self.later.iter().find(|&&next| !self.listing.was_being_merged(next));
        let mut scanner = Scanner::new(file.clone(), segment.base_offset, length)
            .starting_at(Cursor { position: trusted_bytes, offset: segment.next_offset })
            .ending_before(next.copied().unwrap_or(Offset::MAX))
            .allowing_gaps(self.may_have_gaps(segment.base_offset));
        let defect = match self.replay(&mut scanner, file, segment) {
            Err(Error::Damaged(damage)) => Some(damage),
            other => other.map(|()| None)?,
        };
        self.unchecked_bytes += segment.size_bytes - trusted_bytes;
        if self.listing.sync_failed {
            // The kernel has given up on these pages. Writing them again is what makes it retry.
            file.copy_from(file, trusted_bytes..segment.size_bytes, trusted_bytes)?;
            file.sync_data()?;
        }
        defect.map_or(Ok(()), |defect| self.deal_with(defect, &mut scanner, segment))
    }

    /// `scanner` has stopped at `defect`, where `segment` ends.
    fn deal_with(
        &mut self,
        defect: Damage,
        scanner: &mut Scanner,
        segment: &mut Segment,
    ) -> Result<()> {
        self.leave_journals()?;
        let (file, end_offset) = (scanner.file().clone(), segment.next_offset);
        let is_unsynced = end_offset >= self.reach.owed_offset;
        let (at, resumed) = (scanner.cursor(), scanner.find_intact_batch()?);
        if resumed.is_none() && self.later.is_empty() {
            self.mark_hole(end_offset..self.reach.owed_offset)?;
            return self.cut(
                &file,
                segment.base_offset,
                defect,
                !is_unsynced || self.checkpoint.is_none(),
            );
        }
        if is_unsynced
            && (self.listing.sync_failed
                || scanner.has_unwritten_sector(resumed)?
                || self.lacks_mark_of_gaps(&file, segment.base_offset, at)?)
        {
            let last_offset =
                if self.later.is_empty() { scanner.last_intact_offset()? } else { Offset(0) };
            self.mark_hole(end_offset..last_offset)?;
            self.drop_later(end_offset)?;
            return self.cut(&file, segment.base_offset, defect, true);
        }
        tracing::error!("{defect}");
        let next_offset = self.later.front().copied().unwrap_or(self.reach.owed_offset);
        let (pieces, lost) = salvage::split(self.dir, segment.base_offset, scanner, next_offset)?;
        self.hole_marks.extend(lost);
        pieces.into_iter().rev().for_each(|base_offset| self.later.push_front(base_offset));
        segment.sealed_ns = None;
        if segment.is_empty() {
            // Stray bytes may have stood before the first batch.
            let file = self.dir.open_writable(Name::Log(segment.base_offset))?;
            return self.check_rest(&file, segment);
        }
        Ok(())
    }

    /// Whether all that is wrong `at` this place is a gap. The write that was lost is then that of `ringlog.gaps`.
    fn lacks_mark_of_gaps(&self, file: &DiskFile, base_offset: Offset, at: Cursor) -> Result<bool> {
        let next_offset = self.later.front().copied().unwrap_or(Offset::MAX);
        let scanner = Scanner::new(file.clone(), base_offset, file.len()?);
        Ok(scanner.starting_at(at).ending_before(next_offset).next().is_ok())
    }

    /// Other records may come to lie where the missing ones did, and no entry must overwrite those.
    pub(super) fn leave_journals(&mut self) -> Result<()> {
        match self.journal_mark.take() {
            Some(_) => mark::retire(self.dir, self.reach.journaled_offset),
            None => Ok(()),
        }
    }

    /// Finds out why the next segment starts later than this one ends, if it does.
    fn check_gap_after(&mut self, segment: &Segment) -> Result<()> {
        let Some(&next) = self.later.front() else { return Ok(()) };
        let gap = segment.next_offset.max(self.listing.start_offset.unwrap_or(Offset(0)))..next;
        // A mark that reaches further is of an end that was lost earlier, and has been written again since.
        let is_hole = |mark: &&Range<Offset>| mark.end == gap.end && holes::overlap(mark, &gap);
        let marked_offset = self.hole_marks.iter().filter(is_hole).map(|mark| mark.start).min();
        let unmarked = gap.start..marked_offset.unwrap_or(gap.end);
        if unmarked.is_empty() || gaps::cover(&self.listing.gap_marks, &unmarked) {
            Ok(())
        } else if marked_offset.is_some() {
            // The segment before a hole has lost its end too.
            self.mark_hole(gap)
        } else if self.may_be_of_format_2(segment, &gap)? {
            unless_disk_full(gaps::mark(self.dir, gap))
        } else if gap.start < self.reach.owed_offset {
            self.mark_hole(gap)
        } else {
            self.drop_later(gap.start)
        }
    }

    /// Format 2 has no marks of gaps, nor of syncs. Whether the gap after `segment` may be one that it meant.
    fn may_be_of_format_2(&self, segment: &Segment, gap: &Range<Offset>) -> Result<bool> {
        let is_recorded = self.record_of(segment.base_offset).is_some_and(|(record, next)| {
            record.next_offset <= gap.start.0
                && next.is_some_and(|next| next.base_offset >= gap.end.0)
        });
        let has_marked_end = self.listing.gap_marks.iter().any(|mark| mark.end == gap.end);
        if is_recorded || self.listing.has_synced_mark || has_marked_end {
            return Ok(is_recorded);
        }
        let is_compacted = self.config.cleanup_policy.compact;
        Ok(match self.checkpoint {
            // Compaction may have run since.
            Some(checkpoint) => is_compacted && gap.end <= checkpoint.end_offset(),
            None => is_compacted || self.is_copied_gap(gap)?,
        })
    }

    /// In format 2, nothing is written after a gap of that width until all before it is synced.
    fn is_copied_gap(&self, gap: &Range<Offset>) -> Result<bool> {
        for &next in self.later.iter().filter(|_| gap.end - gap.start > UNSYNCED_OFFSETS_MAX) {
            if self.dir.open(Name::Log(next))?.len()? > 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn may_have_gaps(&self, base_offset: Offset) -> bool {
        let may_be_compacted = match self.checkpoint.and_then(|saved| saved.segments.last()) {
            Some(active) => base_offset < Offset(active.base_offset.get()),
            None => !self.later.is_empty() || self.config.cleanup_policy.compact,
        };
        may_be_compacted || self.listing.has_gaps
    }

    fn replay(
        &mut self,
        scanner: &mut Scanner,
        file: &DiskFile,
        segment: &mut Segment,
    ) -> Result<()> {
        if scanner.is_at_end() {
            return Ok(());
        }
        let written_ms = (file.modified_ns()? / 1_000_000).min(self.now_ms);
        while let Some(batch) = scanner.next()? {
            let (header, batch) = (*batch.header(), BatchInfo::of_batch(batch));
            let epoch = self.settle_epoch(header, scanner, segment.size_bytes)?;
            if batch.base_offset != segment.next_offset {
                self.last_with_gaps = Some(segment.base_offset);
            }
            if batch.base_offset < self.checkpoint_offset {
                segment.push(&batch, &mut self.earlier_transactions, written_ms);
                self.earlier_offset = segment.next_offset;
            } else {
                segment.push(&batch, &mut self.transactions, written_ms);
                self.epochs.truncate(batch.base_offset);
                self.epochs.begin(epoch, batch.base_offset);
                self.producers.replay(&batch, written_ms);
                self.producers.keep_within(self.config.max_producers, &self.transactions);
            }
            if batch.is_transactional() {
                self.transactional_offset = segment.next_offset;
            }
            if batch.base_offset < self.reach.synced_offset {
                segment.unsynced.synced_up_to(segment.size_bytes);
            }
        }
        Ok(())
    }

    /// The leader epoch of the batch at `position`, which `scanner` has just passed. No checksum covers that field, but
    /// the checkpoint or the neighbours tell what it must be, so it is put right in the file.
    fn settle_epoch(
        &self,
        mut header: BatchHeader,
        scanner: &mut Scanner,
        position: u64,
    ) -> Result<LeaderEpoch> {
        let (found, offset) = (header.partition_leader_epoch(), header.base_offset());
        let epoch = if offset < self.checkpoint_offset {
            Some(self.epochs.at(offset))
                .filter(|&epoch| epoch != LeaderEpoch::NONE)
                .unwrap_or(found)
        } else {
            let before = self.epochs.at(offset - 1);
            let after = if found > before { scanner.peek_epoch()? } else { None };
            let ceiling = after.filter(|&after| before != LeaderEpoch::NONE && after >= before);
            found.max(before).min(ceiling.unwrap_or(LeaderEpoch::MAX))
        };
        if epoch != found {
            let file = scanner.file();
            tracing::error!(
                "{:?} gives offset {offset} the leader epoch {found}, which is put right to {epoch}",
                file.path()
            );
            header.set_partition_leader_epoch(epoch);
            file.write_at(header.as_bytes(), position)?;
        }
        Ok(epoch)
    }

    fn is_marked(&self, offsets: &Range<Offset>) -> bool {
        self.hole_marks.iter().any(|mark| holes::overlap(mark, offsets))
    }

    fn mark_hole(&mut self, offsets: Range<Offset>) -> Result<()> {
        let is_known =
            |mark: &Range<Offset>| mark.start <= offsets.start && offsets.end <= mark.end;
        if !offsets.is_empty() && !self.hole_marks.iter().any(is_known) {
            holes::mark(self.dir, offsets.clone())?;
            self.hole_marks.push(offsets.clone());
        }
        if offsets.is_empty() { Ok(()) } else { self.leave_journals() }
    }

    /// Sets aside the segments that follow a write lost at `end_offset`, newest first so that a crash
    /// part of the way leaves the same case to decide.
    fn drop_later(&mut self, end_offset: Offset) -> Result<()> {
        let Some(&last) = self.later.back() else { return Ok(()) };
        self.leave_journals()?;
        if last - end_offset <= UNSYNCED_OFFSETS_MAX {
            let file = self.dir.open(Name::Log(last))?;
            let mut scanner = Scanner::new(file.clone(), last, file.len()?);
            self.mark_hole(end_offset..scanner.last_intact_offset()?)?;
        }
        while let Some(base_offset) = self.later.pop_back() {
            let name = Name::Log(base_offset);
            tracing::warn!(
                "Setting {:?} aside: writes before it were lost",
                self.dir.path_of(name)
            );
            self.dir.rename(name, Name::SetAside(base_offset, 0))?;
            self.dir.remove_segment(base_offset)?;
        }
        self.dir.sync()
    }

    /// Cuts off the end of the last segment.
    fn cut(
        &self,
        file: &DiskFile,
        base_offset: Offset,
        defect: Damage,
        keeps_copy: bool,
    ) -> Result<()> {
        let tail = defect.position..file.len()?;
        if keeps_copy {
            let copy = self.dir.create(Name::SetAside(base_offset, tail.start));
            unless_disk_full(copy.and_then(|copy| copy.copy_from(file, tail.clone(), 0)))?;
        }
        tracing::warn!("Cutting off the last {} bytes: {defect}", tail.end - tail.start);
        file.set_len(tail.start)?;
        // Or else another power cut could mix what is written next with what was cut.
        self.dir.sync_or_poison(|| file.sync_data())
    }

    /// Creates the first segment of a new log, or of one whose start lies beyond its records.
    fn ensure_active_segment(&mut self) -> Result<()> {
        let start_offset = self.listing.start_offset.unwrap_or(Offset(0));
        if self.segments.last().is_some_and(|last| last.next_offset >= start_offset) {
            return Ok(());
        }
        self.dir.create(Name::Log(start_offset))?;
        for deleted in std::mem::replace(&mut self.segments, vec![Segment::empty(start_offset)]) {
            self.dir.remove_segment(deleted.base_offset)?;
        }
        self.transactions = Transactions::default();
        self.producers.truncate(start_offset, &self.transactions);
        // Which epoch the records before the start had is no longer known.
        self.epochs = Epochs::default();
        Ok(())
    }

    /// A log that has nothing after a hole ends before it, so that it does not claim what it lacks.
    fn mark_missing_end(&mut self) -> Result<()> {
        while let [.., before, last] = &self.segments[..]
            && last.is_empty()
            && self.is_marked(&(before.next_offset..last.base_offset))
        {
            let (start, end) = (before.next_offset, last.base_offset);
            self.mark_hole(start..end)?;
            self.dir.remove_segment(end)?;
            self.dir.sync()?;
            self.segments.pop();
            let active = self.segments.last_mut().expect("there were two");
            // It was closed, and may have been compacted.
            (active.sealed_ns, self.last_with_gaps) = (None, Some(active.base_offset));
        }
        self.ensure_active_segment()?;
        let end_offset = self.segments.last().map_or(Offset(0), |last| last.next_offset);
        self.mark_hole(end_offset..self.reach.owed_offset)
    }
}
