//! Which replicas a shard has, and in which roles: opening and dropping logs to follow the metadata,
//! and closing them at the end. A log that cannot be opened takes only its own partition out of
//! service, and only on this node.

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use foldhash::{HashMap, HashSet};
use ringlog_common::clock::now_ms;
use ringlog_common::log_limited;
use ringlog_datadir::DataDirs;
use ringlog_metadata::{Image, ImageDelta, Topic};
use ringlog_partition::{OfflineLog, PartitionName, close_log, open_log, touched};
use ringlog_replica::ReplicaError;
use ringlog_runtime::sync::Notify;
use ringlog_storage::{Error, Expectations, Log};

use super::{Machine, Partition, PartitionError, PartitionKey, Shard};

/// How many logs one job opens or closes: few enough to keep all the disk threads busy.
const LOGS_PER_JOB: usize = 16;

type RoleListener = Box<dyn Fn(&Rc<Shard>, &Rc<Partition>)>;

#[derive(Default)]
pub(super) struct ReplicaManager {
    pub(super) open: RefCell<HashMap<PartitionKey, Rc<Partition>>>,
    pub(super) closed: RefCell<HashMap<PartitionKey, Closed>>,
    /// Open logs that are to be closed and opened again.
    pub(super) to_reopen: RefCell<HashSet<PartitionKey>>,
    /// Closed logs that are being opened without the lock below.
    pub(super) reopening: RefCell<HashSet<PartitionKey>>,
    /// Notified when either of those sets changes.
    pub(super) reopen_changed: Notify,
    /// Held while logs are being opened or dropped, so that no log is ever opened twice.
    pub(super) changing: async_lock::Mutex<()>,
    /// The version of the last image that was prepared for.
    pub(super) prepared_version: Cell<i64>,
    /// The replicas whose new roles have yet to be announced.
    role_changes: RefCell<Vec<Rc<Partition>>>,
    pub(super) role_listeners: RefCell<Vec<RoleListener>>,
}

impl ReplicaManager {
    pub(super) fn note_role_change(&self, partition: Rc<Partition>) {
        self.role_changes.borrow_mut().push(partition);
    }

    pub(super) fn schedule_reopen(&self, key: PartitionKey) {
        self.to_reopen.borrow_mut().insert(key);
        self.reopen_changed.notify();
    }
}

/// A replica whose log is out of service.
pub(super) struct Closed {
    pub(super) log: OfflineLog,
    /// What served the log before, in this process.
    pub(super) predecessor: Option<Rc<Partition>>,
}

/// What came of opening a log.
pub(super) struct Opened {
    pub(super) key: PartitionKey,
    log: Result<Log, Error>,
    expected: Expectations,
}

/// A log that has a directory, and is about to be opened.
#[derive(Clone)]
struct Placed {
    topic: Arc<Topic>,
    key: PartitionKey,
    dir: PathBuf,
    expected: Expectations,
}

impl Placed {
    fn open(&self) -> Result<Log, Error> {
        let Self { topic, dir, expected, .. } = self;
        open_log(dir.clone(), topic, expected, now_ms())
    }
}

pub(super) type Wanted = (Arc<Topic>, PartitionKey);

impl Shard {
    /// One of this shard's own replicas.
    pub fn partition(&self, key: PartitionKey) -> Result<Rc<Partition>, PartitionError> {
        self.replicas.open.borrow().get(&key).cloned().ok_or_else(|| {
            match self.replicas.closed.borrow().get(&key) {
                Some(closed) => PartitionError::Storage(closed.log.error.clone()),
                None if self.is_elsewhere(key) => PartitionError::Moved,
                None if self.image().partition(key).is_some() => ReplicaError::NotLeader.into(),
                None => PartitionError::Unknown,
            }
        })
    }

    /// [`partition`](Self::partition), if this node leads it.
    #[inline]
    pub fn led_partition(&self, key: PartitionKey) -> Result<Rc<Partition>, PartitionError> {
        let partition = self.partition(key)?;
        let is_leader = partition.replica().is_leader();
        if is_leader { Ok(partition) } else { Err(ReplicaError::NotLeader.into()) }
    }

    /// This shard's replicas that are in service, in no particular order.
    pub fn partitions(&self) -> Vec<Rc<Partition>> {
        self.replicas.open.borrow().values().cloned().collect()
    }

    /// How many of its replicas have logs that could not be opened.
    pub fn failed_replica_count(&self) -> usize {
        self.replicas.closed.borrow().len()
    }

    /// Calls `listener` for each replica that is opened, dropped or taken into a new leader epoch,
    /// once [`image`](Self::image) shows why. It is also called, with no new image, for one that
    /// leaves or arrives in a hand-over.
    pub fn on_role(&self, listener: impl Fn(&Rc<Shard>, &Rc<Partition>) + 'static) {
        self.replicas.role_listeners.borrow_mut().push(Box::new(listener));
    }

