//! Which replicas a shard has, and in which roles: opening and dropping logs to follow the metadata,
//! and closing them at the end. A log that cannot be opened takes only its own partition out of
//! service, and only on this node.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use ringlog_runtime::sleep;
use ringlog_storage::{Error, Log};

use super::{Partition, PartitionError, PartitionKey, Shard, now_ms};
use crate::datadir::DataDirs;
use crate::metadata::{Changes, Image, Topic};
use crate::replica::{self, Denial, Replica};

/// How many logs one job opens or closes: few enough to keep all the disk threads busy.
const LOGS_PER_JOB: usize = 16;

/// How often logs that failed to open for a passing reason, such as a full disk, are tried again.
const REOPEN_INTERVAL: Duration = Duration::from_secs(2);

type RoleListener = Box<dyn Fn(&Rc<Shard>, &Rc<Partition>)>;

#[derive(Default)]
pub(super) struct Roster {
    open: RefCell<HashMap<PartitionKey, Rc<Partition>>>,
    failed: RefCell<HashMap<PartitionKey, Arc<Error>>>,
    /// Held while logs are being opened or dropped, so that no log is ever opened twice.
    changing: async_lock::Mutex<()>,
    /// The version of the last image that was prepared for.
    prepared_version: Cell<i64>,
    /// The replicas whose new roles have yet to be announced.
    recast: RefCell<Vec<Rc<Partition>>>,
    pub(super) role_listeners: RefCell<Vec<RoleListener>>,
}

impl Shard {
    /// One of this shard's own replicas.
    pub(crate) fn partition(&self, key: PartitionKey) -> Result<Rc<Partition>, PartitionError> {
        self.roster.open.borrow().get(&key).cloned().ok_or_else(|| {
            match self.roster.failed.borrow().get(&key) {
                Some(failure) => PartitionError::Storage(failure.clone()),
                None if self.image().partition(key).is_some() => Denial::NotLeader.into(),
                None => PartitionError::Unknown,
            }
        })
    }

    /// [`partition`](Self::partition), if this node leads it.
    #[inline]
    pub(crate) fn led_partition(&self, key: PartitionKey) -> Result<Rc<Partition>, PartitionError> {
        let partition = self.partition(key)?;
        let is_leader = partition.replica().is_leader();
        if is_leader { Ok(partition) } else { Err(Denial::NotLeader.into()) }
    }

    /// This shard's replicas that are in service, in no particular order.
    pub(crate) fn partitions(&self) -> Vec<Rc<Partition>> {
        self.roster.open.borrow().values().cloned().collect()
    }

    /// How many of its replicas have logs that could not be opened.
    pub(crate) fn failed_replica_count(&self) -> usize {
        self.roster.failed.borrow().len()
    }

    /// Calls `listener` for each replica that is opened, dropped or taken into a new leader epoch,
    /// once [`image`](Self::image) shows why.
    pub(crate) fn on_role(&self, listener: impl Fn(&Rc<Shard>, &Rc<Partition>) + 'static) {
        self.roster.role_listeners.borrow_mut().push(Box::new(listener));
    }

    pub(super) fn announce_roles(self: &Rc<Self>) {
        let listeners = self.roster.role_listeners.borrow();
        for partition in self.roster.recast.take() {
            listeners.iter().for_each(|listener| listener(self, &partition));
        }
    }

    /// Makes this shard's replicas those of `image`, which clients are not shown yet.
    pub(crate) async fn prepare(&self, image: &Image, changes: &Changes) {
        let _changing = self.roster.changing.lock().await;
        self.roster.prepared_version.set(image.version());
        let before = self.image();
        for topic in changes.deleted.iter().filter_map(|&id| before.topic_by_id(id)) {
            for key in keys(topic).filter(|key| self.owner(topic, key.index) == self.index) {
                self.drop_replica(key).await;
            }
        }
        let (mut arrived, mut left) = (Vec::new(), Vec::new());
        for (topic, key) in touched(image, changes) {
            if self.owner(topic, key.index) != self.index {
                continue;
            }
            let state = &topic.partitions[key.index as usize];
            let open = self.roster.open.borrow().get(&key).cloned();
            if !state.replicas.contains(&self.config().node_id) {
                left.extend(self.drop_replica(key).await.then(|| (topic.clone(), key)));
            } else if let Some(partition) = open {
                partition.await_log().await;
                self.assign(&partition, topic);
            } else if !self.roster.failed.borrow().contains_key(&key) {
                arrived.push((topic.clone(), key));
            }
        }
        self.remove_directories(left).await;
        self.open(&arrived).await;
    }

