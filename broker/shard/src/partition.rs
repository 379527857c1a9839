//! One replica of a partition on its shard: the log, its part in replication, and the requests that
//! are waiting on it.

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use ringlog_common::error_counters::ErrorCounter;
use ringlog_common::log_limited;
use ringlog_protocol::LeaderEpoch;
use ringlog_replica::{LogView, Replica};
use ringlog_runtime::sync::Notify;
use ringlog_storage::{Error, Log, Workspace};

use super::delayed_fetch::Watchers;
use super::pending::Pending;
use super::purgatory::ProducePurgatory;
use super::subscriptions::Subscriptions;
use super::{PartitionError, PartitionKey};

pub struct Partition {
    pub key: PartitionKey,
    pub topic_name: Arc<str>,
    /// `None` while it is lent, and once the partition has left this node or the broker has stopped.
    log: RefCell<Option<Log>>,
    is_lent: Cell<bool>,
    returned: Notify,
    pub(super) replica: RefCell<Replica>,
    /// When it last gave up its place in the in-sync set, because its log had failed.
    pub failed_at: Cell<Option<Instant>>,
    /// Why its log is about to be opened again.
    pub(super) reopen_for: RefCell<Option<Arc<Error>>>,
    /// Whether only links may append to it.
    pub(super) is_read_only: Cell<bool>,
    pub(super) pending: RefCell<Pending>,
    pub(super) purgatory: RefCell<ProducePurgatory>,
    /// Those that wait for the high watermark, and for the last stable offset.
    pub(super) watchers: RefCell<Watchers>,
    pub(super) stable_watchers: RefCell<Watchers>,
    pub(super) followers: RefCell<Subscriptions>,
}

impl Partition {
    pub(super) fn new(key: PartitionKey, topic_name: Arc<str>, replica: Replica, log: Log) -> Self {
        Self {
            key,
            topic_name,
            log: RefCell::new(Some(log)),
            is_lent: Cell::new(false),
            returned: Notify::new(),
            replica: RefCell::new(replica),
            failed_at: Cell::new(None),
            reopen_for: RefCell::default(),
            is_read_only: Cell::new(false),
            pending: RefCell::default(),
            purgatory: RefCell::default(),
            watchers: RefCell::default(),
            stable_watchers: RefCell::default(),
            followers: RefCell::default(),
        }
    }

    /// The log, unless the partition has gone meanwhile. Never hold it across a wait.
    pub fn log(&self) -> Result<RefMut<'_, Log>, PartitionError> {
        RefMut::filter_map(self.log.borrow_mut(), Option::as_mut).or(Err(PartitionError::Unknown))
    }

    /// [`log`](Self::log), unless it is known to be damaged.
    #[inline]
    pub(super) fn sound_log(&self) -> Result<RefMut<'_, Log>, PartitionError> {
        match &*self.reopen_for.borrow() {
            Some(error) => Err(PartitionError::Storage(error.clone())),
            None => self.log(),
        }
    }

    /// Never hold it across a wait.
    pub fn replica(&self) -> Ref<'_, Replica> {
        self.replica.borrow()
    }

    pub fn leader_epoch(&self) -> LeaderEpoch {
        self.replica().leader_epoch()
    }

    /// The log has failed a write or a sync, so another in-sync replica should lead.
    #[cold]
    pub(super) fn resign(&self, replica: &mut Replica) {
        self.failed_at.set(Some(Instant::now()));
        replica.resign();
    }

    /// Counts and logs a write that the disk has refused.
    #[cold]
    pub(super) fn report_failed_append(&self, error: &Error) {
        ErrorCounter::StorageError.increment();
        log_limited!(error, "cannot append to {self}: {error}");
    }

    /// Hands the log to `work`, which may take it to another thread. The role stays as it is meanwhile.
    pub(super) async fn lend_log<T, F: Future<Output = (Log, T)>>(
        &self,
        work: impl FnOnce(Log) -> F,
    ) -> Result<T, PartitionError> {
        let log = self.log.take().ok_or(PartitionError::Unknown)?;
        self.is_lent.set(true);
        let (log, outcome) = work(log).await;
        self.log.replace(Some(log));
        self.is_lent.set(false);
        self.returned.notify();
        Ok(outcome)
    }

    pub(super) async fn await_log(&self) {
        self.returned.until(|| !self.is_lent.get()).await;
    }

    /// Ends the replica's service, and with it every wait.
    pub(super) fn take_log(&self) -> Option<Log> {
        self.replica.borrow_mut().retire();
        self.pending.borrow_mut().fail();
        self.purgatory.borrow_mut().release(&self.replica());
        self.end_waits();
        self.log.take()
    }

    /// For when this replica does not lead, or no longer in the epoch that they were made under.
    pub(super) fn end_waits(&self) {
        self.watchers.borrow_mut().wake_all();
        self.stable_watchers.borrow_mut().wake_all();
        self.followers.borrow_mut().wake(self.key);
    }

    pub(super) fn close(&self, workspace: &mut Workspace) {
        if let Some(log) = self.take_log() {
            log.close(workspace);
        }
    }
}

/// What the replica's state machine sees of a log.
#[inline]
pub fn log_view(log: &Log) -> LogView<'_> {
    LogView {
        start_offset: log.start_offset(),
        end_offset: log.end_offset(),
        synced_offset: log.synced_offset(),
        epochs: log.epochs(),
        holes: log.holes(),
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.topic_name, self.key.index)
    }
}
