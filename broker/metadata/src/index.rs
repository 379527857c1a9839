//! Indexes of the partitions that the controller must find without a full scan. They are part of the image, so that a
//! new controller has nothing to build, and they are ordered, so that its decisions are deterministic.

use imbl::{OrdMap, OrdSet};
use ringlog_protocol::NodeId;

use super::{NO_LEADER, PartitionKey, PartitionState};

#[derive(Debug, Clone, Default)]
pub(super) struct Index {
    pub(super) by_node: OrdMap<NodeId, OrdSet<PartitionKey>>,
    pub(super) leaderless: OrdSet<PartitionKey>,
    pub(super) imbalanced: OrdSet<PartitionKey>,
    pub(super) reassigning: OrdSet<PartitionKey>,
    pub(super) with_losses: OrdSet<PartitionKey>,
}

impl Index {
    /// `None` stands for a partition that does not exist.
    pub(super) fn update(
        &mut self,
        key: PartitionKey,
        before: Option<&PartitionState>,
        after: Option<&PartitionState>,
    ) {
        let track = |set: &mut OrdSet<_>, belongs: &dyn Fn(&PartitionState) -> bool| {
            match (before.is_some_and(belongs), after.is_some_and(belongs)) {
                (false, true) => set.insert(key),
                (true, false) => set.remove(&key),
                _ => None,
            };
        };
        track(&mut self.leaderless, &|partition| partition.leader == NO_LEADER);
        track(&mut self.imbalanced, &PartitionState::is_imbalanced);
        track(&mut self.reassigning, &PartitionState::is_reassigning);
        track(&mut self.with_losses, &|partition| !partition.losses.is_empty());

        let [old, new] = [before, after].map(|state| state.map_or(&[][..], |it| &it.replicas));
        if old != new {
            for &node in old.iter().chain(new) {
                track(self.by_node.entry(node).or_default(), &|it| it.replicas.contains(&node));
            }
        }
    }
}