    fn assign(&self, partition: &Rc<Partition>, topic: &Topic) {
        let Ok(mut log) = partition.log() else { return };
        log.set_config(topic.config.log.clone());
        log.keep_from(topic.bookmarks.get(&partition.key.index).map(|bookmark| bookmark.offset));
        partition.is_read_only.set(topic.is_read_only());
        let replica = &mut *partition.replica.borrow_mut();
        let role = |replica: &Replica| (replica.leader_epoch(), replica.source());
        let before = role(replica);
        let state = &topic.partitions[partition.key.index as usize];
        replica.assign(state, log.end_offset(), self.steady_ms());
        if replica.is_leader() {
            log.begin_epoch(state.leader_epoch);
            // A follower that has left the in-sync set has to be heard from again.
            partition.followers.borrow_mut().rouse(partition.key);
        } else {
            partition.pending.borrow_mut().fail();
            replica.await_sync_from(None, log.end_offset());
        }
        if role(replica) != before {
            partition.end_waits();
            self.roster.recast.borrow_mut().push(partition.clone());
        }
        self.follow_up(partition, replica, &mut log);
    }

    /// Says whether there was one.
    async fn drop_replica(&self, key: PartitionKey) -> bool {
        let had_failed = self.roster.failed.borrow_mut().remove(&key).is_some();
        let Some(partition) = self.roster.open.borrow_mut().remove(&key) else { return had_failed };
        partition.await_log().await;
        partition.close(&mut self.workspace());
        self.roster.recast.borrow_mut().push(partition);
        true
    }

    async fn remove_directories(&self, moved: Vec<(Arc<Topic>, PartitionKey)>) {
        if moved.is_empty() {
            return;
        }
        let dirs = self.dirs().clone();
        let remove = move |(topic, key): (Arc<Topic>, PartitionKey)| {
            if let Err(error) = dirs.remove(topic.identity(), key.index) {
                let (name, index) = (&topic.name, key.index);
                tracing::error!("cannot remove {name}-{index}, which has left this node: {error}");
            }
        };
        self.blocking(|| moved.into_iter().for_each(remove)).await;
    }

    async fn open(&self, wanted: &[(Arc<Topic>, PartitionKey)]) {
        let start = |chunk: &[(Arc<Topic>, PartitionKey)]| {
            let (chunk, dirs) = (chunk.to_vec(), self.dirs().clone());
            self.blocking(move || {
                let open =
                    |(topic, key): (Arc<Topic>, _)| (open_log(&dirs, &topic, key), topic, key);
                chunk.into_iter().map(open).collect::<Vec<_>>()
            })
        };
        for job in wanted.chunks(LOGS_PER_JOB).map(start).collect::<Vec<_>>() {
            for (log, topic, key) in job.await {
                let failed_before = self.roster.failed.borrow_mut().remove(&key).is_some();
                match log {
                    Ok(log) => self.enrol(log, &topic, key),
                    Err(error) => {
                        if !failed_before {
                            let (name, index) = (&topic.name, key.index);
                            crate::rationed::rationed!(
                                error,
                                "{name}-{index} is out of service: {error}"
                            );
                        }
                        self.roster.failed.borrow_mut().insert(key, Arc::new(error));
                    }
                }
            }
        }
    }

