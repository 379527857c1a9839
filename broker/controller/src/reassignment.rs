//! Partition reassignment, which is also how a replication factor changes. The new replicas are added first, and the
//! old ones are removed only when those are in sync, so a reassignment never reduces redundancy on the way.

use ringlog_metadata::{PartitionKey, PartitionState};
use ringlog_protocol::NodeId;

use super::Controller;
use crate::ControllerError;

impl Controller {
    /// Starts a reassignment to `target`, which replaces any that is in progress.
    pub fn reassign(
        &mut self,
        key: PartitionKey,
        target: &[NodeId],
    ) -> Result<(), ControllerError> {
        let mut next = self.partition(key)?.clone();
        self.check_assignment(target)?;
        set_target_replicas(&mut next, target)?;
        next.wanted_replicas = 0;
        self.change_partition(key, next);
        Ok(())
    }

    /// Restores the replicas from before the reassignment.
    pub fn cancel_reassignment(&mut self, key: PartitionKey) -> Result<(), ControllerError> {
        let mut next = self.partition(key)?.clone();
        if !next.is_reassigning() {
            return Err(ControllerError::NotMoving);
        }
        let original = original_replicas(&next);
        set_target_replicas(&mut next, &original)?;
        self.change_partition(key, next);
        Ok(())
    }

    /// Gives a new broker a replica of each partition that was created with too few, for lack of brokers.
    pub(super) fn add_missing_replicas_on(&mut self, node: NodeId) {
        let mut topics: Vec<_> = self.image.topics().cloned().collect();
        topics.sort_unstable_by_key(|topic| topic.ordinal);
        for topic in topics {
            let internal = self.internal_topic_layout(&topic.name).map(|(_, replicas, _)| replicas);
            let is_short = |key: &PartitionKey| {
                let partition = &topic.partitions[key.index as usize];
                let wanted = internal.unwrap_or(partition.wanted_replicas) as usize;
                partition.target().len() < wanted && !partition.target().contains(&node)
            };
            self.change_all(topic.keys().filter(is_short).collect(), |partition| {
                let wider = [partition.target(), &[node]].concat();
                set_target_replicas(partition, &wider).expect("no replica is given up");
            });
        }
    }
}

/// The replicas from before the reassignment in progress.
fn original_replicas(partition: &PartitionState) -> Vec<NodeId> {
    without(&partition.replicas, &partition.adding)
}

/// Replicas that an earlier reassignment was adding, and that `target` lacks, are removed at once.
fn set_target_replicas(
    partition: &mut PartitionState,
    target: &[NodeId],
) -> Result<(), ControllerError> {
    let (original_replicas, abandoned) =
        (original_replicas(partition), without(&partition.adding, target));
    let trusted = [&partition.isr[..], &partition.eligible].concat();
    let best = if trusted.is_empty() { &partition.last_known } else { &trusted };
    if !best.is_empty() && without(best, &abandoned).is_empty() {
        return Err(ControllerError::Assignment(format!(
            "only the new replicas {best:?} are known to hold every record, so they cannot be given up"
        )));
    }
    abandoned.into_iter().for_each(|node| partition.remove_replica(node));
    partition.adding = without(target, &original_replicas);
    partition.removing = without(&original_replicas, target);
    partition.replicas = [target, &partition.removing].concat();
    Ok(())
}

/// Completes the reassignment if that leaves as many replicas in sync as there were, and enough for writes.
pub(super) fn complete_reassignment(
    partition: &mut PartitionState,
    min_isr: i32,
    is_active: impl Fn(NodeId) -> bool,
) {
    if !partition.is_reassigning()
        || !partition.adding.iter().all(|node| partition.isr.contains(node))
    {
        return;
    }
    let staying =
        partition.target().iter().filter(|&&id| partition.isr.contains(&id) && is_active(id));
    let needed = (partition.isr.len() - partition.adding.len()).max(min_isr as usize);
    if staying.count() < needed.min(partition.target().len()) {
        return;
    }
    if partition.removing.contains(&partition.leader) && partition.isr.contains(&partition.leader) {
        partition.start_leader_transfer();
    }
    if !partition.removing.contains(&partition.leader) || !partition.isr.contains(&partition.leader)
    {
        partition.removing.clone().into_iter().for_each(|node| partition.remove_replica(node));
        partition.adding.clear();
    }
}

pub(super) fn without(nodes: &[NodeId], others: &[NodeId]) -> Vec<NodeId> {
    nodes.iter().copied().filter(|node| !others.contains(node)).collect()
}