    pub(super) fn announce_roles(self: &Rc<Self>) {
        let listeners = self.replicas.role_listeners.borrow();
        for partition in self.replicas.role_changes.take() {
            listeners.iter().for_each(|listener| listener(self, &partition));
        }
    }

    /// Makes this shard's replicas those of `image`, which clients are not shown yet.
    pub async fn prepare(&self, image: &Image, changes: &ImageDelta) {
        let _changing = self.replicas.changing.lock().await;
        self.replicas.prepared_version.set(image.version());
        self.start_journals(image);
        let before = self.image();
        for topic in changes.deleted.iter().filter_map(|&id| before.topic_by_id(id)) {
            for key in topic.keys().filter(|key| self.owner(topic, key.index) == self.index()) {
                self.drop_replica(key).await;
            }
        }
        let (mut arrived, mut left) = (Vec::new(), Vec::new());
        for (topic, key) in touched(image, changes) {
            if self.owner(topic, key.index) != self.index() {
                continue;
            }
            let state = &topic.partitions[key.index as usize];
            let open = self.replicas.open.borrow().get(&key).cloned();
            if !state.replicas.contains(&self.config().node_id) {
                left.extend(self.drop_replica(key).await.then(|| (topic.clone(), key)));
            } else if let Some(partition) = open {
                partition.await_log().await;
                self.assign(&partition, topic);
            } else if !self.replicas.closed.borrow().contains_key(&key) {
                arrived.push((topic.clone(), key));
            }
        }
        self.remove_directories(left).await;
        self.open(&arrived).await.into_iter().for_each(|opened| self.put_in_service(opened, image));
    }

    fn assign(&self, partition: &Partition, topic: &Topic) {
        let now = self.now_at(Instant::now());
        self.step(partition, |it, effects| it.assign(&mut self.workspace(), topic, now, effects));
    }

    /// Says whether there was one.
    pub(super) async fn drop_replica(&self, key: PartitionKey) -> bool {
        self.replicas
            .reopen_changed
            .until(|| !self.replicas.reopening.borrow().contains(&key))
            .await;
        let had_failed = self.replicas.closed.borrow_mut().remove(&key).is_some();
        let Some(partition) = self.replicas.open.borrow_mut().remove(&key) else {
            return had_failed;
        };
        partition.await_log().await;
        if let Some(log) = self.step(&partition, Machine::retire) {
            log.close(&mut self.workspace());
        }
        true
    }

    async fn remove_directories(&self, moved: Vec<Wanted>) {
        if moved.is_empty() {
            return;
        }
        let dirs = self.dirs().clone();
        let remove = move |(topic, key): Wanted| {
            if let Err(error) = dirs.remove(topic.identity(), key.index) {
                let (name, index) = (&topic.name, key.index);
                tracing::error!("cannot remove {name}-{index}, which has left this node: {error}");
            }
        };
        self.blocking(|| moved.into_iter().for_each(remove)).await;
    }

    /// Opens the logs on their disks' threads. Those on a disk that hangs fail, so that the others need not wait.
    pub(super) async fn open(&self, wanted: &[Wanted]) -> Vec<Opened> {
        if wanted.is_empty() {
            return Vec::new();
        }
        let (dirs, unplaced) = (self.dirs().clone(), wanted.to_vec());
        let place_all = move || Vec::from_iter(unplaced.iter().map(|it| place(&dirs, it)));
        let (mut opened, mut placed, mut jobs) = (Vec::new(), Vec::new(), Vec::new());
        for ((topic, key), dir) in wanted.iter().zip(self.blocking(place_all).await) {
            let (key, expected) = (*key, self.expectations(*key));
            match dir.and_then(|dir| self.disk_at(&dir).check_stall().map(|()| dir)) {
                Ok(dir) => placed.push(Placed { topic: topic.clone(), key, dir, expected }),
                Err(error) => opened.push(Opened { key, log: Err(error), expected }),
            }
        }
        for disk in &self.node.disks {
            let there: Vec<_> = placed.extract_if(.., |it| disk.holds(&it.dir)).collect();
            for chunk in there.chunks(LOGS_PER_JOB) {
                let own = chunk.to_vec();
                let job = disk.change(move || Vec::from_iter(own.iter().map(Placed::open)));
                jobs.push((chunk.to_vec(), disk, job));
            }
        }
        for (chunk, disk, job) in jobs {
            let mut logs = job.await.unwrap_or_default().into_iter();
            opened.extend(chunk.into_iter().map(|Placed { key, expected, .. }| {
                let log = logs.next().unwrap_or_else(|| Err(Error::stalled(disk.path())));
                Opened { key, log, expected }
            }));
        }
        opened
    }

