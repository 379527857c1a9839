//! Syncing in the background. Rounds over a shard's partitions on each disk bound what a power cut can
//! take and what a start after a kill must check; topics with `flush.ms` are synced on time as well.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_lite::future::zip;
use ringlog_common::clock::now_ms;
use ringlog_runtime::timeout;
use ringlog_shard::{Disk, Partition, PartitionError};
use ringlog_storage::Log;

use super::Maintenance;

/// How often a shard looks at whether a round is due.
const TICK: Duration = Duration::from_secs(1);

/// A shard with this much unchecked on a disk starts its round early: at the speed of the page cache, it
/// would add about a quarter of a second to a start.
const UNCHECKED_MAX_BYTES: u64 = 512 << 20;

/// A checkpoint costs three times a plain sync. A log with less than this to check gets one only
/// in every [`ROUNDS_PER_FULL_ROUND`]th round.
const CHECKPOINT_MIN_BYTES: u64 = 256 << 10;
const ROUNDS_PER_FULL_ROUND: u32 = 12;

/// `flush.ms` is looked at this often at most, however small it is.
const FLUSH_CHECK_MIN_MS: i64 = 5;

#[derive(Clone, Copy)]
pub(super) enum Flush {
    Sync,
    Checkpoint,
}

impl Maintenance {
    pub(super) async fn flush_in_rounds(self: Rc<Self>, disk: Arc<Disk>) {
        let interval =
            self.shard.config().log_flush_background_interval_ms.map(Duration::from_millis);
        let (mut last_round, mut rounds) = (Instant::now(), 0_u32);
        while self.rest(interval.map_or(TICK, |interval| interval.min(TICK))).await {
            let is_full_round = rounds % ROUNDS_PER_FULL_ROUND == ROUNDS_PER_FULL_ROUND - 1;
            let mut unchecked_bytes = 0;
            let due = self.scan_disk(&disk, |partition, log| {
                if let Err(error) = log.check_poison() {
                    // Opening it again writes what the failed sync may have left out.
                    self.shard.reopen(partition, error.into());
                }
                unchecked_bytes += log.unchecked_bytes();
                match interval {
                    Some(_) => wanted_flush(log, is_full_round),
                    // Like Kafka, then sync a log only when it has rolled.
                    None => log.has_unsealed_segments().then_some(Flush::Checkpoint),
                }
            });
            let due = due.await;
            let is_early = interval.is_some_and(|interval| last_round.elapsed() < interval);
            if is_early && unchecked_bytes < UNCHECKED_MAX_BYTES {
                continue;
            }
            (last_round, rounds) = (Instant::now(), rounds.wrapping_add(1));
            // Two at a time share the file system's journal commits, and leave a thread free.
            let due = RefCell::new(due);
            let flush_each = || {
                self.work_off(&due, async |(partition, flush): (Rc<Partition>, Flush)| {
                    self.report("flush", &partition, self.flush(&partition, flush).await);
                })
            };
            zip(flush_each(), flush_each()).await;
        }
    }

    pub(super) async fn flush(
        &self,
        partition: &Partition,
        flush: Flush,
    ) -> Result<(), PartitionError> {
        let job = match flush {
            Flush::Sync => partition.log()?.begin_sync(),
            Flush::Checkpoint => partition.log()?.begin_checkpoint(),
        };
        let Some(job) = job else { return Ok(()) };
        let _anchor = self.shard.anchor([partition.key]);
        let outcome = self.shard.disk_of(partition.key).background(|| job.run()).await;
        let outcome = outcome.map_err(|hung| self.shard.abandon_log(partition, hung))?;
        Ok(partition.log()?.finish_sync(outcome)?)
    }

    pub(super) async fn honour_flush_ms(self: Rc<Self>) {
        let outdated = Rc::new(Cell::new(true));
        let (by_image, by_role) = (outdated.clone(), outdated.clone());
        self.shard.on_image(move |_, _| by_image.set(true));
        // A log that is opened again or handed over comes without a new image, and may have a sync due.
        let has_arrival = Rc::new(Cell::new(false));
        let (arrives, maintenance) = (has_arrival.clone(), self.clone());
        self.shard.on_role(move |_, partition| {
            by_role.set(true);
            if partition.log().is_ok_and(|log| log.config().flush_ms.is_some()) {
                arrives.set(true);
                maintenance.changed.notify();
            }
        });
        let (mut timed, mut next_due_ms) = (Vec::new(), i64::MAX);
        loop {
            let wait_ms = next_due_ms.saturating_sub(now_ms()).max(FLUSH_CHECK_MIN_MS);
            let woken = self.changed.until(|| has_arrival.take() || self.is_stopping());
            let _ = timeout(Duration::from_millis(wait_ms as u64).min(TICK), woken).await;
            if self.is_stopping() {
                return;
            }
            if outdated.take() {
                timed = self.scan(|_, log| Some((log.config().flush_ms?, Rc::default()))).await;
            }
            let now_ms = now_ms();
            let due_ms = timed.iter().map(|(partition, (flush_ms, is_syncing))| {
                self.sync_if_due(partition, *flush_ms, is_syncing, now_ms)
            });
            next_due_ms = due_ms.min().unwrap_or(i64::MAX);
        }
    }

    /// Returns when to look again.
    fn sync_if_due(
        self: &Rc<Self>,
        partition: &Rc<Partition>,
        flush_ms: i64,
        is_syncing: &Rc<Cell<bool>>,
        now_ms: i64,
    ) -> i64 {
        let log = partition.log().ok().filter(|log| !log.is_poisoned());
        let since_ms = log.and_then(|log| log.unsynced_since_ms());
        let due_ms = since_ms.unwrap_or(now_ms).saturating_add(flush_ms);
        if since_ms.is_none() || due_ms > now_ms {
            return due_ms;
        }
        if !is_syncing.replace(true) {
            let (maintenance, partition, is_syncing) =
                (self.clone(), partition.clone(), is_syncing.clone());
            self.spawn(async move {
                // The topic asked for this, so it does not queue behind other maintenance.
                let _already_logged = maintenance.shard.sync(&partition).await;
                is_syncing.set(false);
            });
        }
        now_ms.saturating_add(flush_ms)
    }
}

fn wanted_flush(log: &Log, is_full_round: bool) -> Option<Flush> {
    if !log.needs_checkpoint() {
        None
    } else if is_full_round
        || log.unchecked_bytes() >= CHECKPOINT_MIN_BYTES
        || log.has_unsealed_segments()
    {
        Some(Flush::Checkpoint)
    } else {
        log.unsynced_since_ms().map(|_| Flush::Sync)
    }
}
