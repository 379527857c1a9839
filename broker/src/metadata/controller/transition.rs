//! The one way in which a partition changes. A caller edits a copy of its state, and [`Controller::settle`] draws the
//! consequences: it ends a move that is complete, finds a leader if one is needed, and raises the epochs.
//!
//! A replica's claim to lead has four ranks. In sync, or *eligible*, it holds every committed record. *Last known*, it
//! did so until it restarted uncleanly. Any other has no claim.

use super::Controller;
use crate::metadata::image::DefaultMinIsr;
use crate::metadata::records::{PartitionRecord, Record};
use crate::metadata::{NO_LEADER, Partition, PartitionKey};
use crate::trap::{Trap, guard};

impl Partition {
    /// `node` stops following, and keeps what it has.
    pub(super) fn sideline(&mut self, node: i32) {
        if take(&mut self.isr, node) {
            self.eligible.push(node);
        }
    }

    /// `node` may have lost the tail of its log.
    pub(super) fn distrust(&mut self, node: i32) {
        if take(&mut self.isr, node) | take(&mut self.eligible, node) {
            self.last_known.push(node);
        }
    }

    /// The leader is to give way to the best replica, once that has caught up.
    pub(super) fn hand_over(&mut self) {
        match guard(Trap::CatchUpBeforeHandover) {
            // `settle` chooses who.
            true => self.successor = self.leader,
            false => self.leader = NO_LEADER,
        }
    }

    /// `node` has nothing of the log.
    pub(super) fn forget(&mut self, node: i32) {
        for rank in [&mut self.isr, &mut self.eligible, &mut self.last_known] {
            take(rank, node);
        }
    }

    pub(super) fn remove_replica(&mut self, node: i32) {
        self.forget(node);
        for list in [&mut self.replicas, &mut self.adding, &mut self.removing] {
            take(list, node);
        }
    }

    /// Replicas that are still being filled do not count, or adding one would stop writes until it had caught up.
    pub(super) fn set_min_isr(&mut self, wanted: i32) {
        self.min_isr = wanted.min((self.replicas.len() - self.adding.len()) as i32);
    }

    /// Once the high watermark can move again, those outside the in-sync set fall behind it.
    fn drop_lapsed_claims(&mut self) {
        let is_writable = self.isr.len() >= self.min_isr as usize;
        for rank in [&mut self.eligible, &mut self.last_known] {
            rank.retain(|node| !is_writable && !self.isr.contains(node));
        }
    }
}

fn take(nodes: &mut Vec<i32>, node: i32) -> bool {
    nodes.iter().position(|&other| other == node).map(|place| nodes.remove(place)).is_some()
}

impl Controller {
    /// Makes `next`, with all that follows from it, the state of a partition that exists.
    pub(super) fn settle(&mut self, key: PartitionKey, mut next: Partition) {
        let topic = self.image.topic_by_id(key.topic_id).expect("it was looked up before");
        let (before, min_isr) = (&topic.partitions[key.index as usize], self.image.min_isr(topic));
        next.relieve_full_replicas(&self.image);
        next.finish_move(min_isr, |node| self.image.is_active(node));
        next.set_min_isr(min_isr);
        if !next.isr.contains(&next.leader) {
            next.leader = NO_LEADER;
            self.elect(key, &mut next, topic.config.unclean_leader_election);
        }
        if next.successor != NO_LEADER {
            let best = self.first_active_in(&next, &next.isr).filter(|&best| best != next.leader);
            next.successor = best.filter(|_| next.leader == before.leader).unwrap_or(NO_LEADER);
        }
        next.drop_lapsed_claims();
        if next == *before {
            return;
        }
        // What a leader knows of a removed replica must not outlive it, in case the node is given the partition again.
        let has_shrunk = before.replicas.iter().any(|node| !next.replicas.contains(node));
        let is_new_epoch = next.leader != before.leader || has_shrunk;
        next.leader_epoch = next.leader_epoch.max(before.leader_epoch + i32::from(is_new_epoch));
        next.partition_epoch = before.partition_epoch + 1;
        let PartitionKey { topic_id, index } = key;
        self.emit(Record::Partition(PartitionRecord { topic_id, index, state: next }));
    }

    pub(super) fn change_all(&mut self, keys: Vec<PartitionKey>, change: impl Fn(&mut Partition)) {
        for key in keys {
            let mut next = self.image.partition(key).expect("the keys are the image's").clone();
            change(&mut next);
            self.settle(key, next);
        }
    }

    pub(super) fn change_all_on(&mut self, node: i32, change: impl Fn(&mut Partition, i32)) {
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
