//! Bringing segments up to date with the journals. Tails are written twice a second, logs are flushed when a journal needs
//! its files back, and the journals of an earlier process are removed.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_lite::future::zip;
use ringlog_runtime::timeout_at;
use ringlog_shard::Partition;
use ringlog_storage::{Log, is_any_journal_file_wanted};

use super::Maintenance;

/// Half of the most that a segment may be behind.
const TAIL_INTERVAL: Duration = Duration::from_millis(500);

const JOURNAL_TICK: Duration = Duration::from_secs(1);

const RETRY_MIN: Duration = Duration::from_secs(2);
const RETRY_MAX: Duration = Duration::from_secs(600);

impl Maintenance {
    pub(super) async fn write_tails(self: Rc<Self>) {
        while self.rest_until(self.shard.until_logs_have_tails()).await
            && self.rest(TAIL_INTERVAL).await
        {
            let write =
                |_: &Partition, log: &mut Log| log.write_behind(&mut self.shard.workspace()).err();
            for (partition, error) in self.scan(write).await {
                self.report("write to", &partition, Err(error.into()));
            }
        }
    }

    /// For the disk with this number. A partition may have come from another shard with entries in that one's journal, so
    /// all are looked at once a tick while any file is wanted. The syncs have a client's priority, since a journal without
    /// files leaves each log to sync for itself.
    pub(super) async fn release_journal_files(self: Rc<Self>, number: usize) {
        let (disk, mut tick_at) = (&self.shard.node().disks[number], Instant::now() + JOURNAL_TICK);
        let needs_sync = |_: &Partition, log: &mut Log| {
            // A tail that cannot be written is reported by its own task.
            log.release_journal(&mut self.shard.workspace()).unwrap_or(false).then_some(())
        };
        let mut look_at = tick_at;
        while self.rest_until(timeout_at(look_at, self.shard.until_journal_is_short())).await {
            let due = RefCell::new(match is_any_journal_file_wanted() {
                true => self.scan_disk(disk, needs_sync).await,
                false => Vec::new(),
            });
            let has_synced = Cell::new(false);
            let sync_each = || {
                self.work_off(&due, async |(partition, ()): (Rc<Partition>, ())| {
                    // A failure has been logged.
                    has_synced.set(self.shard.sync(&partition).await.is_ok());
                })
            };
            zip(zip(sync_each(), sync_each()), zip(sync_each(), sync_each())).await;
            let is_tick = Instant::now() >= tick_at;
            if is_tick {
                tick_at = Instant::now() + JOURNAL_TICK;
            }
            self.shard.tend_journal(number, is_tick);
            // The journal may have asked for more meanwhile.
            look_at = if has_synced.get() { Instant::now() } else { tick_at };
        }
    }

    /// The first image is shown once every shard has opened its logs.
    pub(super) async fn retire_old_journals(self: Rc<Self>) {
        let (is_open, maintenance) = (Rc::new(Cell::new(false)), Rc::downgrade(&self));
        let opened = is_open.clone();
        self.shard.on_image(move |_, _| {
            if !opened.replace(true) {
                maintenance.upgrade().iter().for_each(|it| it.changed.notify());
            }
        });
        let (node, mut pause) = (self.shard.node(), RETRY_MIN);
        let mut goes_on = self.rest_until(self.changed.until(|| is_open.get())).await;
        while goes_on && let Err(error) = node.leftovers.retire(&node.disks).await {
            tracing::warn!("the journals from before this start are kept for now: {error}");
            goes_on = self.rest(pause).await;
            pause = RETRY_MAX.min(2 * pause);
        }
    }
}
