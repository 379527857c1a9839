//! Recovering a log's segments. The `.log` files are the truth. The checkpoint says how much of each
//! was synced, and that part is taken on trust if the file and its indexes are as the checkpoint
//! describes them; the rest is read and checked, and the indexes are rebuilt from it.
//!
//! A bad batch is cut off only where a crash explains it: when nothing sound follows it, or when
//! it was never synced and the machine has restarted since, or a sync has failed. Anything else is damage, and the log
//! refuses to open rather than drop the good records behind it.

use super::isolation;
use crate::checkpoint::{Checkpoint, SegmentRecord};
use crate::config::LogConfig;
use crate::disk::{Dir, DiskFile, Name};
use crate::epochs::Epochs;
use crate::error::{Damage, Error, Result, unless_disk_full};
use crate::listing::Listing;
use crate::outline::Outline;
use crate::producers::Producers;
use crate::segment::Segment;
use crate::segment::scan::{Cursor, Scanner, damage};
use crate::transactions::Transactions;

/// No log gets this far ahead of its disk. A wider gap was copied from another log.
const UNSYNCED_OFFSETS_MAX: i64 = 1 << 30;

pub(super) struct Recovery<'a> {
    dir: &'a Dir,
    config: &'a LogConfig,
    checkpoint: Option<&'a Checkpoint>,
    listing: &'a Listing,
    now_ms: i64,
    /// Where the checkpoint ends. Its producers already reflect every batch below.
    pub(super) synced_offset: i64,
    pub(super) segments: Vec<Segment>,
    pub(super) producers: Producers,
    /// From `synced_offset` on, like the producers.
    pub(super) transactions: Transactions,
    /// Below `synced_offset`, as far as `earlier_offset`: for segments whose indexes are rebuilt.
    earlier_transactions: Transactions,
    earlier_offset: i64,
    pub(super) epochs: Epochs,
    pub(super) unchecked_bytes: u64,
    /// The base offset of the last segment in which a gap was seen.
    pub(super) last_with_gaps: Option<i64>,
}

impl<'a> Recovery<'a> {
    pub(super) fn new(
        dir: &'a Dir,
        config: &'a LogConfig,
        checkpoint: Option<&'a Checkpoint>,
        listing: &'a Listing,
        now_ms: i64,
    ) -> Self {
        let synced_offset = checkpoint.map_or(0, Checkpoint::end_offset);
        // If batches after the checkpoint have been deleted, its sequence numbers cannot be brought
        // up to date, and would refuse a producer's next batch. An unknown producer is accepted.
        let can_catch_up = listing.segments.first().is_some_and(|&first| first <= synced_offset);
        let snapshot = checkpoint.filter(|_| can_catch_up);
        Self {
            dir,
            config,
            checkpoint,
            listing,
            now_ms,
            synced_offset,
            segments: Vec::new(),
            producers: Producers::from_snapshot(snapshot.map_or(&[], |saved| &saved.producers)),
            transactions: snapshot.map_or_else(Transactions::default, |saved| {
                Transactions::from_snapshot(&saved.transactions, &saved.steps)
            }),
            earlier_transactions: Transactions::default(),
            earlier_offset: 0,
            epochs: checkpoint.map(|saved| saved.epochs.clone()).unwrap_or_default(),
            unchecked_bytes: 0,
            last_with_gaps: None,
        }
    }

