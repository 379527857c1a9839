//! The scrubber: it reads every log from the disk, slowly and over and over, so that damage is found while other
//! replicas are still sound, and not only when somebody reads it.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringlog_common::token_bucket::TokenBucket;
use ringlog_protocol::Offset;
use ringlog_shard::{Disk, Partition, PartitionError};
use ringlog_storage::Check;

use super::Maintenance;

/// How much is read at a time.
const STEP_BYTES: usize = 1 << 20;

/// Opening a file counts as reading this much, so that many small logs are throttled too.
const STEP_MIN_BYTES: u64 = 64 << 10;

/// After a pass, the scrubber rests this many times as long as the pass took, so that a disk mostly has peace.
const REST_FACTOR: u32 = 5;

impl Maintenance {
    pub(super) async fn scrub_logs(self: Rc<Self>, disk: Arc<Disk>) {
        let backoff = Duration::from_millis(self.shard.config().log_scrubber_backoff_ms);
        let Some(rate) = &self.shard.node().scrubber_rate else { return };
        let mut rest = backoff;
        while self.rest(rest).await {
            let began = Instant::now();
            // In a new order each time, so that a node that is often restarted passes over no log for good.
            let mut partitions = self.scan_disk(&disk, |_, _| Some(())).await;
            fastrand::shuffle(&mut partitions);
            for (partition, ()) in partitions.iter().take_while(|_| !self.is_stopping()) {
                self.report("scrub", partition, self.scrub(partition, rate).await);
            }
            rest = backoff.max(began.elapsed() * REST_FACTOR);
        }
    }

    async fn scrub(&self, partition: &Partition, rate: &TokenBucket) -> Result<(), PartitionError> {
        let side_files = partition.log()?.begin_side_file_check();
        if !self.shard.disk_of(partition.key).background(side_files).await? {
            partition.log()?.rewrite_side_files();
        }
        let (mut offset, mut indexed) = (Offset(0), None);
        let end_offset = partition.log()?.flushed_offset();
        while offset < end_offset && !self.is_stopping() {
            let check = {
                let log = partition.log()?;
                offset = offset.clamp(log.start_offset(), log.end_offset());
                let segment = Some(log.segment_of(offset));
                match std::mem::replace(&mut indexed, segment) == segment {
                    true => log.begin_scrub(&mut self.shard.workspace(), offset, STEP_BYTES)?,
                    false => Some(log.begin_index_check(offset)?),
                }
            };
            let Some(check) = check else { break };
            offset = check.end_offset().map_or(offset, |end| end.max(offset + 1));
            self.run_throttled(partition, check, rate).await?;
        }
        Ok(())
    }

    async fn run_throttled(
        &self,
        partition: &Partition,
        check: Check,
        rate: &TokenBucket,
    ) -> Result<(), PartitionError> {
        let (bytes, disk) =
            (check.size_bytes().max(STEP_MIN_BYTES), self.shard.disk_of(partition.key));
        let (outcome, check) = disk.background(move || (check.run(), check)).await?;
        partition.log()?.finish_check(&check, outcome)?;
        drop(check);
        self.rest(rate.charge(bytes as usize, Instant::now())).await;
        Ok(())
    }
}
