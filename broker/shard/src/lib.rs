//! A shard: one core's share of the broker. It alone touches its partitions, so they need no locks;
//! other shards reach them by sending it closures.

mod append;
mod check;
mod codec_threads;
mod delayed_produce;
mod effects;
mod fetch;
mod follower_fetch;
mod jobs;
mod log_ends;
mod mailbox;
mod metrics;
mod node;
mod notify;
mod page_cache;
mod partition;
mod payload;
mod peers;
mod read;
mod records;
mod reopen;
mod replica_manager;
mod reply;
mod session;
mod sharded_request;
mod throttle;
mod visits;
mod workers;

use std::cell::{Cell, RefCell, RefMut};
use std::rc::{Rc, Weak};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use ringlog_common::clock::now_ms;
use ringlog_common::semaphore::Semaphore;
use ringlog_config::BrokerConfig;
use ringlog_controller::ControllerError;
use ringlog_datadir::DataDirs;
use ringlog_metadata::{Image, ImageDelta, Topic};
use ringlog_partition::{Effects, Now};
use ringlog_quorum::ControllerHandle;
use ringlog_replica::Millis;
use ringlog_runtime::spawn;
use ringlog_storage::Workspace;

pub use delayed_produce::Ticket;
pub use fetch::Session;
pub use mailbox::{Mailbox, Mailboxes, Message, Sharded};
pub use metrics::{Counts, LATENCY_BOUNDS_US, Latencies, ShardMetrics, Traffic};
pub use node::Node;
pub use partition::{Machine, Partition};
pub use payload::{Payload, PinnedRange};
pub use peers::PeerPool;
pub use read::{ListedOffset, OffsetSpec};
pub use reply::{Answer, Reply};
pub use session::consumer::{Ends, Isolation, ReadRequest, ReadResult};
pub use session::follower::{FollowerData, FollowerRead, FollowerReadResult};
pub use sharded_request::ShardedRequest;
pub use throttle::ReplicationThrottle;

pub use ringlog_metadata::PartitionKey;
pub use ringlog_partition::{Acks, AppendInfo, PartitionError};

/// All shards count their steady time from here, so that a partition's times mean the same on each.
static CLOCK_ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

type ImageListener = Box<dyn Fn(&Rc<Shard>, &ImageDelta)>;

pub struct Shard {
    this: Weak<Self>,
    mailboxes: Mailboxes<Self>,
    node: Arc<Node>,
    image: RefCell<Arc<Image>>,
    image_listeners: RefCell<Vec<ImageListener>>,
    replicas: replica_manager::ReplicaManager,
    appends: append::Appends,
    pushes: fetch::Pushes,
    effects: Cell<Effects<Ticket>>,
    active: visits::ActivePartitions,
    check_budget: check::Budget,
    metrics: ShardMetrics,
    started: Instant,
    pinned_ranges: Semaphore,
    workspace: RefCell<Workspace>,
    stopping: Cell<bool>,
}

impl Sharded for Shard {
    fn mailboxes(&self) -> &Mailboxes<Self> {
        &self.mailboxes
    }
}

impl Shard {
    /// Starts the shard's own tasks on the current executor. It has no partitions yet.
    pub fn start(node: Arc<Node>, image: &Image, mailboxes: Mailboxes<Self>) -> Rc<Self> {
        let shard = Rc::new_cyclic(|this| Self {
            this: this.clone(),
            mailboxes,
            image: RefCell::new(Arc::new(image.clone())),
            image_listeners: RefCell::default(),
            replicas: replica_manager::ReplicaManager::default(),
            appends: append::Appends::default(),
            pushes: fetch::Pushes::default(),
            effects: Cell::default(),
            active: visits::ActivePartitions::default(),
            check_budget: check::Budget::default(),
            metrics: ShardMetrics::default(),
            started: *CLOCK_ORIGIN,
            pinned_ranges: Semaphore::new(node.pinned_ranges_per_shard),
            workspace: RefCell::new(Workspace::with_max_mappings(
                node.open_files_per_shard,
                node.mappings_per_shard,
            )),
            stopping: Cell::new(false),
            node,
        });
        spawn(shard.clone().write_appends());
        spawn(shard.clone().push_to_sessions());
        spawn(shard.clone().visit_active_partitions());
        spawn(shard.clone().reopen_failed_logs());
        shard
    }

    fn shared(&self) -> Rc<Self> {
        self.this.upgrade().expect("it is borrowed")
    }

