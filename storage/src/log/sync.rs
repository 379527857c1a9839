//! Making a log's segments durable, as jobs. A plain sync is normally one
//! `fdatasync` of the active `.log`. A checkpoint also records the state of the log, so that the
//! next start need not read what it covers. Any number of syncs may be under way at once, and one
//! checkpoint beside them.

use std::io::ErrorKind::NotFound;
use std::ops::Range;
use std::sync::Arc;

use ringlog_protocol::Offset;
use uuid::Uuid;

use super::Log;
use super::durability::Durability;
use crate::checkpoint::{Checkpoint, SegmentRecord};
use crate::disk::{Dir, Name, if_found};
use crate::error::{Error, Result};
use crate::segment::scan::{Cursor, Scanner};
use crate::segment::{Segment, UnsyncedRange};
use crate::{identity, synced};

/// See [`Log::begin_sync`] and [`Log::begin_checkpoint`]. Its outcome must be handed back.
#[must_use]
pub struct SyncJob {
    dir: Dir,
    end_offset: Offset,
    /// When the last record that the job covers was appended.
    last_append_ms: i64,
    /// The count of changes that the job covers, unless the directory needs no sync.
    directory_changes: Option<u64>,
    identity: Option<Uuid>,
    truncations: u64,
    /// With its generation.
    mark: (Arc<synced::Writer>, u64),
    /// The segments that have unsynced records, by base offset.
    unsynced: Vec<(Offset, UnsyncedRange)>,
    /// Why the segment lacks the log's tail, which fails the job.
    unwritten: Option<Error>,
    work: Work,
}

enum Work {
    Sync,
    Checkpoint {
        checkpoint: Box<Checkpoint>,
        /// The numbers of its segments that were not sealed.
        unsealed: Vec<usize>,
        size_bytes: u64,
    },
}

/// For [`Log::finish_sync`].
#[must_use]
pub struct SyncOutcome {
    job: SyncJob,
    /// The base offset of the newest segment whose file was gone.
    synced: Result<Option<Offset>>,
    /// How the checkpoint went, which is tried only after a successful sync.
    recorded: Result<()>,
}

impl Log {
    /// All below this offset survives a power cut.
    #[inline]
    pub fn synced_offset(&self) -> Offset {
        self.durability.synced_offset
    }

    /// All below this offset is on the disk in the segments, and needs no journal.
    #[inline]
    pub fn flushed_offset(&self) -> Offset {
        self.durability.flushed_offset
    }

    /// Whether even `acks=1` waits until [`synced_offset`](Self::synced_offset) has passed what was just appended, for the
    /// sake of `flush.messages` or of a transaction.
    #[inline]
    pub fn acknowledgement_needs_sync(&self) -> bool {
        self.synced_offset() < self.durability.transactional_offset
            || self.is_due_to_flush(self.end_offset())
    }

    #[inline]
    pub(super) fn is_due_to_flush(&self, end_offset: Offset) -> bool {
        let unsynced = || (end_offset - self.synced_offset()) as u64;
        self.config.flush_messages.is_some_and(|limit| unsynced() >= limit.max(1))
    }

    /// Whether it has records that must be synced before they are committed.
    #[inline]
    pub fn needs_sync(&self) -> bool {
        match self.config.write_caching {
            true => self.acknowledgement_needs_sync(),
            false => self.synced_offset() < self.end_offset(),
        }
    }

    /// How far this replica's records are as safe as the settings ask. A leader commits no others, and a follower reports
    /// no others.
    #[inline]
    pub fn committable_offset(&self) -> Offset {
        if self.needs_sync() { self.synced_offset() } else { self.stored_offset() }
    }

    /// When the oldest record that is not yet synced was appended, for `flush.ms`.
    pub fn unsynced_since_ms(&self) -> Option<i64> {
        (self.synced_offset() < self.end_offset()).then_some(self.durability.unsynced_since_ms)
    }

    /// How many bytes a start would have to check if the process died now.
    pub fn unchecked_bytes(&self) -> u64 {
        self.durability.unchecked_bytes
    }

    /// Whether a failed sync has ended writing. The log can still be read.
    pub fn is_poisoned(&self) -> bool {
        self.dir.check_poison().is_err()
    }

    /// For when the outcome of a sync will never be known.
    pub fn poison(&self) {
        self.dir.poison();
    }

    /// Fails once the log [is poisoned](Self::is_poisoned).
    pub fn check_poison(&self) -> Result<()> {
        self.dir.check_poison()
    }

    /// A job that flushes everything appended so far; `None` if it already is.
    pub fn begin_sync(&mut self) -> Option<SyncJob> {
        (self.flushed_offset() < self.end_offset()).then(|| self.sync_job(Work::Sync))
    }

