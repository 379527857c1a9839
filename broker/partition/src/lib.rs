//! A partition on one node, as one state machine: its log, its replica, and the batches that are queued, unsynced or
//! waiting for the high watermark. Input and the time go in, and [`Effect`]s come out. It has no executor, clock or
//! thread, and touches the disk only through its log. So a shard and the cluster simulation run the same code.

mod append;
mod effect;
mod error;
mod failure;
mod follower;
mod hand_over;
mod offline;
mod purgatory;
mod repair;
mod role;
mod sync;
mod watermark;

use std::fmt;
use std::sync::Arc;

use ringlog_metadata::PartitionKey;
use ringlog_replica::{LogView, Millis, Replica};
use ringlog_storage::{Error, Log, Redo};

pub use effect::{Acks, AppendInfo, AppendResult, Effect, Effects, JournalEvent};
pub use error::PartitionError;
pub use follower::{FetchResult, NextFetch, PlannedTruncation, TruncationJob, TruncationOutcome};
pub use offline::OfflineLog;
pub use repair::{Offer, RepairJob, RepairResult};
pub use role::{close_log, open_log, touched};

/// `T` is a ticket, by which the driver knows a batch again. Each ticket is [answered](Effect::Answer) exactly once.
pub struct PartitionMachine<T> {
    name: PartitionName,
    /// `None` while it is being truncated, and once the partition has retired.
    log: Option<Log>,
    is_truncating: bool,
    /// What the log that is being truncated had in journals.
    redo: Redo,
    replica: Replica,
    queue: append::Queue<T>,
    unsynced: sync::Unsynced<T>,
    purgatory: purgatory::ProducePurgatory<T>,
    /// Whether only links may append to it.
    is_read_only: bool,
    /// Whether it has asked for a visit that has not come yet.
    awaits_visit: bool,
    /// When it last gave up its place in the in-sync set, because its log had failed.
    failed_at: Option<Millis>,
    /// Why its log is about to be opened again.
    reopen_for: Option<Arc<Error>>,
}

const _: () = {
    const fn is_send<T: Send>() {}
    is_send::<(PartitionMachine<u64>, Effects<u64>)>();
};

#[derive(Clone)]
pub struct PartitionName {
    pub key: PartitionKey,
    pub topic_name: Arc<str>,
}

/// One moment, by both clocks.
#[derive(Clone, Copy)]
pub struct Now {
    /// For timeouts and lag.
    pub steady_ms: Millis,
    /// For what is stored.
    pub wall_ms: i64,
}

impl<T> PartitionMachine<T> {
    pub fn name(&self) -> &PartitionName {
        &self.name
    }

    #[inline]
    pub fn replica(&self) -> &Replica {
        &self.replica
    }

    /// The log, unless it is being truncated or the partition has retired.
    #[inline]
    pub fn log(&self) -> Result<&Log, PartitionError> {
        self.log.as_ref().ok_or(PartitionError::Unknown)
    }

    /// For reads and maintenance. Records are appended and truncated only by the state machine.
    #[inline]
    pub fn log_mut(&mut self) -> Result<&mut Log, PartitionError> {
        self.log.as_mut().ok_or(PartitionError::Unknown)
    }

    /// What the replica sees of the log.
    #[inline]
    pub fn log_view(&self) -> Result<LogView<'_>, PartitionError> {
        self.log().map(log_view)
    }
}

#[inline]
fn log_view(log: &Log) -> LogView<'_> {
    LogView {
        start_offset: log.start_offset(),
        end_offset: log.end_offset(),
        synced_offset: log.synced_offset(),
        epochs: log.epochs(),
        holes: log.holes(),
    }
}

impl fmt::Display for PartitionName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.topic_name, self.key.index)
    }
}
