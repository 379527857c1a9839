//! What follows from time alone, timeouts and lagging followers, is left to one task, which visits only the partitions
//! that have asked for it.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ringlog_metadata::IsrProposal;
use ringlog_protocol::Offset;
use ringlog_replica::ReplicaError;
use ringlog_runtime::sleep;
use ringlog_runtime::sync::Notify;

use super::{Partition, PartitionError, PartitionKey, Shard};

/// How late a timeout or a proposal may be.
const VISIT_INTERVAL: Duration = Duration::from_millis(50);

/// For waits that are too rare to be worth waking.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A shard's partitions in which the passing of time may change something.
#[derive(Default)]
pub(super) struct ActivePartitions {
    partitions: RefCell<Vec<Rc<Partition>>>,
    added: Notify,
    /// They leave together, after the next round of visits.
    proposals: RefCell<Vec<IsrProposal>>,
}

impl ActivePartitions {
    pub(super) fn add(&self, partition: Rc<Partition>) {
        self.partitions.borrow_mut().push(partition);
        self.added.notify();
    }

    pub(super) fn propose(&self, proposal: IsrProposal) {
        self.proposals.borrow_mut().push(proposal);
        self.added.notify();
    }
}

impl Shard {
    pub(super) async fn visit_active_partitions(self: Rc<Self>) {
        let ActivePartitions { partitions, added, proposals } = &self.active;
        loop {
            added.until(|| !partitions.borrow().is_empty() || !proposals.borrow().is_empty()).await;
            sleep(VISIT_INTERVAL).await;
            let (image, now) = (self.image(), self.steady_ms());
            for partition in partitions.take() {
                self.step(&partition, |machine, effects| machine.visit(&image, now, effects));
            }
            if !proposals.borrow().is_empty() && !self.is_stopping() {
                self.controller().alter_partitions(proposals.take());
            }
        }
    }

    /// Waits until all that a leader's log holds now is on the in-sync replicas. It is for rare
    /// occasions, and for as long as that takes.
    pub async fn await_replication(&self, partition: &Partition) -> Result<(), PartitionError> {
        let end_offset = partition.log()?.end_offset();
        loop {
            let result = partition.replica().replication_result(end_offset);
            match result {
                None | Some(Err(ReplicaError::TooFewInSync { .. })) => sleep(POLL_INTERVAL).await,
                Some(result) => return Ok(result?),
            }
        }
    }

    /// Waits until no in-sync replica of a partition that this shard leads starts before `offset`.
    pub async fn await_low_watermark(
        &self,
        key: PartitionKey,
        offset: Offset,
        deadline: Instant,
    ) -> Result<(), PartitionError> {
        while self.partition(key)?.replica().low_watermark(offset)? < offset {
            if Instant::now() >= deadline {
                return Err(PartitionError::TimedOut);
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }
}