    /// Whether [`begin_checkpoint`](Self::begin_checkpoint) has anything to do.
    pub fn needs_checkpoint(&self) -> bool {
        self.durability.checkpoint_outdated
            && self.check_writable().is_ok()
            && !self.has_inner_holes()
    }

    pub(super) fn is_checkpointing(&self) -> bool {
        self.durability.checkpoint_running
    }

    /// A job that syncs everything and writes a checkpoint; `None` if the last one is up to date or
    /// another is under way. Where the indexes cannot be written, as on a full disk, it only syncs.
    pub fn begin_checkpoint(&mut self) -> Option<SyncJob> {
        if !self.needs_checkpoint() || self.is_checkpointing() {
            return None;
        }
        let unsealed: Vec<usize> = (0..self.segments.len())
            .filter(|&number| self.segments[number].sealed_ns.is_none())
            .collect();
        for &number in &unsealed {
            if let Err(error) = self.segments[number].write_indexes(&self.dir) {
                tracing::debug!("Putting off a checkpoint: {error}");
                return self.begin_sync();
            }
        }
        let (transactions, steps) = self.transactions.snapshot();
        let checkpoint = Box::new(Checkpoint {
            topic_id: self.topic_id,
            segments: self.segments.iter().map(|segment| segment.record()).collect(),
            producers: self.producers.snapshot(),
            epochs: self.epochs.clone(),
            high_watermark: self.high_watermark,
            transactions,
            steps,
            compacted: self.compacted,
        });
        self.durability.checkpoint_outdated = false;
        self.durability.checkpoint_running = true;
        let size_bytes = self.durability.unchecked_bytes;
        Some(self.sync_job(Work::Checkpoint { checkpoint, unsealed, size_bytes }))
    }

    /// Runs a checkpoint on this thread, as at a clean stop.
    pub fn checkpoint(&mut self) -> Result<()> {
        self.dir.check_poison()?;
        let job = self.begin_checkpoint().or_else(|| self.begin_sync());
        job.map_or(Ok(()), |job| self.finish_sync(job.run()))
    }

    fn sync_job(&mut self, work: Work) -> SyncJob {
        let unwritten = self.write_tail(None).err();
        let Durability { directory_changes, synced_directory_changes, .. } = self.durability;
        let newest = self.segments.iter().rev().find(|segment| !segment.is_empty());
        let later = self.segments[self.segments.number_of(self.flushed_offset())..].iter();
        let watch = |it: &Segment| (it.base_offset, it.unsynced.watch(it.size_bytes));
        SyncJob {
            unsynced: later
                .filter(|it| it.next_offset > self.flushed_offset())
                .map(watch)
                .collect(),
            dir: self.dir.clone(),
            end_offset: self.end_offset(),
            last_append_ms: newest.map_or(0, |segment| segment.last_append_ms),
            directory_changes: Some(directory_changes)
                .filter(|&count| count > synced_directory_changes),
            identity: (!self.durability.identity_synced).then_some(self.topic_id),
            truncations: self.durability.truncations,
            mark: (self.synced_mark.clone(), self.synced_mark.generation()),
            unwritten,
            work,
        }
    }

    /// Takes in what a job did. After an error, [`is_poisoned`](Self::is_poisoned) tells whether
    /// the sync itself failed; any other step, such as opening a file, can be tried again.
    pub fn finish_sync(&mut self, outcome: SyncOutcome) -> Result<()> {
        let SyncOutcome { job, synced, recorded } = outcome;
        if !job.dir.is(&self.dir) || job.truncations != self.durability.truncations {
            // The log has been moved or truncated since, which synced it.
            return Ok(());
        }
        let result = synced.and_then(|missing| self.note_synced(&job, missing)).and(recorded);
        if let Work::Checkpoint { checkpoint, unsealed, size_bytes } = &job.work {
            self.durability.checkpoint_running = false;
            if result.is_err() {
                self.durability.checkpoint_outdated = true;
                return result;
            }
            self.durability.unchecked_bytes -= size_bytes;
            for record in unsealed[..unsealed.len() - 1].iter().map(|&n| &checkpoint.segments[n]) {
                let number = self.segments.number_of(Offset(record.base_offset.get()));
                if record.base_offset == self.segments[number].base_offset.0 {
                    self.segments[number].sealed_ns = Some(record.modified_ns.get());
                }
            }
        }
        result
    }

