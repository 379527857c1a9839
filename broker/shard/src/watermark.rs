//! What follows from a step of a replica's state machine: the high watermark reaches the log and its
//! readers, and the writes that waited for it are answered. What follows from time alone, timeouts
//! and lagging followers, is left to one task, which visits only the partitions that are not at rest.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use ringlog_metadata::{IsrProposal, NO_LEADER};
use ringlog_protocol::Offset;
use ringlog_replica::{Millis, Replica, ReplicaError, proposal_without_log};
use ringlog_runtime::sleep;
use ringlog_runtime::sync::Notify;
use ringlog_storage::Log;

use super::delayed_fetch::Watchers;
use super::purgatory::ProducePurgatory;
use super::{Partition, PartitionError, PartitionKey, Shard, log_view};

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

impl Shard {
    /// Must come after every step of `replica`.
    #[inline]
    pub(super) fn follow_up(&self, partition: &Rc<Partition>, replica: &Replica, log: &mut Log) {
        self.publish_watermark(partition, replica, log);
        let purgatory = &mut *partition.purgatory.borrow_mut();
        if !purgatory.is_visited && !is_at_rest(purgatory, replica, log) {
            purgatory.is_visited = true;
            self.active.partitions.borrow_mut().push(partition.clone());
            self.active.added.notify();
        }
    }

    #[inline]
    fn publish_watermark(&self, partition: &Partition, replica: &Replica, log: &mut Log) {
        let offsets = log.high_watermark()..replica.high_watermark();
        let stable_before = log.last_stable_offset(offsets.start);
        log.set_high_watermark(offsets.end);
        if !offsets.is_empty() {
            let stable = stable_before..log.last_stable_offset(offsets.end);
            self.wake_fetches(&mut partition.watchers.borrow_mut(), log, offsets);
            self.wake_fetches(&mut partition.stable_watchers.borrow_mut(), log, stable);
            partition.followers.borrow_mut().note(partition.key);
        }
        partition.purgatory.borrow_mut().release(replica);
    }

    /// Tells waiting fetches that they may now read `offsets`.
    #[inline]
    fn wake_fetches(&self, watchers: &mut Watchers, log: &Log, offsets: Range<Offset>) {
        if watchers.is_empty() || offsets.is_empty() {
            return;
        }
        let unread = |offset| log.bytes_from(&mut self.workspace(), offset);
        match (unread(offsets.start), unread(offsets.end)) {
            (Ok(before), Ok(after)) => watchers.grown_by(before.saturating_sub(after)),
            _ => watchers.wake_all(),
        }
    }

    /// Asks the replica whether it has something to tell the controller.
    pub(super) fn collect_proposal(&self, replica: &mut Replica, log: &Log, now: Millis) {
        let proposal = replica.propose(&self.image(), log_view(log), now);
        self.active.proposals.borrow_mut().extend(proposal);
    }

    /// Asks that the leader stop waiting for a follower whose log cannot be written.
    pub fn request_isr_removal(&self, key: PartitionKey) {
        let (image, node_id) = (self.image(), self.config().node_id);
        let followed = image.partition(key).filter(|it| ![NO_LEADER, node_id].contains(&it.leader));
        let proposal = followed.and_then(|state| proposal_without_log(key, node_id, state));
        self.active.proposals.borrow_mut().extend(proposal);
        self.active.added.notify();
    }

    pub(super) async fn visit_active_partitions(self: Rc<Self>) {
        let ActivePartitions { partitions, added, proposals } = &self.active;
        loop {
            added.until(|| !partitions.borrow().is_empty() || !proposals.borrow().is_empty()).await;
            sleep(VISIT_INTERVAL).await;
            let now = self.steady_ms();
            partitions.borrow_mut().retain(|partition| self.visit(partition, now));
            if !proposals.borrow().is_empty() && !self.is_stopping() {
                self.controller().alter_partitions(proposals.take());
            }
        }
    }

    /// Says whether the partition needs another visit.
    fn visit(&self, partition: &Partition, now: Millis) -> bool {
        let needs_more = partition.log().is_ok_and(|mut log| {
            let replica = &mut *partition.replica.borrow_mut();
            self.collect_proposal(replica, &log, now);
            self.publish_watermark(partition, replica, &mut log);
            let purgatory = &mut *partition.purgatory.borrow_mut();
            purgatory.expire(now);
            !is_at_rest(purgatory, replica, &log)
        });
        if !needs_more {
            partition.purgatory.borrow_mut().end_visits();
        }
        needs_more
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

#[inline]
fn is_at_rest(purgatory: &ProducePurgatory, replica: &Replica, log: &Log) -> bool {
    purgatory.is_empty() && replica.is_idle(log.end_offset())
}
