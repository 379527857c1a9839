//! What keeps a shard's logs in order unattended: flushing, retention, compaction, scrubbing and moves between
//! data directories. The tasks here only decide and keep books; whatever waits for a disk is a
//! storage job on another thread. Each disk has tasks of its own, so a slow one delays no other.

mod compaction;
mod ends;
mod flush;
mod hangs;
mod relocation;
mod retention;
mod scrub;
mod throttler;
mod write_behind;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use futures_lite::future::or;
use ringlog_runtime::sync::Notify;
use ringlog_runtime::{release_free_memory, sleep, spawn, yield_now};
use ringlog_shard::{Disk, Mailboxes, Partition, PartitionError, PartitionKey, Shard, Sharded};

pub use retention::delete_records;

/// How many partitions a task looks at before the shard's connections get a turn.
const PARTITIONS_PER_TURN: usize = 128;

/// Files and index mappings that go unused for one to two of these are closed.
const RELEASE_INTERVAL: Duration = Duration::from_secs(10);

/// However small `log.segment.delete.delay.ms` is, deleted files are looked for no more often than this.
const DELETED_FILES_INTERVAL_MIN: Duration = Duration::from_millis(100);

/// How often the heap's free pages go back to the kernel. Those that are needed again cost a fault.
const TRIM_INTERVAL: Duration = Duration::from_secs(60);

/// One shard's maintenance.
pub struct Maintenance {
    shard: Rc<Shard>,
    mailboxes: Mailboxes<Self>,
    /// Shared with the jobs that run for long, which then give up.
    stopping: Arc<AtomicBool>,
    running_tasks: Cell<usize>,
    /// Notified when `stopping` or `running_tasks` changes.
    changed: Notify,
    moves: RefCell<HashMap<PartitionKey, Rc<relocation::Move>>>,
    /// The actions that failed last time, so that a lasting fault is logged once.
    failing: RefCell<HashSet<(&'static str, PartitionKey)>>,
}

impl Sharded for Maintenance {
    fn mailboxes(&self) -> &Mailboxes<Self> {
        &self.mailboxes
    }
}

impl Maintenance {
    pub fn start(shard: &Rc<Shard>, mailboxes: Mailboxes<Self>) -> Rc<Self> {
        let maintenance = Rc::new(Self {
            mailboxes,
            shard: shard.clone(),
            stopping: Arc::default(),
            running_tasks: Cell::new(0),
            changed: Notify::new(),
            moves: RefCell::default(),
            failing: RefCell::default(),
        });
        for (number, disk) in shard.node().disks.iter().enumerate() {
            maintenance.spawn(maintenance.clone().release_journal_files(number));
            maintenance.spawn(maintenance.clone().flush_in_rounds(disk.clone()));
            maintenance.spawn(maintenance.clone().enforce_retention(disk.clone()));
            maintenance.spawn(maintenance.clone().scrub_logs(disk.clone()));
            if shard.config().log_cleaner_enable {
                maintenance.spawn(maintenance.clone().compact_logs(disk.clone()));
            }
        }
        if shard.dirs().stalls().any(|stalls| stalls.is_some()) {
            maintenance.spawn(maintenance.clone().close_logs_that_hang());
        }
        maintenance.spawn(maintenance.clone().write_tails());
        maintenance.spawn(maintenance.clone().honour_flush_ms());
        maintenance.spawn(maintenance.clone().expire_producers());
        maintenance.spawn(maintenance.clone().release_idle_files());
        maintenance.spawn(maintenance.clone().close_deleted_files());
        maintenance.spawn(maintenance.clone().note_log_ends());
        if shard.index() == 0 {
            maintenance.spawn(maintenance.clone().trim_heap());
            maintenance.spawn(maintenance.clone().retire_old_journals());
        }
        maintenance
    }

    pub fn shard(&self) -> &Shard {
        &self.shard
    }

    /// Waits until no job is under way, so that the logs can be closed.
    pub async fn stop(&self) {
        self.stopping.store(true, Ordering::Relaxed);
        self.changed.notify();
        self.changed.until(|| self.running_tasks.get() == 0).await;
    }

    fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    fn spawn(self: &Rc<Self>, task: impl Future<Output = ()> + 'static) {
        let maintenance = self.clone();
        self.running_tasks.update(|count| count + 1);
        spawn(async move {
            task.await;
            maintenance.running_tasks.update(|count| count - 1);
            maintenance.changed.notify();
        });
    }

    /// Waits for `duration`, and says whether the task should go on.
    async fn rest(&self, duration: Duration) -> bool {
        self.rest_until(sleep(duration)).await
    }

    /// Waits for `event`, and says whether the task should go on.
    async fn rest_until(&self, event: impl Future) -> bool {
        or(async { drop(event.await) }, self.changed.until(|| self.is_stopping())).await;
        !self.is_stopping()
    }

    /// Works through `due` until it is empty or the shard stops. Several calls can share one list.
    async fn work_off<T>(&self, due: &RefCell<Vec<T>>, work: impl AsyncFn(T)) {
        let next = || due.borrow_mut().pop().filter(|_| !self.is_stopping());
        while let Some(item) = next() {
            work(item).await;
        }
    }

    /// The partitions that `pick` has something to say about, without holding up the shard.
    async fn scan<T>(
        &self,
        mut pick: impl FnMut(&Partition, &mut ringlog_storage::Log) -> Option<T>,
    ) -> Vec<(Rc<Partition>, T)> {
        let mut picked = Vec::new();
        for (number, partition) in self.shard.partitions().into_iter().enumerate() {
            if (number + 1) % PARTITIONS_PER_TURN == 0 {
                yield_now().await;
            }
            let finding = partition.log().ok().and_then(|mut log| pick(&partition, &mut log));
            picked.extend(finding.map(|finding| (partition, finding)));
        }
        picked
    }

    /// [`scan`](Self::scan), of the partitions on one disk.
    async fn scan_disk<T>(
        &self,
        disk: &Disk,
        mut pick: impl FnMut(&Partition, &mut ringlog_storage::Log) -> Option<T>,
    ) -> Vec<(Rc<Partition>, T)> {
        let is_alone = self.shard.node().disks.len() == 1;
        self.scan(|partition, log| {
            (is_alone || disk.holds(log.dir())).then(|| pick(partition, log))?
        })
        .await
    }

    /// Logs an action's failure, unless it failed last time too.
    fn report(
        &self,
        action: &'static str,
        partition: &Partition,
        result: Result<(), PartitionError>,
    ) {
        let mut failing = self.failing.borrow_mut();
        match self.shard.check_for_damage(partition, result) {
            Err(error) if !self.is_stopping() && partition.log().is_ok() => {
                if failing.insert((action, partition.key)) {
                    tracing::error!("cannot {action} {partition}: {error}");
                }
            }
            _ => drop(failing.remove(&(action, partition.key))),
        }
    }

    async fn release_idle_files(self: Rc<Self>) {
        while self.rest(RELEASE_INTERVAL).await {
            self.shard.workspace().release_idle();
            self.failing.borrow_mut().retain(|&(_, key)| self.shard.partition(key).is_ok());
        }
    }

    async fn close_deleted_files(self: Rc<Self>) {
        let delay = Duration::from_millis(self.shard.config().log_segment_delete_delay_ms);
        while self.rest(delay.clamp(DELETED_FILES_INTERVAL_MIN, RELEASE_INTERVAL)).await {
            self.shard.close_deleted_files(delay);
        }
    }

    async fn trim_heap(self: Rc<Self>) {
        while self.rest(TRIM_INTERVAL).await {
            self.shard.blocking(release_free_memory).await;
        }
    }
}

/// Tries `attempt` until the log is no longer busy with a move or a compaction.
async fn when_free<T>(
    mut attempt: impl FnMut() -> Result<T, PartitionError>,
) -> Result<T, PartitionError> {
    /// Waiting is rare, and for something that takes far longer than this.
    const RETRY_INTERVAL: Duration = Duration::from_millis(20);
    loop {
        match attempt() {
            Err(PartitionError::Storage(error))
                if matches!(*error, ringlog_storage::Error::Busy) =>
            {
                sleep(RETRY_INTERVAL).await;
            }
            result => return result,
        }
    }
}