    /// Puts a log into service in the role that `image` gives it, or notes why it cannot be.
    pub(super) fn put_in_service(&self, Opened { key, log, expected }: Opened, image: &Image) {
        let Some(topic) = image.topic_by_id(key.topic_id) else { return };
        let before = self.replicas.closed.borrow_mut().remove(&key);
        let (cause, predecessor) = before.map(|it| (it.log.error, it.predecessor)).unzip();
        let (predecessor, error) = match log {
            Ok(log) => return self.add_replica(log, topic, key, predecessor.flatten().as_deref()),
            Err(error) => (predecessor.flatten(), error),
        };
        if cause.is_none_or(|cause| cause.to_string() != error.to_string()) {
            log_limited!(error, "{}-{} is out of service: {error}", topic.name, key.index);
        }
        let closed = Closed { log: OfflineLog::failed_with(error, expected), predecessor };
        self.replicas.closed.borrow_mut().insert(key, closed);
    }

    fn expectations(&self, key: PartitionKey) -> Expectations {
        match self.replicas.closed.borrow().get(&key) {
            Some(closed) => closed.log.expected.clone(),
            None => {
                let (end_offset, redo) = (self.node.log_ends.take(key), self.node.leftovers.redo());
                Expectations { end_offset, redo, ..Default::default() }
            }
        }
    }

    fn add_replica(
        &self,
        log: Log,
        topic: &Topic,
        key: PartitionKey,
        predecessor: Option<&Partition>,
    ) {
        let config = self.config();
        let name = PartitionName { key, topic_name: topic.name.clone() };
        let settings = (config.node_id, config.replica_lag_time_max_ms);
        let machine =
            Machine::new(name, log, settings, predecessor.map(Partition::machine).as_deref());
        let partition = Partition::new(machine);
        self.assign(&partition, topic);
        self.replicas.open.borrow_mut().insert(key, partition);
    }

    /// Keeps the partitions whose logs are out of service here from depending on this node.
    pub(super) fn report_offline_replicas(&self) {
        let (image, node_id) = (self.image(), self.config().node_id);
        let proposal_without_log =
            |&key| ringlog_replica::proposal_without_log(key, node_id, image.partition(key)?);
        let proposals: Vec<_> =
            self.replicas.closed.borrow().keys().filter_map(proposal_without_log).collect();
        if !proposals.is_empty() {
            self.controller().alter_partitions(proposals);
        }
    }

    /// Syncs and closes every log, so that the next start has nothing to check. Says whether all
    /// that this shard was given is on the disk.
    pub async fn close_partitions(&self) -> bool {
        let _changing = self.replicas.changing.lock().await;
        self.replicas.reopen_changed.until(|| self.replicas.reopening.borrow().is_empty()).await;
        let (mut jobs, mut is_all_synced) = (Vec::new(), self.replicas.closed.borrow().is_empty());
        let closed = self.replicas.closed.take().into_iter();
        let mut ends: Vec<_> =
            closed.map(|(key, closed)| (key, closed.log.expected.end_offset)).collect();
        let mut partitions: Vec<_> = self.replicas.open.take().into_values().collect();
        partitions.sort_by_cached_key(|partition| Arc::as_ptr(self.disk_of(partition.key)));
        let on_one_disk = |a: &Rc<Partition>, b: &Rc<Partition>| {
            Arc::ptr_eq(self.disk_of(a.key), self.disk_of(b.key))
        };
        for chunk in partitions.chunk_by(on_one_disk).flat_map(|it| it.chunks(LOGS_PER_JOB)) {
            let mut logs = Vec::new();
            for partition in chunk {
                partition.await_log().await;
                let is_sound = partition.machine().check_sound().is_ok();
                is_all_synced &= is_sound;
                let log = self.step(partition, Machine::retire);
                ends.extend(log.as_ref().map(|log| (partition.key, log.end_offset())));
                logs.extend(log.filter(|_| is_sound));
            }
            let close_all = || logs.into_iter().map(close_log).min() != Some(false);
            jobs.push(self.disk_of(chunk[0].key).change(close_all));
        }
        // The services have stopped, and are not to hear of this.
        self.replicas.role_changes.take();
        self.node.log_ends.note_closed(ends);
        for job in jobs {
            is_all_synced &= job.await.unwrap_or(false);
        }
        is_all_synced
    }
}

fn place(dirs: &DataDirs, (topic, key): &Wanted) -> Result<PathBuf, Error> {
    dirs.place(topic.identity(), key.index).map_err(|source| Error::Io {
        action: "create",
        path: format!("{}-{}", topic.name, key.index).into(),
        source,
    })
}
