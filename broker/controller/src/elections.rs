//! Leader election. The leader is an in-sync replica, or else an eligible leader replica (KIP-966), or else the one
//! that [`recovery`](super::recovery) picks. Ties follow the order of the replicas. A healthy leader is replaced by a
//! leadership transfer, so that its successor first copies the records that only the leader has.

use ringlog_metadata::{NO_LEADER, PartitionKey, PartitionState};
use ringlog_protocol::NodeId;

use super::Controller;
use crate::ControllerError;

/// Each election makes clients refresh their metadata. The remaining ones follow at the next tick.
const MAX_PREFERRED_ELECTIONS_PER_TICK: usize = 1000;

/// An election that an operator asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ElectionType {
    /// Elects the first replica, if it is in sync.
    Preferred,
    /// Elects the best live replica of a partition without a leader, even if committed records are lost.
    Unclean,
}

impl Controller {
    pub fn elect_leader(
        &mut self,
        key: PartitionKey,
        election: ElectionType,
    ) -> Result<(), ControllerError> {
        let mut next = self.partition(key)?.clone();
        match election {
            ElectionType::Preferred if next.leader == next.replicas[0] => {
                Err(ControllerError::AlreadyLed)
            }
            ElectionType::Preferred if !self.can_prefer(&next) => {
                Err(ControllerError::PreferredUnavailable(next.replicas[0]))
            }
            ElectionType::Preferred => {
                next.start_leader_transfer();
                self.change_partition(key, next);
                Ok(())
            }
            ElectionType::Unclean if next.leader != NO_LEADER => Err(ControllerError::AlreadyLed),
            ElectionType::Unclean => {
                let best = self.longest_log(key, &next).ok_or(ControllerError::NoLiveReplica)?;
                self.elect_uncleanly(key, &mut next, best);
                self.change_partition(key, next);
                Ok(())
            }
        }
    }

    /// Elects a leader for `next`, which has none, if that is possible.
    pub(super) fn elect(&self, key: PartitionKey, next: &mut PartitionState, may_be_unclean: bool) {
        // The last in-sync replica leads even while it shuts down.
        if let Some(leader) = self.first_active_in(next, &next.isr).or(next.isr.first().copied()) {
            next.leader = leader;
        } else if let Some(leader) = self.first_active_in(next, &next.eligible) {
            (next.leader, next.isr) = (leader, vec![leader]);
        } else if self.image.partition(key).is_some_and(|it| it.leader_epoch == next.leader_epoch) {
            // If the epochs differ, a replica has just reported damage, and has yet to report its log.
            self.recover(key, next, may_be_unclean);
        }
    }

    pub(super) fn first_active_in(
        &self,
        partition: &PartitionState,
        nodes: &[NodeId],
    ) -> Option<NodeId> {
        partition
            .replicas
            .iter()
            .copied()
            .find(|&id| nodes.contains(&id) && self.image.is_active(id))
    }

    pub(super) fn elect_where_leaderless(&mut self) {
        self.change_all(self.image.leaderless().collect(), |_| {});
    }

    /// Starts transfers to preferred leaders. Returns false if more remain for the next tick.
    pub(super) fn restore_preferred_leaders(&mut self) -> bool {
        let is_ready = |&key: &PartitionKey| {
            self.image.partition(key).is_some_and(|it| {
                !it.is_reassigning() && it.successor == NO_LEADER && self.can_prefer(it)
            })
        };
        let ready = self.image.imbalanced().filter(is_ready);
        let keys: Vec<_> = ready.take(MAX_PREFERRED_ELECTIONS_PER_TICK).collect();
        let is_done = keys.len() < MAX_PREFERRED_ELECTIONS_PER_TICK;
        self.change_all(keys, PartitionState::start_leader_transfer);
        is_done
    }

    fn can_prefer(&self, partition: &PartitionState) -> bool {
        let preferred = partition.replicas[0];
        partition.isr.contains(&preferred) && self.image.is_active(preferred)
    }
}
