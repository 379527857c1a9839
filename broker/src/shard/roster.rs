//! Which partitions a shard has: opening and dropping logs to follow the metadata, and closing them
//! at the end. A log that cannot be opened takes only its own partition out of service.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use ringlog_runtime::sleep;
use ringlog_storage::{Error, Log};

use super::{Partition, PartitionError, PartitionKey, Shard, now_ms};
use crate::datadir::DataDirs;
use crate::metadata::{Changes, Image, Topic};

/// How many logs one job opens or closes: few enough to keep all the disk threads busy.
const LOGS_PER_JOB: usize = 16;

/// How often logs that failed to open for a passing reason, such as a full disk, are tried again.
const REOPEN_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Roster {
    open: RefCell<HashMap<PartitionKey, Rc<Partition>>>,
    failed: RefCell<HashMap<PartitionKey, Arc<Error>>>,
    /// Held while logs are being opened or dropped, so that no log is ever opened twice.
    changing: async_lock::Mutex<()>,
}

impl Shard {
    /// One of this shard's own partitions.
    pub(crate) fn partition(&self, key: PartitionKey) -> Result<Rc<Partition>, PartitionError> {
        self.roster.open.borrow().get(&key).cloned().ok_or_else(|| {
            let failure = self.roster.failed.borrow().get(&key).cloned();
            failure.map_or(PartitionError::Unknown, PartitionError::Storage)
        })
    }

    /// This shard's partitions that are in service, in no particular order.
    pub(crate) fn partitions(&self) -> Vec<Rc<Partition>> {
        self.roster.open.borrow().values().cloned().collect()
    }

    /// Makes this shard's partitions those of `image`, which clients are not shown yet.
    pub(crate) async fn prepare(&self, image: &Image, changes: &Changes) {
        let _changing = self.roster.changing.lock().await;
        let before = self.image();
        for topic in changes.deleted.iter().filter_map(|&id| before.topic_by_id(id)) {
            for key in self.own_keys(topic) {
                self.roster.failed.borrow_mut().remove(&key);
                if let Some(partition) = self.roster.open.borrow_mut().remove(&key) {
                    partition.close(&mut self.workspace());
                }
            }
        }
        let mut missing = Vec::new();
        let ids = changes.created.iter().chain(&changes.changed);
        for topic in ids.filter_map(|&id| image.topic_by_id(id)) {
            for key in self.own_keys(topic) {
                match self.partition(key) {
                    Ok(partition) => reconfigure(&partition, topic),
                    Err(PartitionError::Unknown) => missing.push((topic.clone(), key)),
                    Err(_) => {}
                }
            }
        }
        self.open(&missing).await;
    }

    fn own_keys(&self, topic: &Topic) -> impl Iterator<Item = PartitionKey> {
        (0..topic.partitions.len() as i32)
            .filter(|&index| self.owner(topic, index) == self.index)
            .map(|index| PartitionKey { topic_id: topic.id, index })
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
                    Ok(log) => {
                        let epoch = topic.partitions[key.index as usize].leader_epoch;
                        let partition = Partition::new(key, topic.name.clone(), epoch, log);
                        self.roster.open.borrow_mut().insert(key, Rc::new(partition));
                    }
                    Err(error) => {
                        if !failed_before {
                            tracing::error!(
                                "{}-{} is out of service: {error}",
                                topic.name,
                                key.index
                            );
                        }
                        self.roster.failed.borrow_mut().insert(key, Arc::new(error));
                    }
                }
            }
        }
    }

    pub(super) async fn reopen_failed_partitions(self: Rc<Self>) {
        while !self.is_stopping() {
            let changing = self.roster.changing.lock().await;
            let image = self.image();
            let passing: Vec<_> = (self.roster.failed.borrow().iter())
                .filter(|(_, error)| matches!(***error, Error::Io { .. }))
                .filter_map(|(key, _)| Some((image.topic_by_id(key.topic_id)?.clone(), *key)))
                .filter(|(topic, key)| topic.partition(key.index).is_some())
                .collect();
            self.open(&passing).await;
            drop(changing);
            sleep(REOPEN_INTERVAL).await;
        }
    }

    /// Syncs and closes every log, so that the next start has nothing to check.
    pub(crate) async fn close_partitions(&self) {
        let _changing = self.roster.changing.lock().await;
        let partitions: Vec<_> = self.roster.open.take().into_values().collect();
        let start = |chunk: &[Rc<Partition>]| {
            let logs: Vec<_> = chunk.iter().filter_map(|partition| partition.take_log()).collect();
            self.blocking(move || {
                for mut log in logs {
                    if let Err(error) = log.checkpoint() {
                        tracing::error!("the next start will have to check a log: {error}");
                    }
                }
            })
        };
        for job in partitions.chunks(LOGS_PER_JOB).map(start).collect::<Vec<_>>() {
            job.await;
        }
    }
}

fn open_log(dirs: &DataDirs, topic: &Topic, key: PartitionKey) -> Result<Log, Error> {
    let dir = dirs.place(topic.identity(), key.index).map_err(|source| Error::Io {
        action: "create",
        path: format!("{}-{}", topic.name, key.index).into(),
        source,
    })?;
    Log::open(dir, topic.id, topic.config.log.clone(), now_ms())
}

fn reconfigure(partition: &Partition, topic: &Topic) {
    partition.leader_epoch.set(topic.partitions[partition.key.index as usize].leader_epoch);
    if let Ok(mut log) = partition.log() {
        log.set_config(topic.config.log.clone());
    }
}
