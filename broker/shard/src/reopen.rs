//! Logs that have to be opened again: those that have turned out to be damaged, have failed a sync or have been patched,
//! and those that could not be opened. Opening is what finds out what a log still has, so a fault is dealt with in one
//! way whether a start or a running node comes across it.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use async_lock::MutexGuard;
use ringlog_metadata::Image;
use ringlog_runtime::{sleep, spawn, timeout};
use ringlog_storage::Error;

use super::replica_manager::{Closed, Wanted};
use super::{Partition, PartitionError, Shard};

/// How often logs that failed to open for a passing reason, such as a full disk, are tried again.
const REOPEN_INTERVAL: Duration = Duration::from_secs(2);

/// The least time between two rounds, so that a lasting fault cannot keep a shard busy.
const ROUND_GAP: Duration = Duration::from_millis(100);

/// An image is shown once every shard has prepared for it, which is mostly at once.
const IMAGE_POLL_INTERVAL: Duration = Duration::from_millis(10);

impl Shard {
    /// Passes `result` on. If it shows the partition's log to be damaged, the log is opened again.
    #[inline]
    pub fn check_for_damage<T>(
        &self,
        partition: &Partition,
        result: Result<T, PartitionError>,
    ) -> Result<T, PartitionError> {
        if let Err(PartitionError::Storage(error)) = &result {
            self.step(partition, |machine, effects| machine.check_for_damage(error, effects));
        }
        result
    }

    /// Has the partition's log closed and opened again, for `cause`. The caller may be holding the log.
    pub fn reopen(&self, partition: &Partition, cause: Arc<Error>) {
        let (shard, partition) = (self.shared(), partition.shared());
        spawn(async move { shard.step(&partition, |it, effects| it.reopen(cause, effects)) });
    }

    pub(super) async fn reopen_failed_logs(self: Rc<Self>) {
        while let Some((changing, image)) = self.lock_replicas().await {
            self.close_failed().await;
            let (due, causes): (Vec<Wanted>, Vec<_>) = (self.replicas.closed.borrow().iter())
                .filter(|(_, closed)| closed.log.is_worth_opening)
                .filter_map(|(key, closed)| {
                    let topic = image.topic_by_id(key.topic_id)?.clone();
                    Some(((topic, *key), closed.log.error.clone()))
                })
                .unzip();
            // Opening may copy a segment, and the shard's other replicas must be able to change roles meanwhile.
            self.replicas.reopening.replace(due.iter().map(|(_, key)| *key).collect());
            drop(changing);
            let opened = self.open(&due).await;
            self.replicas.reopening.take();
            self.replicas.reopen_changed.notify();

            let Some((changing, image)) = self.lock_replicas().await else { return };
            for (opened, cause) in opened.into_iter().zip(causes) {
                let is_same = |closed: &Closed| Arc::ptr_eq(&closed.log.error, &cause);
                let is_still_wanted =
                    self.replicas.closed.borrow().get(&opened.key).is_some_and(is_same);
                if is_still_wanted {
                    self.put_in_service(opened, &image);
                }
            }
            self.announce_roles();
            self.report_offline_replicas();
            drop(changing);
            sleep(ROUND_GAP).await;
            let has_work = || !self.replicas.to_reopen.borrow().is_empty();
            let _ = timeout(REOPEN_INTERVAL, self.replicas.reopen_changed.until(has_work)).await;
        }
    }

    /// `None` once the shard is stopping. Between preparing for an image and showing it, the image that is shown would give
    /// outdated roles, so that is waited out.
    async fn lock_replicas(&self) -> Option<(MutexGuard<'_, ()>, Arc<Image>)> {
        loop {
            let (changing, image) = (self.replicas.changing.lock().await, self.image());
            if self.is_stopping() {
                return None;
            } else if image.version() == self.replicas.prepared_version.get() {
                return Some((changing, image));
            }
            drop(changing);
            sleep(IMAGE_POLL_INTERVAL).await;
        }
    }

    /// Opening may copy a segment, so the other replicas are told to go on meanwhile.
    async fn close_failed(self: &Rc<Self>) {
        let mut must_report = false;
        for key in self.replicas.to_reopen.take() {
            let Ok(partition) = self.partition(key) else { continue };
            partition.await_log().await;
            let Some(log) = partition.machine().reopening() else { continue };
            must_report |= log.is_damaged();
            self.drop_replica(key).await;
            let closed = Closed { log, predecessor: Some(partition) };
            self.replicas.closed.borrow_mut().insert(key, closed);
        }
        self.announce_roles();
        if must_report {
            self.report_offline_replicas();
        }
    }
}
