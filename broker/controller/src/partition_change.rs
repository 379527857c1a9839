//! Every change to a partition goes through here, as through Kafka's PartitionChangeBuilder. A caller edits a copy of
//! the state. [`Controller::change_partition`] then completes any reassignment that is ready, elects a leader if one is
//! needed, and raises the epochs.

use ringlog_metadata::records::{PartitionRecord, Record};
use ringlog_metadata::{DefaultMinIsr, NO_LEADER, PartitionKey, PartitionState};
use ringlog_protocol::NodeId;

use super::Controller;
use crate::disks::remove_full_replicas_from_isr;
use crate::reassignment::complete_reassignment;

impl Controller {
    /// Makes `next`, with all its consequences, the state of an existing partition.
    pub(super) fn change_partition(&mut self, key: PartitionKey, mut next: PartitionState) {
        let topic = self.image.topic_by_id(key.topic_id).expect("it was looked up before");
        let (before, min_isr) = (&topic.partitions[key.index as usize], self.image.min_isr(topic));
        remove_full_replicas_from_isr(&mut next, &self.image);
        complete_reassignment(&mut next, min_isr, |node| self.image.is_active(node));
        next.set_min_isr(min_isr);
        if !next.isr.contains(&next.leader) {
            next.leader = NO_LEADER;
            self.elect(key, &mut next, topic.config.unclean_leader_election);
        }
        if next.successor != NO_LEADER {
            let best = self.first_active_in(&next, &next.isr).filter(|&best| best != next.leader);
            next.successor = best.filter(|_| next.leader == before.leader).unwrap_or(NO_LEADER);
        }
        next.clear_eligible_if_writable();
        if next == *before {
            return;
        }
        // Removing a replica bumps the epoch, so that the leader forgets its progress in case it is added again.
        let has_shrunk = before.replicas.iter().any(|node| !next.replicas.contains(node));
        let is_new_epoch = next.leader != before.leader || has_shrunk;
        next.leader_epoch = next.leader_epoch.max(before.leader_epoch + i32::from(is_new_epoch));
        next.partition_epoch = before.partition_epoch + 1;
        let PartitionKey { topic_id, index } = key;
        self.emit(Record::Partition(PartitionRecord { topic_id, index, state: next }));
    }

    pub(super) fn change_all(
        &mut self,
        keys: Vec<PartitionKey>,
        change: impl Fn(&mut PartitionState),
    ) {
        for key in keys {
            let mut next = self.image.partition(key).expect("the keys are the image's").clone();
            change(&mut next);
            self.change_partition(key, next);
        }
    }

    pub(super) fn change_all_on(
        &mut self,
        node: NodeId,
        change: impl Fn(&mut PartitionState, NodeId),
    ) {
        let keys = self.image.partitions_on(node).collect();
        self.change_all(keys, |partition| change(partition, node));
    }

    /// Passes a change of the cluster's `min.insync.replicas` on to the partitions.
    pub(super) fn follow_default_min_isr(&mut self, before: DefaultMinIsr) {
        if self.image.default_min_isr() != before {
            let mut keys: Vec<_> = self.image.topics().flat_map(|topic| topic.keys()).collect();
            keys.sort_unstable();
            self.change_all(keys, |_| {});
        }
    }
}