    pub(super) fn recover_segments(&mut self) -> Result<()> {
        let mut remaining = &self.listing.segments[..];
        while let Some((&base_offset, later)) = remaining.split_first() {
            let file = self.dir.open_writable(Name::Log(base_offset))?;
            let mut segment = self.trusted_part(&file, base_offset)?;
            segment.stable_offset = self.stable_offset(base_offset);
            if self.listing.abort_indexes.binary_search(&base_offset).is_ok() {
                unless_disk_full(segment.aborts.trim(self.dir, Name::AbortIndex(base_offset)))?;
            }
            remaining = later;
            if self.check_rest(&file, &mut segment, later)? == Ending::Log {
                remaining = &[];
            }
            while let Some((&next, later)) = remaining.split_first()
                && next < segment.next_offset
            {
                if !self.listing.was_being_merged(next) {
                    let at = Cursor { position: segment.size_bytes, offset: next };
                    return Err(damage(&file, at, "its offsets run into the next segment's"));
                }
                // The merged segment must be durable before what it replaces is removed.
                self.dir.sync()?;
                self.dir.remove_segment(next)?;
                remaining = later;
            }
            if remaining.is_empty() {
                segment.sealed_ns = None;
            } else {
                segment.close();
            }
            unless_disk_full(segment.write_indexes(self.dir))?;
            self.segments.push(segment);
        }
        Ok(())
    }

    /// As much of the segment as the checkpoint vouches for.
    fn trusted_part(&self, file: &DiskFile, base_offset: i64) -> Result<Segment> {
        let Some((record, was_closed)) = self.record_of(base_offset) else {
            return Ok(Segment::empty(base_offset));
        };
        let length = file.len()?;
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
        Ok(segment)
    }