    fn note_synced(&mut self, job: &SyncJob, missing: Option<Offset>) -> Result<()> {
        // Retention or compaction may have removed a segment meanwhile. Nothing else may.
        if let Some(base_offset) = missing
            && self.segments[self.segments.number_of(base_offset)].base_offset == base_offset
        {
            self.dir.poison();
            let (path, source) = (self.dir.path_of(Name::Log(base_offset)), NotFound.into());
            return Err(Error::Io { action: "sync", path, source });
        }
        for (base_offset, watch) in &job.unsynced {
            let number = self.segments.number_of(*base_offset);
            if self.segments[number].base_offset == *base_offset {
                self.segments[number].unsynced.synced_up_to(watch.size_bytes);
            }
        }
        if job.end_offset == self.end_offset() {
            self.tail = None;
        }
        let durability = &mut self.durability;
        durability.flushed_offset = durability.flushed_offset.max(job.end_offset);
        let synced_offset = self.journaled.note_flush(durability.flushed_offset);
        if synced_offset > durability.synced_offset {
            durability.synced_offset = synced_offset;
            durability.unsynced_since_ms = job.last_append_ms;
        }
        durability.synced_directory_changes =
            durability.synced_directory_changes.max(job.directory_changes.unwrap_or(0));
        durability.identity_synced |= job.identity.is_some();
        self.settle_transactions();
        Ok(())
    }
}

impl SyncJob {
    /// Blocks on the disk.
    pub fn run(mut self) -> SyncOutcome {
        let synced = self.sync();
        if synced.is_ok() {
            // Without the mark a start only knows less, so a full disk need not fail the sync.
            let _ = self.mark.0.write(&self.dir, self.end_offset, self.mark.1);
        }
        let recorded = match &self.work {
            Work::Checkpoint { checkpoint, unsealed, .. } if synced.is_ok() => {
                // Compaction rewrites sealed segments, so no older checkpoint may come back that
                // takes one of them for active.
                let seals_any = unsealed.len() > 1;
                checkpoint
                    .write(&self.dir)
                    .and_then(|()| if seals_any { self.dir.sync() } else { Ok(()) })
            }
            _ => Ok(()),
        };
        SyncOutcome { job: self, synced, recorded }
    }

    fn sync(&mut self) -> Result<Option<Offset>> {
        self.unwritten.take().map_or(Ok(()), Err)?;
        let dir = &self.dir;
        let mut missing = None;
        let held = Vec::from_iter(self.unsynced.iter().map(|(base, watch)| (*base, watch.hold())));
        match &mut self.work {
            Work::Sync => {
                for &(base_offset, _) in &self.unsynced {
                    match if_found(dir.open(Name::Log(base_offset)))? {
                        Some(file) => dir.sync_or_poison(|| file.sync_data())?,
                        None => missing = Some(base_offset),
                    }
                }
            }
            Work::Checkpoint { checkpoint, unsealed, .. } => {
                let active = checkpoint.segments.len() - 1;
                for &number in unsealed.iter() {
                    let record = &mut checkpoint.segments[number];
                    if if_found(sync_segment(dir, record, number < active))?.is_none() {
                        missing = Some(Offset(record.base_offset.get()));
                    }
                }
            }
        }
        for (base_offset, (_, unwatched)) in held.iter().filter(|(_, (_, it))| !it.is_empty()) {
            read_back(dir, *base_offset, unwatched)?;
        }
        if let Some(topic_id) = self.identity {
            identity::sync(dir, topic_id)?;
        }
        // A segment may be missing because it was deleted, which must then be durable too.
        if self.directory_changes.is_some() || missing.is_some() {
            dir.sync()?;
        }
        Ok(missing)
    }
}

/// Syncs a segment for a checkpoint, and notes its modification time there.
fn sync_segment(dir: &Dir, record: &mut SegmentRecord, is_closed: bool) -> Result<()> {
    let [offsets, times, log] = Name::of_segment(Offset(record.base_offset.get()));
    let log = dir.open_writable(log)?;
    if is_closed {
        // Only gives back the blocks that were reserved ahead, so a failure loses nothing.
        let _ = log.set_len(record.size_bytes.get());
        // The active segment's indexes are left to the kernel. The checkpoint has their checksums,
        // so if a power cut takes them, they are rebuilt.
        let aborts =
            (record.abort_entries > 0).then(|| Name::AbortIndex(Offset(record.base_offset.get())));
        for name in [offsets, times].into_iter().chain(aborts) {
            if_found(dir.open(name))?.map_or(Ok(()), |index| index.sync_data())?;
        }
    }
    record.modified_ns = log.modified_ns()?.into();
    dir.sync_or_poison(|| log.sync_all())
}

/// Fails as a sync does, unless the disk holds intact batches where a failed write could have gone unreported.
fn read_back(dir: &Dir, base_offset: Offset, bytes: &Range<u64>) -> Result<()> {
    let Some(file) = if_found(dir.open_uncached(Name::Log(base_offset)))? else { return Ok(()) };
    let start = Cursor { position: bytes.start, offset: base_offset };
    let mut scanner = Scanner::new(file, base_offset, bytes.end).starting_at(start);
    loop {
        match scanner.next() {
            Ok(Some(_)) => {}
            Ok(None) => return Ok(()),
            Err(error) => return dir.sync_or_poison(|| Err(error)),
        }
    }
}
