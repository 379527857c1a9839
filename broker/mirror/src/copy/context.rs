//! What the tasks of one link share on one shard: the link's definition, its throttle, its way to
//! the source, and the partitions that wait for a fetcher.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringlog_client::unstable::{Connection, ConnectionConfig};
use ringlog_metadata::{Link, Notice};
use ringlog_runtime::sync::Notify;
use ringlog_runtime::timeout_at;
use ringlog_shard::Shard;

use super::other_partitions::OtherPartitions;
use super::partition::{MirrorPartition, Phase};
use super::registry::MirrorRegistry;
use super::throttle::LinkThrottle;
use crate::source;

/// The first retry comes soon, since most failures only mean that a broker has not yet heard of a
/// new leader.
const FIRST_BACKOFF: Duration = Duration::from_millis(25);
const BACKOFF_MAX: Duration = Duration::from_secs(2);

/// It serves one version of its link and is closed when the link changes, so that a change takes
/// effect at once in all of the link's tasks.
pub(super) struct LinkContext {
    pub(super) shard: Rc<Shard>,
    registry: Rc<MirrorRegistry>,
    pub(super) link: Arc<Link>,
    pub(super) throttle: Arc<LinkThrottle>,
    /// No other context of the shard has this number.
    generation: u64,
    /// The partitions that have no fetcher, by the time of their next attempt.
    waiting: RefCell<BTreeMap<Instant, Vec<Rc<MirrorPartition>>>>,
    config: async_lock::OnceCell<Result<ConnectionConfig, String>>,
    other_partitions: async_lock::Mutex<Option<Rc<OtherPartitions>>>,
    changed: Notify,
    is_closed: Cell<bool>,
}

impl LinkContext {
    pub(super) fn new(
        registry: Rc<MirrorRegistry>,
        link: Arc<Link>,
        throttle: Arc<LinkThrottle>,
        generation: u64,
    ) -> Rc<Self> {
        Rc::new(Self {
            shard: registry.shard.clone(),
            registry,
            link,
            throttle,
            generation,
            waiting: RefCell::default(),
            config: async_lock::OnceCell::new(),
            other_partitions: async_lock::Mutex::default(),
            changed: Notify::new(),
            is_closed: Cell::new(false),
        })
    }

    /// Queues the partition for a fetcher, unless it was added before.
    pub(super) fn add_partition(&self, mirror: &Rc<MirrorPartition>) {
        if mirror.generation.replace(Some(self.generation)) != Some(self.generation) {
            mirror.clear_problem();
            mirror.forget_verification();
            self.enqueue(mirror.clone(), Duration::ZERO);
        }
    }

    /// Queues a partition that has failed, with a backoff that doubles each time.
    pub(super) fn retry_later(&self, mirror: Rc<MirrorPartition>, failure: Notice) {
        if self.is_active(&mirror) {
            let doublings = 2_u32.saturating_pow(mirror.record_failure(failure) - 1);
            self.enqueue(mirror, FIRST_BACKOFF.saturating_mul(doublings).min(BACKOFF_MAX));
        }
    }

    fn enqueue(&self, mirror: Rc<MirrorPartition>, delay: Duration) {
        self.waiting.borrow_mut().entry(Instant::now() + delay).or_default().push(mirror);
        self.changed.notify();
    }

    /// When the first of the queued partitions is due.
    pub(super) fn first_due(&self) -> Option<Instant> {
        self.waiting.borrow().keys().next().copied()
    }

    /// Takes the partitions that are due before `time` out of the queue.
    pub(super) fn take_due(&self, time: Instant) -> Vec<Rc<MirrorPartition>> {
        let later = self.waiting.borrow_mut().split_off(&time);
        self.waiting.replace(later).into_values().flatten().collect()
    }

    /// Waits until a partition is queued, the context is closed, or `deadline` passes.
    pub(super) async fn changed(&self, deadline: Option<Instant>) {
        match deadline {
            Some(deadline) => _ = timeout_at(deadline, self.changed.notified()).await,
            None => self.changed.notified().await,
        }
    }

    pub(super) fn close(&self) {
        self.is_closed.set(true);
        self.changed.notify();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.get() || self.shard.is_stopping()
    }

    /// Whether the link's tasks may still copy into `mirror`. They must ask again after every wait.
    pub(super) fn is_active(&self, mirror: &MirrorPartition) -> bool {
        !self.is_closed() && mirror.phase() == Phase::Copying
    }

    pub(super) async fn other_partitions(&self) -> Rc<OtherPartitions> {
        let cached = &mut *self.other_partitions.lock().await;
        if let Some(others) = cached.as_ref().filter(|others| others.is_fresh()) {
            return others.clone();
        }
        cached.insert(Rc::new(OtherPartitions::ask(&self.registry, self.link.id).await)).clone()
    }

    pub(super) async fn connect(&self, address: &str) -> Result<Connection, String> {
        let config = self.config.get_or_init(|| {
            let (node_id, index) = (self.shard.config().node_id, self.shard.index());
            let client_id = format!("ringlog-mirror-{}-{node_id}-{index}", self.link.name);
            source::connection_config(&self.link, client_id)
        });
        let config = config.await.as_ref().map_err(String::clone)?;
        Connection::open(address, config).await.map_err(|error| error.to_string())
    }
}
