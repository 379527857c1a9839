//! Handles Kafka's AlterPartition, with which a leader proposes a new ISR. Ringlog extends it in three ways. A follower
//! can remove itself from the ISR. A replica of a partition without a leader can report its log, for
//! [recovery](super::recovery). Any replica can report [damage](super::damage).

use ringlog_common::safeguard::Safeguard;
use ringlog_metadata::{IsrMember, IsrProposal, NO_LEADER, PartitionState};
use ringlog_protocol::{BrokerEpoch, ErrorCode, NodeId};

use super::Controller;

impl Controller {
    /// Returns the result of each proposal. Brokers are not sent it: they see it in the metadata.
    pub fn alter_partitions(
        &mut self,
        node_id: NodeId,
        broker_epoch: BrokerEpoch,
        proposals: Vec<IsrProposal>,
    ) -> Vec<ErrorCode> {
        let decide = |proposal| {
            self.alter_partition(node_id, broker_epoch, proposal).err().unwrap_or(ErrorCode::NONE)
        };
        proposals.iter().map(decide).collect()
    }

    fn alter_partition(
        &mut self,
        node: NodeId,
        broker_epoch: BrokerEpoch,
        proposal: &IsrProposal,
    ) -> Result<(), ErrorCode> {
        self.incarnation(node, broker_epoch).or(Err(ErrorCode::STALE_BROKER_EPOCH))?;
        let current = self.partition(proposal.key()).map_err(|error| error.code())?;
        if proposal.leader_epoch != current.leader_epoch {
            return Err(ErrorCode::FENCED_LEADER_EPOCH);
        }
        if !current.replicas.contains(&node) {
            return Err(ErrorCode::INVALID_REQUEST);
        }
        if proposal.is_damaged {
            self.handle_damaged_replica(node, proposal.key(), current.clone());
            return Ok(());
        }
        if !proposal.disputed.is_empty() {
            self.handle_disputed_offsets(node, proposal, current.clone());
            return Ok(());
        }
        if current.leader == NO_LEADER && proposal.isr.is_empty() {
            self.report_log(node, broker_epoch, proposal);
            return Ok(());
        }
        if proposal.partition_epoch != current.partition_epoch {
            return Err(ErrorCode::INVALID_UPDATE_VERSION);
        }
        let is_proposed = |id: &NodeId| proposal.isr.iter().any(|member| member.node_id == *id);
        let isr: Vec<_> = current.replicas.iter().copied().filter(is_proposed).collect();
        let is_withdrawal = current.isr.contains(&node)
            && current.isr.iter().all(|id| isr.contains(id) == (*id != node))
            && isr.len() + 1 == current.isr.len();
        let is_allowed = node == current.leader || is_withdrawal;
        let has_successor = !isr.is_empty()
            || is_withdrawal && current.eligible.iter().any(|&id| self.image.is_active(id));
        if !is_allowed || !has_successor || isr.len() != proposal.isr.len() {
            return Err(ErrorCode::INVALID_REQUEST);
        }
        // The incarnation that caught up may since have restarted, and lost records (KIP-841, KIP-903).
        let may_be_in = |member: &IsrMember| {
            current.isr.contains(&member.node_id)
                || self
                    .incarnation(member.node_id, member.broker_epoch)
                    .is_ok_and(|it| self.image.can_join_isr(it.id))
        };
        if Safeguard::RefuseStaleReplicas.is_enabled() && !proposal.isr.iter().all(may_be_in) {
            return Err(ErrorCode::INELIGIBLE_REPLICA);
        }

        // Even an unchanged set gets a new epoch, which is how a leader withdraws what it proposed before.
        let mut next =
            PartitionState { partition_epoch: current.partition_epoch + 1, ..current.clone() };
        for &leaver in current.isr.iter().filter(|id| !isr.contains(id)) {
            // A leader only leaves because its log has failed. A follower that removes itself is treated as if the
            // leader had found it lagging.
            if leaver == current.leader {
                next.move_to_last_known(leaver)
            } else {
                next.move_to_eligible(leaver)
            }
        }
        next.isr = isr;
        if proposal.yields && node == current.leader && next.isr.contains(&next.successor) {
            next.leader = next.successor;
            if !self.image.is_active(node) {
                next.move_to_eligible(node);
            }
        }
        self.change_partition(proposal.key(), next);
        Ok(())
    }
}
