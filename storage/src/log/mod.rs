//! One partition's log. This file holds its state and the plain questions about it; each thing that
//! can be done to it has a file of its own beside this one.

mod append;
mod check;
mod compaction;
mod copy;
mod durability;
mod isolation;
mod journaled;
mod open;
mod outcomes;
mod read;
mod recovery;
mod relocation;
mod repair;
mod retention;
mod store;
mod sync;
mod time_lookup;
mod truncation;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use ringlog_protocol::batch::ProducerStamp;
use ringlog_protocol::{LeaderEpoch, Offset};
use uuid::Uuid;

use self::durability::Durability;
use self::journaled::Journaled;
use crate::checkpoint::Compacted;
use crate::config::LogConfig;
use crate::disk::{Dir, Name};
use crate::epochs::Epochs;
use crate::error::{Error, Result};
use crate::producers::{ProducerSummary, Producers};
use crate::segment::{Segment, SegmentList};
use crate::synced;
use crate::tail::Tail;
use crate::transactions::Transactions;
use crate::workspace::Workspace;

pub use self::append::Appended;
pub use self::check::Check;
pub use self::isolation::AbortedTransaction;
pub use self::open::Expectations;
pub use self::read::{FileRange, Found};
pub use self::relocation::MoveJob;
pub use self::repair::Patcher;
pub use self::retention::DeletionJob;
pub use self::sync::{SyncJob, SyncOutcome};
pub use self::time_lookup::{LargeBatch, LookupStep, TimeLookup, TimedOffset};

/// A log has no thread and no clock, and holds no file open. Dropping it cancels its jobs: they
/// touch nothing more by name, so the directory can be moved or removed at once.
pub struct Log {
    segments: SegmentList,
    /// Of the active segment.
    tail: Option<Tail>,
    journaled: Journaled,
    start_offset: Offset,
    config: Arc<LogConfig>,
    producers: Producers,
    transactions: Transactions,
    epochs: Epochs,
    /// `None` until one is set: all records then count as replicated.
    high_watermark: Option<Offset>,
    kept_offset: Option<Offset>,
    /// Whether there is a `ringlog.gaps` file.
    has_gaps: bool,
    holes: Vec<Range<Offset>>,
    /// Where the checkpoint that it was opened with ended.
    listed_offset: Offset,
    durability: Durability,
    synced_mark: Arc<synced::Writer>,
    dir: Dir,
    topic_id: Uuid,
    /// The offset in the name of the `.start` file, if there is one.
    start_file: Option<Offset>,
    compacted: Compacted,
    hold: Option<SegmentHold>,
}

/// A job that reads segments by name, and so needs them to stay.
#[derive(Clone, Copy, PartialEq)]
enum SegmentHold {
    Compaction,
    Move,
    /// The last step of a move, during which nothing at all may change.
    Frozen,
}

impl Log {
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn topic_id(&self) -> Uuid {
        self.topic_id
    }

    pub fn config(&self) -> &Arc<LogConfig> {
        &self.config
    }

    /// Takes effect from the next call on.
    pub fn set_config(&mut self, config: Arc<LogConfig>) {
        self.config = config;
    }

    /// The lowest offset that may be read.
    #[inline]
    pub fn start_offset(&self) -> Offset {
        self.start_offset
    }

    /// The offset that the next record will get.
    #[inline]
    pub fn end_offset(&self) -> Offset {
        self.segments.active().next_offset
    }

    #[inline]
    pub fn epochs(&self) -> &Epochs {
        &self.epochs
    }

    /// Notes that this log is the leader's from its end on. The next checkpoint stores that, and so
    /// does the epoch's first batch; without either, the epoch left nothing to tell logs apart by.
    pub fn begin_epoch(&mut self, leader_epoch: LeaderEpoch) {
        self.epochs.begin(leader_epoch, self.end_offset());
    }

    /// The last that was set, or after a start the last that a checkpoint has stored.
    #[inline]
    pub fn high_watermark(&self) -> Offset {
        self.high_watermark.unwrap_or(Offset(0)).max(self.start_offset).min(self.end_offset())
    }

