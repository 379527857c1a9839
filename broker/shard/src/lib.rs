//! A shard: one core's share of the broker. It alone touches its partitions, so they need no locks;
//! other shards reach them by sending it closures.

mod append;
mod balancer;
mod check;
mod cleaner;
mod codec_threads;
mod delayed_produce;
mod disk;
mod effects;
mod fetch;
mod follower_fetch;
mod hand_over;
mod jobs;
mod journal;
mod leftovers;
mod load;
mod log_ends;
mod mailbox;
mod metrics;
mod mover;
mod node;
mod notify;
mod page_cache;
mod partition;
mod payload;
mod peers;
mod pinned_files;
mod placement;
mod read;
mod records;
mod reopen;
mod replica_manager;
mod reply;
mod session;
mod sharded_request;
mod shared_limit;
mod stage_histogram;
mod stages;
mod throttle;
mod visits;
mod workers;

use std::cell::{Cell, RefCell, RefMut};
use std::path::Path;
use std::rc::{Rc, Weak};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use ringlog_common::clock::now_ms;
use ringlog_config::BrokerConfig;
use ringlog_controller::ControllerError;
use ringlog_datadir::DataDirs;
use ringlog_metadata::{Image, ImageDelta};
use ringlog_partition::{Effects, Now};
use ringlog_quorum::ControllerHandle;
use ringlog_replica::Millis;
use ringlog_runtime::spawn;
use ringlog_storage::{Workspace, use_proxies};