    fn enrol(&self, log: Log, topic: &Topic, key: PartitionKey) {
        let config = self.config();
        let lag_max_ms = config.replica_lag_time_max_ms;
        let replica = Replica::new(key, config.node_id, lag_max_ms, log.high_watermark());
        let partition = Rc::new(Partition::new(key, topic.name.clone(), replica, log));
        self.assign(&partition, topic);
        self.roster.open.borrow_mut().insert(key, partition);
    }

    pub(super) async fn tend_failed_partitions(self: Rc<Self>) {
        while !self.is_stopping() {
            let changing = self.roster.changing.lock().await;
            let image = self.image();
            // Between preparing for an image and showing it, this one would give outdated roles.
            if image.version() == self.roster.prepared_version.get() {
                let passing: Vec<_> = (self.roster.failed.borrow().iter())
                    .filter(|(_, error)| matches!(***error, Error::Io { .. }))
                    .filter_map(|(key, _)| Some((image.topic_by_id(key.topic_id)?.clone(), *key)))
                    .collect();
                self.open(&passing).await;
                self.announce_roles();
                self.abstain();
            }
            drop(changing);
            sleep(REOPEN_INTERVAL).await;
        }
    }

    /// Keeps the partitions whose logs are out of service here from depending on this node.
    pub(super) fn abstain(&self) {
        let (image, node_id) = (self.image(), self.config().node_id);
        let abstention = |&key| replica::abstention(key, node_id, image.partition(key)?);
        let proposals: Vec<_> = self.roster.failed.borrow().keys().filter_map(abstention).collect();
        if !proposals.is_empty() {
            self.controller().alter_partitions(proposals);
        }
    }

    /// Syncs and closes every log, so that the next start has nothing to check. Says whether all
    /// that this shard was given is on the disk.
    pub(crate) async fn close_partitions(&self) -> bool {
        let _changing = self.roster.changing.lock().await;
        let mut jobs = Vec::new();
        let partitions: Vec<_> = self.roster.open.take().into_values().collect();
        for chunk in partitions.chunks(LOGS_PER_JOB) {
            let mut logs = Vec::new();
            for partition in chunk {
                partition.await_log().await;
                logs.extend(partition.take_log());
            }
            jobs.push(self.blocking(|| logs.into_iter().map(close_log).min() != Some(false)));
        }
        let mut is_all_synced = self.roster.failed.borrow().is_empty();
        for job in jobs {
            is_all_synced &= job.await;
        }
        is_all_synced
    }
}

fn keys(topic: &Topic) -> impl Iterator<Item = PartitionKey> + use<> {
    let topic_id = topic.id;
    topic.indexes().map(move |index| PartitionKey { topic_id, index })
}

/// Each partition whose state or settings may have changed, once.
fn touched<'a>(
    image: &'a Image,
    changes: &'a Changes,
) -> impl Iterator<Item = (&'a Arc<Topic>, PartitionKey)> {
    let whole: HashSet<_> = changes.created.iter().chain(&changes.changed).collect();
    let single = changes.partitions.iter().filter(|key| !whole.contains(&key.topic_id));
    let single: Vec<_> =
        single.filter_map(|&key| Some((image.topic_by_id(key.topic_id)?, key))).collect();
    let topics = whole.into_iter().filter_map(|&id| image.topic_by_id(id));
    single.into_iter().chain(topics.flat_map(|topic| keys(topic).map(move |key| (topic, key))))
}

fn open_log(dirs: &DataDirs, topic: &Topic, key: PartitionKey) -> Result<Log, Error> {
    let dir = dirs.place(topic.identity(), key.index).map_err(|source| Error::Io {
        action: "create",
        path: format!("{}-{}", topic.name, key.index).into(),
        source,
    })?;
    Log::open(dir, topic.id, topic.config.log.clone(), now_ms())
}

/// Says whether its records are all synced.
fn close_log(mut log: Log) -> bool {
    if let Err(error) = log.checkpoint() {
        tracing::error!("the next start will have to check a log: {error}");
    }
    log.synced_offset() == log.end_offset()
}
