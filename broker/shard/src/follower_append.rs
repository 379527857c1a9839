//! The way into a follower's log: a leader's records as they came, or a repair where the two logs
//! have turned out to differ.

use std::rc::Rc;
use std::time::Duration;

use ringlog_common::clock::now_ms;
use ringlog_common::log_limited;
use ringlog_protocol::{LeaderEpoch, NodeId, Offset};
use ringlog_replica::{FetchPosition, ReplicaError, Truncation};
use ringlog_runtime::{sleep, spawn};
use ringlog_storage::{Error, Workspace};

use super::{Partition, PartitionError, Shard, log_view};

/// What a repair most often waits for is a checkpoint, which takes a few of these.
const BUSY_RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// A repair reads one segment, and looks nothing up.
const FILES_PER_REPAIR: usize = 1;

/// What a leader has sent of one partition.
#[derive(Clone, Copy)]
pub struct LeaderData<'a> {
    pub records: &'a [u8],
    pub high_watermark: Offset,
    pub log_start_offset: Offset,
}

impl Shard {
    /// Stores the records, and moves both ends of what may be read after the leader's.
    pub fn copy(&self, partition: &Rc<Partition>, sent: LeaderData) -> Result<(), PartitionError> {
        let (log, replica) = (&mut *partition.log()?, &mut *partition.replica.borrow_mut());
        if !sent.records.is_empty() {
            let epoch = replica.leader_epoch();
            let appended = log.append_copies(&mut self.workspace(), sent.records, epoch, now_ms());
            if let Some(error) = appended.as_ref().err().filter(|error| error.is_disk_failure()) {
                partition.report_failed_append(error);
            }
            self.check_for_damage(partition, appended.map_err(PartitionError::from))?;
            self.metrics.count(|counts| counts.replicated_in_bytes += sent.records.len() as u64);
        }
        replica.copied(sent.high_watermark, log.end_offset());
        self.follow_up(partition, replica, log);

        let start_offset = sent.log_start_offset.min(replica.high_watermark());
        if start_offset > log.start_offset() {
            let job = log.delete_records_before(&mut self.workspace(), start_offset)?;
            let (deleted, partition) = (self.blocking(|| job.run()), partition.clone());
            spawn(async move {
                match deleted.await {
                    Ok(()) | Err(Error::Cancelled) => {}
                    Err(error) => tracing::error!("cannot delete from {partition}: {error}"),
                }
            });
        }
        Ok(())
    }

    /// Carries out `repair`, which was decided at `position`, on another thread, if the replica
    /// [allows](ringlog_replica::Replica::allows) it. The partition has no
    /// log meanwhile.
    pub async fn truncate(
        &self,
        partition: &Rc<Partition>,
        position: FetchPosition,
        repair: Truncation,
        reached_offset: Option<Offset>,
    ) -> Result<(), PartitionError> {
        while partition.log()?.is_busy() {
            sleep(BUSY_RETRY_INTERVAL).await;
        }
        if !partition.replica().awaits_answer_to(position, log_view(&*partition.log()?)) {
            return Err(ReplicaError::FencedEpoch.into());
        }
        self.check_repair(partition, repair, reached_offset)?;
        tracing::info!(
            "{partition} ends at offset {}, unlike its leader, and will {repair}",
            position.end_offset
        );
        let repaired = partition.lend_log(|mut log| {
            log.close_files(&mut self.workspace());
            self.blocking(move || {
                let workspace = &mut Workspace::new(FILES_PER_REPAIR);
                let repaired = match repair {
                    Truncation::Truncate(offset) => log.truncate(workspace, offset),
                    Truncation::Restart(offset) => log.restart_at(workspace, offset),
                };
                (log, repaired)
            })
        });
        let repaired = repaired.await?;
        let (log, replica) = (&mut *partition.log()?, &mut *partition.replica.borrow_mut());
        replica.repaired(log_view(log));
        self.follow_up(partition, replica, log);
        self.check_for_damage(partition, repaired.map_err(PartitionError::from))
    }

    /// Fails if the repair would drop committed records, of which the controller is then told.
    fn check_repair(
        &self,
        partition: &Rc<Partition>,
        repair: Truncation,
        reached_offset: Option<Offset>,
    ) -> Result<(), PartitionError> {
        let (log, replica) = (&mut *partition.log()?, &mut *partition.replica.borrow_mut());
        let reached_offset =
            reached_offset.filter(|_| log.config().cleanup_policy.compact).unwrap_or(Offset::NONE);
        if replica.allows(repair, reached_offset, log_view(log)) {
            return Ok(());
        }
        let high_watermark = replica.high_watermark();
        log_limited!(
            error,
            "{partition} has committed records up to offset {high_watermark} that its leader lacks, and does not yet {repair}"
        );
        self.follow_up(partition, replica, log);
        Err(ReplicaError::FencedEpoch.into())
    }

    /// Notes that `node`, which leads in `leader_epoch` if that is one, has nothing for the log's holes. Says whether
    /// the log has been cut for that.
    pub async fn lacked_by(
        &self,
        partition: &Rc<Partition>,
        node: NodeId,
        leader_epoch: LeaderEpoch,
    ) -> Result<bool, PartitionError> {
        let (position, repair) = {
            let (log, replica) = (&*partition.log()?, &mut *partition.replica.borrow_mut());
            (replica.position(log_view(log)), replica.lacked_by(node, leader_epoch, log_view(log)))
        };
        let Some(repair) = repair else { return Ok(false) };
        self.truncate(partition, position, repair, None).await.map(|()| true)
    }

    /// Syncs a follower's log that [has to be](ringlog_replica::Replica::must_sync) before it fetches again.
    pub async fn sync_before_joining(&self, partition: &Partition) -> Result<(), PartitionError> {
        let epoch = partition.leader_epoch();
        self.sync(partition).await?;
        if partition.leader_epoch() == epoch {
            partition.replica.borrow_mut().synced(self.steady_ms());
        }
        Ok(())
    }
}
