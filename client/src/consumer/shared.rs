//! What a consumer's handle and its background tasks have in common.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;

use ringlog_runtime::sync::Notify;

use super::assignment::Assignment;
use crate::group::Coordinator;
use crate::net::{Address, Cluster};
use crate::wakeup::Wakeup;
use crate::{ConsumerConfig, Error};

/// An automatic commit runs in the background. Later commits wait for it, lest it overtake them.
#[derive(Default)]
pub struct AutoCommit {
    pub is_running: Cell<bool>,
    pub ended: Notify,
}

pub struct Shared {
    pub config: Rc<ConsumerConfig>,
    pub cluster: Rc<Cluster>,
    /// Present if there is a `group.id`.
    pub coordinator: Option<Rc<Coordinator>>,
    pub assignment: RefCell<Assignment>,
    /// Requested when a partition lacks a leader or an offset.
    pub lookup_needed: Wakeup,
    /// The brokers that have a fetcher.
    pub fetchers: RefCell<HashSet<Address>>,
    pub fetcher_wake: Notify,
    pub poll_wake: Rc<Notify>,
    /// A failure that retrying will not cure, for `poll` to report.
    pub failure: Cell<Option<Error>>,
    /// The last failure that is being retried, to explain timeouts.
    pub last_error: RefCell<Option<Error>>,
    pub is_dropped: Cell<bool>,
    pub dropped: Notify,
}

impl Shared {
    pub fn new(config: ConsumerConfig, cluster: Rc<Cluster>) -> Self {
        let config = Rc::new(config);
        let group_id = config.group_id.as_ref();
        Self {
            coordinator: group_id.map(|id| Rc::new(Coordinator::new(cluster.clone(), id))),
            assignment: RefCell::new(Assignment::new(config.clone())),
            config,
            cluster,
            lookup_needed: Wakeup::default(),
            fetchers: RefCell::default(),
            fetcher_wake: Notify::new(),
            poll_wake: Rc::default(),
            failure: Cell::new(None),
            last_error: RefCell::default(),
            is_dropped: Cell::new(false),
            dropped: Notify::new(),
        }
    }

    /// Lets the tasks know that partitions or positions have changed.
    pub fn positions_changed(&self) {
        self.lookup_needed.request();
        self.fetcher_wake.notify();
    }

    pub fn record_failure(&self, failure: Error) {
        if failure.is_retriable() {
            tracing::debug!("the consumer will try again: {failure}");
            self.last_error.replace(Some(failure));
        } else {
            self.failure.set(Some(failure));
            self.poll_wake.notify();
        }
    }

    /// Ends when the consumer is dropped. Each task races its work against this.
    pub async fn until_dropped(&self) {
        self.dropped.until(|| self.is_dropped.get()).await;
    }
}