    /// See [`Segment::stable_offset`].
    fn stable_offset(&self, base_offset: i64) -> i64 {
        if base_offset >= self.synced_offset {
            return self.transactions.open_from(base_offset);
        }
        self.record_of(base_offset).map_or(0, |(record, _)| record.stable_offset.get())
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

    /// The checkpoint's record of a segment, and whether the segment was closed then.
    fn record_of(&self, base_offset: i64) -> Option<(&'a SegmentRecord, bool)> {
        let records = &self.checkpoint?.segments;
        let number = records.binary_search_by_key(&base_offset, |r| r.base_offset.get()).ok()?;
        Some((&records[number], number + 1 < records.len()))
    }

    /// Reads the file from where `segment` ends. `later` are the segments that follow it.
    fn check_rest(
        &mut self,
        file: &DiskFile,
        segment: &mut Segment,
        later: &[i64],
    ) -> Result<Ending> {
        let (length, trusted_bytes) = (file.len()?, segment.size_bytes);
        if segment.sealed_ns.is_none() && length > 0 {
            unless_disk_full(segment.trim_index_files(self.dir))?;
        }
        if trusted_bytes < length && segment.next_offset < self.synced_offset {
            self.catch_up_with(segment)?;
        }
        let cursor = Cursor { position: trusted_bytes, offset: segment.next_offset };
        let mut scanner = Scanner::new(file.clone(), segment.base_offset, length)
            .starting_at(cursor)
            .allowing_gaps(
                self.listing.has_gaps || self.may_be_compacted(segment.base_offset, later),
            );
        let flaw = match self.replay(&mut scanner, file, segment) {
            Err(Error::Damaged(damage)) => Some(damage),
            other => other.map(|()| None)?,
        };
        self.unchecked_bytes += segment.size_bytes - trusted_bytes;
        if self.listing.sync_failed {
            // The kernel has given up on these pages. Writing them again is what makes it retry.
            file.copy_from(file, trusted_bytes..segment.size_bytes, trusted_bytes)?;
            file.sync_data()?;
        }

        let is_unsynced = segment.next_offset >= self.synced_offset;
        if let Some(damage) = flaw {
            let is_lost_write = is_unsynced && self.may_have_lost_writes(file)?;
            if !is_lost_write && (!later.is_empty() || scanner.find_sound_batch()?.is_some()) {
                return Err(Error::Damaged(damage));
            }
            self.remove_later(later)?;
            self.cut(file, segment.base_offset, damage, is_unsynced)?;
            return Ok(Ending::Log);
        }
        if let Some(&next) = later.first().filter(|&&next| next > segment.next_offset) {
            let may_be_gap = self.checkpoint.is_none()
                && (self.config.cleanup_policy.compact || self.is_copied_gap(segment, later)?);
            if is_unsynced && !may_be_gap && self.may_have_lost_writes(file)? {
                self.remove_later(later)?;
                return Ok(Ending::Log);
            }
            self.report_missing_offsets(file, segment, next);
        }
        Ok(Ending::Segment)
    }

    /// Nothing is written after a gap of that width until all before it is synced.
    fn is_copied_gap(&self, segment: &Segment, later: &[i64]) -> Result<bool> {
        for &next in later.iter().filter(|_| later[0] - segment.next_offset > UNSYNCED_OFFSETS_MAX)
        {
            if self.dir.open(Name::Log(next))?.len()? > 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn may_have_lost_writes(&self, file: &DiskFile) -> Result<bool> {
        Ok(self.listing.sync_failed || file.predates_boot()?)
    }

    fn may_be_compacted(&self, base_offset: i64, later: &[i64]) -> bool {
        match self.checkpoint.and_then(|checkpoint| checkpoint.segments.last()) {
            Some(active) => base_offset < active.base_offset.get(),
            None => !later.is_empty() || self.config.cleanup_policy.compact,
        }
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
            let (epoch, batch) =
                (batch.header().partition_leader_epoch(), Outline::of_batch(batch));
            if batch.base_offset != segment.next_offset {
                self.last_with_gaps = Some(segment.base_offset);
            }
            if batch.base_offset < self.synced_offset {
                segment.push(&batch, &mut self.earlier_transactions, written_ms);
                self.earlier_offset = segment.next_offset;
            } else {
                segment.push(&batch, &mut self.transactions, written_ms);
                self.epochs.truncate(batch.base_offset);
                self.epochs.begin(epoch, batch.base_offset);
                self.producers.replay(&batch, written_ms);
                self.producers.keep_within(self.config.max_producers, &self.transactions);
            }
        }
        Ok(())
    }

    fn report_missing_offsets(&self, file: &DiskFile, segment: &Segment, next: i64) {
        let was_compacted = self.config.cleanup_policy.compact
            || self.checkpoint.is_some_and(|saved| saved.compacted.first_dirty_offset >= next);
        if !was_compacted {
            let (path, first, last) = (file.path(), segment.next_offset, next - 1);
            tracing::warn!("Offsets {first} to {last} are missing after {path:?}");
        }
    }

    /// Removes the segments that follow a write lost to a power cut, newest first so that a crash
    /// part of the way leaves the same case to decide. Without a checkpoint nothing proves that
    /// they were never synced, so they are only set aside.
    fn remove_later(&self, later: &[i64]) -> Result<()> {
        for &base_offset in later.iter().rev() {
            let name = Name::Log(base_offset);
            tracing::warn!("Dropping {:?}: writes before it were lost", self.dir.path_of(name));
            if self.checkpoint.is_none() {
                self.dir.rename(name, Name::SetAside(base_offset, 0))?;
            }
            self.dir.remove_segment(base_offset)?;
        }
        if later.is_empty() { Ok(()) } else { self.dir.sync() }
    }

    /// Cuts off a torn tail. Unless it is known never to have been synced, a copy is kept.
    fn cut(
        &self,
        file: &DiskFile,
        base_offset: i64,
        damage: Damage,
        is_unsynced: bool,
    ) -> Result<()> {
        let tail = damage.position..file.len()?;
        if !is_unsynced || self.checkpoint.is_none() {
            let copy = self.dir.create(Name::SetAside(base_offset, tail.start));
            unless_disk_full(copy.and_then(|copy| copy.copy_from(file, tail.clone(), 0)))?;
        }
        tracing::warn!("Cutting off a torn tail of {} bytes: {damage}", tail.end - tail.start);
        file.set_len(tail.start)?;
        // Or else another power cut could mix what is written next with what was cut.
        self.dir.sync_or_poison(|| file.sync_data())
    }

    /// Creates the first segment of a new log, or of one whose start lies beyond its records.
    pub(super) fn ensure_active_segment(&mut self) -> Result<()> {
        let start_offset = self.listing.start_offset.unwrap_or(0);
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
}

/// What the end of a segment's sound batches turned out to be the end of.
#[derive(PartialEq)]
enum Ending {
    Segment,
    Log,
}
