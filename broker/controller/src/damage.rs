//! Handles replicas that lack records. A replica that reports damage to its own log is no longer eligible to lead. A
//! follower that reports that its leader lacks committed records causes an election in which the logs are compared.
//! Records that no replica has are recorded as lost until an operator acknowledges the loss.

use ringlog_common::safeguard::Safeguard;
use ringlog_metadata::{
    IsrProposal, NO_LEADER, OffsetRange, PartitionKey, PartitionState, RANGES_MAX,
};
use ringlog_protocol::NodeId;

use super::Controller;
use super::log_summary::LogSummary;
use crate::ControllerError;

impl Controller {
    /// `node` may lack records that it had reported having, and has stopped fetching and leading.
    pub(super) fn handle_damaged_replica(
        &mut self,
        node: NodeId,
        key: PartitionKey,
        mut next: PartitionState,
    ) {
        next.move_to_last_known(node);
        // A new epoch makes the leader forget that replica's progress, even if the leader stays the same.
        next.leader_epoch += i32::from(Safeguard::FenceDamagedReplica.is_enabled());
        self.change_partition(key, next);
    }

    /// `node` has committed records that the leader lacks.
    pub(super) fn handle_disputed_offsets(
        &mut self,
        node: NodeId,
        report: &IsrProposal,
        mut next: PartitionState,
    ) {
        let Some(log) = LogSummary::of(report).filter(|_| next.leader != NO_LEADER) else { return };
        if next.reelected_epoch == next.leader_epoch {
            // The logs have just been compared, and the leader's history has won.
            next.unclean_epoch = next.leader_epoch;
        }
        if log.committed().epoch < next.unclean_epoch {
            next.add_losses(report.disputed.iter().take(RANGES_MAX).map(OffsetRange::offsets));
        } else {
            // The leader's followers may have truncated their logs to match it.
            [next.isr.clone(), next.eligible.clone()]
                .concat()
                .into_iter()
                .for_each(|id| next.move_to_last_known(id));
            next.last_known.extend((!next.last_known.contains(&node)).then_some(node));
            // One epoch without a leader comes first.
            next.reelected_epoch = next.leader_epoch + 2;
        }
        self.change_partition(report.key(), next);
    }

    /// Removes the partition's losses that are exactly equal to one of `seen`.
    pub fn acknowledge_losses(
        &mut self,
        key: PartitionKey,
        seen: &[OffsetRange],
    ) -> Result<(), ControllerError> {
        let mut next = self.partition(key)?.clone();
        next.losses.retain(|loss| !seen.iter().take(RANGES_MAX).any(|seen| seen == loss));
        self.change_partition(key, next);
        Ok(())
    }
}
