//! One partition's log on disk: segments in Kafka's formats, their indexes, recovery, retention,
//! compaction, idempotent producers and transactions; and the [`Journal`] that logs share. It knows nothing of sockets or
//! clusters.
//!
//! **Unstable.** This crate is internal to Ringlog, and any release may change its API.
//!
//! A [`Log`] is synchronous, and has no thread and no clock. Appends and reads go through the page
//! cache and are quick. Whatever must wait for the disk is a job: a value taken from the log, run
//! on some other thread, and its outcome handed back.
//!
//! ```
//! use ringlog_protocol::batch::{BatchBuilder, Compression, ProducerStamp, Scratch};
//! use ringlog_protocol::{LeaderEpoch, Offset};
//! use ringlog_storage::{Log, ValidatedBatch, Workspace};
//!
//! let (dir, now_ms) = (tempfile::tempdir()?, 1_700_000_000_000);
//! let mut workspace = Workspace::new(64);
//! let mut log = Log::open(dir.path(), uuid::Uuid::new_v4(), Default::default(), now_ms)?;
//!
//! let mut batch = BatchBuilder::new();
//! batch.push(now_ms, None, Some(b"value"), []);
//! let batch = batch.finish(Compression::None, ProducerStamp::NONE, &mut Scratch::new());
//! let valid = ValidatedBatch::from_producer(batch.clone().into(), log.config(), now_ms, &mut Scratch::new());
//! let mut results = Vec::new();
//! log.append(&mut workspace, &[valid], LeaderEpoch(0), now_ms, &mut results);
//! assert_eq!(results.remove(0)?.base_offset, Offset(0));
//!
//! let job = log.begin_sync().unwrap();
//! log.finish_sync(std::thread::spawn(|| job.run()).join().unwrap())?;
//! assert_eq!(log.synced_offset(), Offset(1));
//!
//! let range = log.read(&mut workspace, Offset(0), log.end_offset(), 1 << 20, true)?;
//! assert_eq!(range.unwrap().length, batch.len());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod batch_info;
mod checkpoint;
mod cleaner;
mod config;
mod disk;
mod epochs;
mod error;
mod files;
mod gaps;
mod holes;
mod identity;
pub mod inspect;
mod journal;
mod listing;
mod locator;
mod log;
#[cfg(test)]
mod model;
mod origin;
mod producers;
mod segment;
mod staging;
mod synced;
mod tail;
mod transactions;
mod validated;
mod workspace;

pub use cleaner::{CompactionJob, CompactionOutcome, Pace};
pub use config::{CleanupPolicy, LogConfig};
pub use disk::OpenFile;
pub use disk::proxy::{Proxy, Stall, Stalled, Stalls, use_proxies};
#[cfg(any(test, feature = "simulated-disk"))]
pub use disk::simulated;
pub use epochs::{EpochEnd, Epochs};
pub use error::{AppendError, Damage, Error, Result};
pub use files::Allowance;
pub use identity::stored_topic_id;
pub use journal::{
    Journal, JournalJob, JournalOutcome, JournalSizes, JournalSync, Leftovers, Redo,
    is_any_journal_file_wanted, remove_journals,
};
pub use log::{
    AbortedTransaction, Appended, Check, DeletionJob, Expectations, FileRange, Found, LargeBatch,
    Log, LookupStep, MoveJob, Patcher, SyncJob, SyncOutcome, TimeLookup, TimedOffset,
};
pub use origin::Origin;
pub use producers::ProducerSummary;
pub use ringlog_protocol::batch::TimestampType;
pub use validated::ValidatedBatch;
pub use workspace::Workspace;
