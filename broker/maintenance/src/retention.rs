//! Letting go of what is old: segments by age, by size or on request, and idle producers.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringlog_common::clock::now_ms;
use ringlog_datadir::DiskState;
use ringlog_protocol::Offset;
use ringlog_shard::{Disk, Partition, PartitionError, PartitionKey, Shard};
use ringlog_storage::Error;

use super::{Maintenance, when_free};

/// On a full disk, a retention that has been shortened does not wait for its next round.
const FULL_DISK_INTERVAL: Duration = Duration::from_secs(1);

impl Maintenance {
    pub(super) async fn enforce_retention(self: Rc<Self>, disk: Arc<Disk>) {
        let (config, mut last_round) = (self.shard.config(), Instant::now());
        let mut wait = Duration::from_millis(config.log_initial_task_delay_ms);
        while self.rest(wait.min(FULL_DISK_INTERVAL)).await {
            if last_round.elapsed() < wait && self.shard.dirs().state() == DiskState::Healthy {
                continue;
            }
            (last_round, wait) =
                (Instant::now(), Duration::from_millis(config.log_retention_check_interval_ms));
            let due = self
                .scan_disk(&disk, |_, log| {
                    (log.is_due_to_roll(now_ms()) || log.is_due_for_retention(now_ms()))
                        .then_some(())
                })
                .await;
            for (partition, ()) in due.iter().take_while(|_| !self.is_stopping()) {
                self.retain(partition).await;
            }
        }
    }

    pub(super) async fn retain(&self, partition: &Partition) {
        let retained = async {
            // Without a free inode the roll fails, and deleting is all the more urgent.
            let rolled = partition.log()?.roll_if_old(now_ms());
            let job = partition.log()?.enforce_retention(&mut self.shard.workspace(), now_ms())?;
            if let Some(job) = job {
                self.shard.announce_start(partition);
                self.shard.disk_of(partition.key).background(|| job.run()).await??;
            }
            Ok(rolled?)
        };
        self.report("apply retention to", partition, retained.await);
    }

    pub(super) async fn expire_producers(self: Rc<Self>) {
        let interval_ms = self.shard.config().producer_id_expiration_check_interval_ms;
        while self.rest(Duration::from_millis(interval_ms)).await {
            self.scan(|_, log| {
                log.expire_producers(now_ms());
                None::<()>
            })
            .await;
        }
    }
}

/// Durably moves the start of one of `shard`'s partitions up to `offset`, or if there is none to its
/// high watermark, and returns the start.
pub async fn delete_records(
    shard: &Shard,
    key: PartitionKey,
    offset: Option<Offset>,
) -> Result<Offset, PartitionError> {
    let partition = shard.led_partition(key)?;
    let offset = offset.unwrap_or(partition.log()?.high_watermark());
    let job = when_free(|| {
        shard.led_partition(key)?;
        let mut log = partition.log()?;
        let (start, end) = (log.start_offset(), log.high_watermark());
        if offset > end {
            Err(Error::OutOfRange { offset, start, end }.into())
        } else if log.kept_offset().is_some_and(|kept| offset > kept) {
            // A merged partition's bookmark gets there within seconds.
            Err(Error::Busy.into())
        } else {
            Ok(log.delete_records_before(&mut shard.workspace(), offset)?)
        }
    });
    let job = job.await?;
    shard.announce_start(&partition);
    let start_offset = partition.log()?.start_offset();
    shard.disk_of(key).change(|| job.run()).await??;
    Ok(start_offset)
}
