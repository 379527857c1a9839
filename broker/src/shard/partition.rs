//! One partition on its shard: the log, and the requests that are waiting on it.

use std::cell::{Cell, RefCell, RefMut};
use std::fmt;
use std::sync::Arc;

use ringlog_storage::{Log, Workspace};
use uuid::Uuid;

use super::PartitionError;
use super::append::Pending;
use super::watch::Watchers;

/// Names a partition for good: a topic that is deleted and created again has another id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PartitionKey {
    pub(crate) topic_id: Uuid,
    pub(crate) index: i32,
}

pub(crate) struct Partition {
    pub(crate) key: PartitionKey,
    pub(crate) topic_name: Arc<str>,
    pub(super) leader_epoch: Cell<i32>,
    /// `None` once the partition has been deleted or the broker has stopped.
    log: RefCell<Option<Log>>,
    pub(super) pending: RefCell<Pending>,
    pub(super) watchers: RefCell<Watchers>,
}

impl Partition {
    pub(super) fn new(
        key: PartitionKey,
        topic_name: Arc<str>,
        leader_epoch: i32,
        log: Log,
    ) -> Self {
        let (pending, watchers) = Default::default();
        let (leader_epoch, log) = (Cell::new(leader_epoch), RefCell::new(Some(log)));
        Self { key, topic_name, leader_epoch, log, pending, watchers }
    }

    /// The log, unless the partition has gone meanwhile. Never hold it across a wait.
    pub(crate) fn log(&self) -> Result<RefMut<'_, Log>, PartitionError> {
        RefMut::filter_map(self.log.borrow_mut(), Option::as_mut).or(Err(PartitionError::Unknown))
    }

    pub(crate) fn leader_epoch(&self) -> i32 {
        self.leader_epoch.get()
    }

    /// Consumers see the records below this offset: those that could have been acknowledged.
    pub(crate) fn high_watermark(&self, log: &Log) -> i64 {
        self.pending.borrow().first_held_offset().unwrap_or(log.end_offset())
    }

    pub(super) fn take_log(&self) -> Option<Log> {
        self.watchers.borrow_mut().wake_all();
        self.log.take()
    }

    pub(super) fn close(&self, workspace: &mut Workspace) {
        if let Some(log) = self.take_log() {
            log.close(workspace);
        }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.topic_name, self.key.index)
    }
}