    pub fn index(&self) -> usize {
        self.mailboxes.own
    }

    /// How many shards the broker has.
    pub fn count(&self) -> usize {
        self.mailboxes.count
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    pub fn config(&self) -> &BrokerConfig {
        &self.node.config
    }

    pub fn dirs(&self) -> &Arc<DataDirs> {
        &self.node.dirs
    }

    pub fn controller(&self) -> &ControllerHandle {
        &self.node.controller
    }

    #[inline]
    pub fn metrics(&self) -> &ShardMetrics {
        &self.metrics
    }

    /// The current metadata. Each shard has a shallow copy, so requests share no reference count.
    pub fn image(&self) -> Arc<Image> {
        self.image.borrow().clone()
    }

    /// The clock that replicas go by.
    pub fn steady_ms(&self) -> Millis {
        self.steady_ms_at(Instant::now())
    }

    fn steady_ms_at(&self, instant: Instant) -> Millis {
        (instant - self.started).as_millis() as Millis
    }

    fn now_at(&self, instant: Instant) -> Now {
        Now { steady_ms: self.steady_ms_at(instant), wall_ms: now_ms() }
    }

    /// The open files and buffers that calls on this shard's logs need. Never hold it across a wait.
    pub fn workspace(&self) -> RefMut<'_, Workspace> {
        self.workspace.borrow_mut()
    }

    /// The shard that owns a partition. It is never stored, so `shards` may change at a restart.
    pub fn owner(&self, topic: &Topic, partition: i32) -> usize {
        ((topic.ordinal + partition as u64) % self.count() as u64) as usize
    }

    /// Gives `start` a way to send a result back to this task from any thread.
    pub fn remote<T>(&self, start: impl FnOnce(Reply<T>)) -> Answer<T> {
        let (reply, answer) = Reply::new();
        start(reply);
        answer
    }

    /// Has the active controller decide `command`. The answer comes once every shard of this node has its changes.
    pub fn command<C: ringlog_controller::Command>(
        &self,
        command: &C,
        version: i16,
    ) -> Answer<Result<C::Outcome, ControllerError>> {
        self.remote(|reply| self.controller().run(command, version, |outcome| reply.send(outcome)))
    }

    /// An id that no producer of this cluster has had.
    pub fn next_producer_id(&self) -> Answer<Result<i64, ControllerError>> {
        self.remote(|reply| self.controller().next_producer_id(|outcome| reply.send(outcome)))
    }

    /// Starts disk work that a client is waiting for, off the shard.
    pub fn blocking<T: Send + 'static, J: FnOnce() -> T + Send + 'static>(
        &self,
        job: J,
    ) -> impl Future<Output = T> + use<T, J> {
        self.node.disk.run(job)
    }

    /// Starts maintenance, off the shard and at a lower priority.
    pub fn background<T: Send + 'static, J: FnOnce() -> T + Send + 'static>(
        &self,
        job: J,
    ) -> impl Future<Output = T> + use<T, J> {
        self.node.maintenance.run(job)
    }

    /// Starts maintenance that may run for minutes. The whole node has one thread for it.
    pub fn cleaner<T: Send + 'static, J: FnOnce() -> T + Send + 'static>(
        &self,
        job: J,
    ) -> impl Future<Output = T> + use<T, J> {
        self.node.cleaner.run(job)
    }

    /// Calls `listener` after each change of [`image`](Self::image), when the partitions match it.
    /// The first change lists every topic as created.
    pub fn on_image(&self, listener: impl Fn(&Rc<Shard>, &ImageDelta) + 'static) {
        self.image_listeners.borrow_mut().push(Box::new(listener));
    }

    /// Shows `image` to clients. Every shard must have [`prepare`](Self::prepare)d for it.
    pub fn adopt(self: &Rc<Self>, image: &Image, changes: &ImageDelta) {
        self.image.replace(Arc::new(image.clone()));
        self.announce_roles();
        self.report_offline_replicas();
        self.image_listeners.borrow().iter().for_each(|listener| listener(self, changes));
    }

    /// Whether the broker is shutting down, so that no new work should start.
    pub fn is_stopping(&self) -> bool {
        self.stopping.get()
    }

    pub fn begin_stopping(&self) {
        self.stopping.set(true);
    }

    /// Lets go of everything that refers back to the shard, so that it can be dropped.
    pub fn clear_listeners(&self) {
        self.image_listeners.take();
        self.replicas.role_listeners.take();
    }
}