pub use delayed_produce::{Appended, Ticket};
pub use disk::Disk;
pub use fetch::Session;
pub use leftovers::LeftoverJournals;
pub use mailbox::{Mailbox, Mailboxes, Message, Sharded};
pub use metrics::{Counts, LATENCY_BOUNDS_US, Latencies, ShardMetrics, Traffic};
pub use mover::Mover;
pub use node::Node;
pub use partition::{Machine, Partition};
pub use payload::{Payload, PinnedRange};
pub use peers::PeerPool;
pub use placement::{Anchors, PlacementLock};
pub use read::{ListedOffset, OffsetSpec};
pub use reply::{Answer, Reply};
pub use session::consumer::{Ends, Isolation, ReadRequest, ReadResult};
pub use session::follower::{FollowerData, FollowerRead, FollowerReadResult};
pub use sharded_request::{Gather, ShardedRequest};
pub use stage_histogram::{STAGES, StageHistogram};
pub use stages::{AppendTimes, Nanos};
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
    placement: placement::Placement,
    load: load::Load,
    balancer: RefCell<balancer::Balancer>,
    hand_over_listeners: hand_over::Listeners,
    appends: append::Appends,
    journals: journal::Journals,
    pushes: fetch::Pushes,
    effects: Cell<Effects<Ticket>>,
    active: visits::ActivePartitions,
    check_budget: check::Budget,
    metrics: ShardMetrics,
    stage_clock: stages::StageClock,
    started: Instant,
    pinned_files: RefCell<pinned_files::PinnedFiles>,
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
        use_proxies(node.disks.iter().filter_map(|disk| disk.proxy()));
        let (mut open_files, mut mappings) = (node.open_files.share(), node.mappings.share());
        let round = Duration::from_millis(node.config.balance_interval_ms);
        let balancer = RefCell::new(balancer::Balancer::new(mailboxes.own, round));
        let shard = Rc::new_cyclic(|this| Self {
            this: this.clone(),
            mailboxes,
            image: RefCell::new(Arc::new(image.clone())),
            image_listeners: RefCell::default(),
            replicas: replica_manager::ReplicaManager::default(),
            placement: placement::Placement::default(),
            load: load::Load::new(&node.config),
            balancer,
            hand_over_listeners: RefCell::default(),
            appends: append::Appends::default(),
            journals: journal::Journals::default(),
            pushes: fetch::Pushes::default(),
            effects: Cell::default(),
            active: visits::ActivePartitions::default(),
            check_budget: check::Budget::default(),
            metrics: ShardMetrics::default(),
            stage_clock: stages::StageClock::new(node.config.monitoring.listener.is_some()),
            started: *CLOCK_ORIGIN,
            pinned_files: RefCell::new(pinned_files::PinnedFiles::new(node.pinned_files.share())),
            workspace: RefCell::new(Workspace::within(
                Box::new(move |count| open_files.resize(count)),
                Box::new(move |count| mappings.resize(count)),
            )),
            stopping: Cell::new(false),
            node,
        });
        spawn(shard.clone().write_appends());
        spawn(shard.clone().push_to_sessions());
        spawn(shard.clone().visit_active_partitions());
        spawn(shard.clone().reopen_failed_logs());
        spawn(shard.clone().balance_load());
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
        (self.note_reading(instant) / 1_000_000) as Millis
    }

    fn read_clock(&self) -> Nanos {
        self.note_reading(Instant::now())
    }

    /// The [stages] go by the readings that are made for other reasons.
    fn note_reading(&self, now: Instant) -> Nanos {
        let now = self.nanos_at(now);
        self.stage_clock.latest.set(now);
        now
    }

    /// An instant, as [`AppendTimes`] counts.
    #[inline]
    pub fn nanos_at(&self, instant: Instant) -> Nanos {
        (instant - self.started).as_nanos() as Nanos
    }

    /// Whether the stages of produce requests are timed. It is the same on every shard, and never changes.
    #[inline]
    pub fn times_stages(&self) -> bool {
        self.stage_clock.is_on
    }

    /// Comes before the messages that have left another shard together, if stages are timed.
    pub fn note_arrival(&self, left_at: Instant) {
        self.stage_clock.hop.set(self.read_clock().saturating_sub(self.nanos_at(left_at)));
    }

    /// How long the work that is running has taken to get here from shard `sender`, if stages are timed.
    #[inline]
    pub fn hop_from(&self, sender: usize) -> Option<Nanos> {
        let hop = || if sender == self.index() { 0 } else { self.stage_clock.hop.get() };
        self.times_stages().then(hop)
    }

    fn now_at(&self, instant: Instant) -> Now {
        Now { steady_ms: self.steady_ms_at(instant), wall_ms: now_ms() }
    }

    /// The open files and buffers that calls on this shard's logs need. Never hold it across a wait.
    pub fn workspace(&self) -> RefMut<'_, Workspace> {
        self.workspace.borrow_mut()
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

    /// Starts work that is too long for the shard. What waits for a log's disk goes to that [`Disk`] instead.
    pub fn blocking<T: Send + 'static, J: FnOnce() -> T + Send + 'static>(
        &self,
        job: J,
    ) -> impl Future<Output = T> + use<T, J> {
        self.node.blocking.run(job)
    }

    /// The disk that holds a partition of this node.
    pub fn disk_of(&self, key: PartitionKey) -> &Arc<Disk> {
        match &self.node.disks[..] {
            [only] => only,
            disks => &disks[self.dirs().root_of(key.topic_id, key.index).unwrap_or(0)],
        }
    }

    /// The disk that holds a log's directory.
    pub fn disk_at(&self, log_dir: &Path) -> &Arc<Disk> {
        self.node.disks.iter().find(|disk| disk.holds(log_dir)).unwrap_or(&self.node.disks[0])
    }

    /// Closes the deleted files that only unsent responses have kept open since a call at least `delay` ago.
    pub fn close_deleted_files(&self, delay: Duration) {
        let overdue = self.pinned_files.borrow_mut().overdue(delay, Instant::now());
        for file in overdue {
            let disk = self.disk_at(file.dir());
            // The job runs whether or not anybody waits for it. After a failure, the next call tries again.
            drop(disk.background(move || pinned_files::close_if_deleted(&file)));
        }
    }

    /// Calls `listener` after each change of [`image`](Self::image), when the partitions match it.
    /// The first change lists every topic as created.
    pub fn on_image(&self, listener: impl Fn(&Rc<Shard>, &ImageDelta) + 'static) {
        self.image_listeners.borrow_mut().push(Box::new(listener));
    }

    /// Shows `image` to clients. Every shard must have [`prepare`](Self::prepare)d for it.
    pub fn adopt(self: &Rc<Self>, image: &Image, changes: &ImageDelta) {
        self.image.replace(Arc::new(image.clone()));
        if !changes.deleted.is_empty() {
            self.placement.forget_deleted_topics(image);
        }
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
        self.hand_over_listeners.take();
        self.replicas.role_listeners.take();
    }
}
