//! Moving a partition to other replicas, which is also how its replication factor changes. The new replicas are added
//! first, and the old ones go only once those are in sync, so a move never leaves fewer copies than there were.

use super::Controller;
use crate::metadata::{Partition, PartitionKey, Refusal};

impl Controller {
    /// Starts a move to `target`, in place of any that is in progress.
    pub fn reassign(&mut self, key: PartitionKey, target: &[i32]) -> Result<(), Refusal> {
        let mut next = self.partition(key)?.clone();
        self.check_assignment(target)?;
        next.aim_at(target)?;
        next.wanted_replicas = 0;
        self.settle(key, next);
        Ok(())
    }

    /// Goes back to the replicas from before the move.
    pub fn cancel_reassignment(&mut self, key: PartitionKey) -> Result<(), Refusal> {
        let mut next = self.partition(key)?.clone();
        if !next.is_moving() {
            return Err(Refusal::NotMoving);
        }
        next.aim_at(&next.origin())?;
        self.settle(key, next);
        Ok(())
    }

    /// Gives a broker that is new to the cluster a replica of whatever partition has fewer than it should, because
    /// there were too few brokers when it was created.
    pub(super) fn widen_topics_onto(&mut self, node: i32) {
        let mut topics: Vec<_> = self.image.topics().cloned().collect();
        topics.sort_unstable_by_key(|topic| topic.ordinal);
        for topic in topics {
            let internal = self.internal_shape(&topic.name).map(|(_, replicas, _)| replicas);
            let is_short = |key: &PartitionKey| {
                let partition = &topic.partitions[key.index as usize];
                let wanted = internal.unwrap_or(partition.wanted_replicas) as usize;
                partition.target().len() < wanted && !partition.target().contains(&node)
            };
            self.change_all(topic.keys().filter(is_short).collect(), |partition| {
                let wider = [partition.target(), &[node]].concat();
                partition.aim_at(&wider).expect("no replica is given up");
            });
        }
    }
}

impl Partition {
    /// The replicas from before the move in progress.
    fn origin(&self) -> Vec<i32> {
        without(&self.replicas, &self.adding)
    }

    /// Replicas that an earlier move was adding, and that are no longer wanted, go at once.
    fn aim_at(&mut self, target: &[i32]) -> Result<(), Refusal> {
        let (origin, abandoned) = (self.origin(), without(&self.adding, target));
        let trusted = [&self.isr[..], &self.eligible].concat();
        let best = if trusted.is_empty() { &self.last_known } else { &trusted };
        if !best.is_empty() && without(best, &abandoned).is_empty() {
            return Err(Refusal::Assignment(format!(
                "only the new replicas {best:?} are known to hold every record, so they cannot be given up"
            )));
        }
        abandoned.into_iter().for_each(|node| self.remove_replica(node));
        self.adding = without(target, &origin);
        self.removing = without(&origin, target);
        self.replicas = [target, &self.removing].concat();
        Ok(())
    }

    /// Ends the move if that leaves as many replicas in sync as there were, and enough to write to.
    pub(super) fn finish_move(&mut self, min_isr: i32, is_active: impl Fn(i32) -> bool) {
        if !self.is_moving() || !self.adding.iter().all(|node| self.isr.contains(node)) {
            return;
        }
        let staying = self.target().iter().filter(|&&id| self.isr.contains(&id) && is_active(id));
        let needed = (self.isr.len() - self.adding.len()).max(min_isr as usize);
        if staying.count() < needed.min(self.target().len()) {
            return;
        }
        if self.removing.contains(&self.leader) && self.isr.contains(&self.leader) {
            self.hand_over();
        }
        if !self.removing.contains(&self.leader) || !self.isr.contains(&self.leader) {
            self.removing.clone().into_iter().for_each(|node| self.remove_replica(node));
            self.adding.clear();
        }
    }
}

fn without(nodes: &[i32], others: &[i32]) -> Vec<i32> {
    nodes.iter().copied().filter(|node| !others.contains(node)).collect()
}
