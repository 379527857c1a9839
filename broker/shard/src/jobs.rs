//! Work on a partition's log that waits for the disk, and so runs on another thread.

use std::sync::Arc;
use std::time::Duration;

use ringlog_partition::{PartitionError, PlannedTruncation};
use ringlog_runtime::sleep;
use ringlog_storage::Error;

use super::{Partition, Shard};

/// What a truncation most often waits for is a checkpoint, which takes a few of these.
const BUSY_RETRY_INTERVAL: Duration = Duration::from_millis(10);

impl Shard {
    /// Starts flushing all that the partition has written.
    pub fn sync<'a>(
        &self,
        partition: &'a Partition,
    ) -> impl Future<Output = Result<(), PartitionError>> + use<'a> {
        let job = partition.log().map(|mut log| log.begin_sync());
        let running = job.map(|job| job.map(|job| self.disk_of(partition.key).sync(|| job.run())));
        let (shard, anchor) = (self.shared(), self.anchor([partition.key]));
        async move {
            let _anchor = anchor;
            let Some(running) = running? else { return Ok(()) };
            let outcome = running.await.map_err(|hung| shard.abandon_log(partition, hung))?;
            partition.machine.borrow_mut().finish_sync(outcome)
        }
    }

    /// Takes a log out of service until its disk no longer hangs. It is poisoned, since a sync that nobody waits for any
    /// more may yet fail.
    pub fn abandon_log(&self, partition: &Partition, hung: Error) -> PartitionError {
        let cause = Arc::new(hung);
        partition.log().iter().for_each(|log| log.poison());
        self.reopen(partition, cause.clone());
        PartitionError::Storage(cause)
    }

    /// Truncates a follower's log, if its state machine allows that. The partition has no log meanwhile.
    pub async fn truncate(
        &self,
        partition: &Partition,
        plan: PlannedTruncation,
    ) -> Result<(), PartitionError> {
        let job = loop {
            let begun = self.step(partition, |machine, effects| {
                machine.begin_truncation(&mut self.workspace(), plan, effects)
            });
            match begun? {
                Some(job) => break job,
                None => sleep(BUSY_RETRY_INTERVAL).await,
            }
        };
        let outcome = self.disk_of(partition.key).change(|| job.run()).await;
        let result = self.step(partition, |it, effects| match outcome {
            Ok(outcome) => it.finish_truncation(outcome, effects),
            Err(hung) => Err(it.abandon_truncation(hung, effects)),
        });
        partition.truncated.notify();
        result
    }
}
