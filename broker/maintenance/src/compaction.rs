//! Compacting a shard's logs on one disk, one at a time and the dirtiest first. The memory for keys and the rate are the
//! node's, so a large pass has all the memory, and small ones run side by side.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringlog_common::clock::now_ms;
use ringlog_shard::{Disk, Partition, PartitionError, PartitionKey};

use super::Maintenance;
use super::flush::Flush;
use super::throttler::throttler;

/// However small `log.cleaner.backoff.ms` is, an idle cleaner does not spin.
const BACKOFF_MIN_MS: u64 = 10;

/// A log whose compaction failed sits out this many backoffs. Trying again means reading it up to
/// its damage, or filling the disk once more.
const BACKOFFS_AFTER_FAILURE: u32 = 20;

impl Maintenance {
    pub(super) async fn compact_logs(self: Rc<Self>, disk: Arc<Disk>) {
        let backoff =
            Duration::from_millis(self.shard.config().log_cleaner_backoff_ms.max(BACKOFF_MIN_MS));
        let mut failed = HashMap::<PartitionKey, Instant>::default();
        while self.rest(backoff).await {
            failed.retain(|_, at| at.elapsed() < backoff.saturating_mul(BACKOFFS_AFTER_FAILURE));
            self.seal_segments(&disk).await;
            while !self.is_stopping() && self.compact_each_that_is_due(&disk, &mut failed).await {}
        }
    }

    /// Makes eligible what has been closed, or has become old enough to be, since the last look.
    async fn seal_segments(&self, disk: &Disk) {
        let unsealed = self.scan_disk(disk, |_, log| {
            let wants_work = log.has_unsealed_segments() || log.is_due_to_roll(now_ms());
            (log.config().cleanup_policy.compact && wants_work).then_some(())
        });
        for (partition, ()) in unsealed.await.iter().take_while(|_| !self.is_stopping()) {
            let sealed = async {
                partition.log()?.roll_if_old(now_ms())?;
                self.flush(partition, Flush::Checkpoint).await
            };
            self.report("flush", partition, sealed.await);
        }
    }

    /// Says whether it is worth looking again at once, as when keys did not all fit into memory.
    async fn compact_each_that_is_due(
        &self,
        disk: &Disk,
        failed: &mut HashMap<PartitionKey, Instant>,
    ) -> bool {
        let mut due = self.scan_disk(disk, |_, log| log.compaction_urgency(now_ms())).await;
        due.retain(|(partition, _)| !failed.contains_key(&partition.key));
        due.sort_by(|(_, first), (_, second)| second.total_cmp(first));
        for (partition, _) in due.iter().take_while(|_| !self.is_stopping()) {
            let compacted = self.compact(partition).await;
            failed.extend(compacted.is_err().then(|| (partition.key, Instant::now())));
            self.report("compact", partition, compacted);
            if partition.log().is_ok_and(|log| log.is_due_for_retention(now_ms())) {
                // Retention passes over a log while it is being compacted.
                self.retain(partition).await;
            }
        }
        !due.is_empty()
    }

    async fn compact(&self, partition: &Partition) -> Result<(), PartitionError> {
        let wanted_bytes = partition.log()?.compaction_memory_bytes(now_ms());
        let (memory_bytes, _memory) = self.shard.node().cleaner.reserve(wanted_bytes).await;
        let mut next = partition.log()?.begin_compaction(memory_bytes, now_ms());
        while let Some(job) = next {
            let (node, stopping) = (self.shard.node().clone(), self.stopping.clone());
            let step = move || job.run(&mut throttler(node.cleaner.rate.as_ref(), stopping));
            let outcome = self.shard.disk_of(partition.key).clean(step).await;
            // The log would wait for the outcome for ever.
            let outcome = outcome.map_err(|hung| self.shard.abandon_log(partition, hung))?;
            let finished = partition.log()?.finish_compaction(&mut self.shard.workspace(), outcome);
            self.shard.announce_new_files(partition);
            next = finished?;
        }
        Ok(())
    }
}