    /// Records from `offset` on may yet be truncated, so retention and compaction leave them alone.
    #[inline]
    pub fn set_high_watermark(&mut self, offset: Offset) {
        if offset != self.high_watermark() {
            self.durability.outdate_checkpoint();
        }
        self.high_watermark = Some(offset);
        self.settle_transactions();
    }

    /// Has retention and compaction leave the records from `offset` on alone, because somebody
    /// may still have to read them as they are. It is not stored.
    pub fn keep_from(&mut self, offset: Option<Offset>) {
        self.kept_offset = offset;
    }

    pub fn kept_offset(&self) -> Option<Offset> {
        self.kept_offset
    }

    /// Whether all its records are replicated, and none is being kept.
    fn is_released(&self, segment: &Segment) -> bool {
        let mut limits = self.high_watermark.into_iter().chain(self.kept_offset);
        limits.all(|offset| segment.next_offset <= offset)
    }

    /// The size of all the `.log` files.
    #[inline]
    pub fn size_bytes(&self) -> u64 {
        self.segments.size_bytes()
    }

    pub fn segment_count(&self) -> usize {
        self.segments.len()
    }

    /// The idempotent producers that the log remembers, in no particular order.
    pub fn producers(&self) -> impl Iterator<Item = ProducerSummary> {
        self.producers.summaries(&self.transactions)
    }

    pub fn producer(&self, producer_id: i64) -> Option<ProducerSummary> {
        self.producers.summary(producer_id, &self.transactions)
    }

    /// Makes a batch with this stamp the next that its producer may append, if the log does not
    /// know the producer's place. For a batch that is yet to come, and must not be overtaken.
    pub fn expect_batch(&mut self, next: ProducerStamp, now_ms: i64) {
        self.producers.keep_within(self.config.max_producers, &self.transactions);
        self.producers.expect(next, now_ms);
    }

    /// Forgets the producers that have been idle for `producer.id.expiration.ms`, unless they
    /// have a transaction open.
    pub fn expire_producers(&mut self, now_ms: i64) {
        let deadline_ms = now_ms.saturating_sub(self.config.producer_id_expiration_ms);
        self.transactions.shrink();
        if self.producers.expire(deadline_ms, &self.transactions) {
            self.durability.outdate_checkpoint();
        }
    }

    /// Drops the log and closes its files now, which a deleted log's space depends on. It syncs
    /// nothing: for a quick next start, run a [checkpoint](Self::begin_checkpoint) first.
    pub fn close(mut self, workspace: &mut Workspace) {
        self.close_files(workspace);
    }

    /// Must come before the log is used with another workspace.
    pub fn close_files(&mut self, workspace: &mut Workspace) {
        // After a failure the tail stays, and the next write or sync reports it.
        if self.write_tail(Some(&mut workspace.shared.files)).is_ok() {
            self.tail = None;
        }
        self.segments.iter().for_each(|segment| workspace.shared.files.close(&segment.cache_key));
    }

    #[inline]
    fn check_writable(&self) -> Result<()> {
        if self.hold == Some(SegmentHold::Frozen) {
            Err(Error::Busy)
        } else {
            self.dir.check_poison().and_then(|()| self.dir.check_stall())
        }
    }

    fn active_is_old(&self, now_ms: i64) -> bool {
        let active = self.segments.active();
        !active.is_empty()
            && now_ms.saturating_sub(active.first_append_ms) >= self.config.segment_limit_ms()
    }

    /// Closes the active segment, which must not be empty, and starts another. Nothing is synced.
    fn roll(&mut self) -> Result<()> {
        self.roll_to(self.end_offset())
    }

    #[cold]
    fn roll_to(&mut self, base_offset: Offset) -> Result<()> {
        self.write_tail(None)?;
        self.dir.create(Name::Log(base_offset))?;
        self.tail = None;
        if base_offset > self.end_offset() {
            self.journaled.raise_floor(base_offset);
        }
        let closed = self.segments.active_mut();
        closed.close();
        // On a full disk the entries stay in memory, and the next checkpoint tries again.
        let _ = closed.write_indexes(&self.dir);
        self.segments.push(Segment::following(&self.transactions, base_offset));
        self.durability.directory_changed();
        Ok(())
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.dir.retire();
    }
}
