//! The edits by which the controller moves a replica between a partition's sets (KIP-966).
//!
//! A replica in the ISR, or among the *eligible* leader replicas, holds every committed record. A *last known* replica
//! did so until it restarted uncleanly. Nothing is known of a replica that is in none of these sets.

use ringlog_common::safeguard::Safeguard;
use ringlog_protocol::NodeId;

use crate::{NO_LEADER, PartitionState};

impl PartitionState {
    /// Takes `node` out of the ISR. It keeps its records, and so stays eligible to lead.
    pub fn move_to_eligible(&mut self, node: NodeId) {
        if take(&mut self.isr, node) {
            self.eligible.push(node);
        }
    }

    /// Takes `node` out of the ISR and the eligible replicas, since it may have lost the tail of its log.
    pub fn move_to_last_known(&mut self, node: NodeId) {
        if take(&mut self.isr, node) | take(&mut self.eligible, node) {
            self.last_known.push(node);
        }
    }

    /// Asks the leader to pass its leadership to the best replica, once that has caught up.
    pub fn start_leader_transfer(&mut self) {
        match Safeguard::CatchUpBeforeHandover.is_enabled() {
            // This is a placeholder. The controller then chooses the successor.
            true => self.successor = self.leader,
            false => self.leader = NO_LEADER,
        }
    }

    /// Takes `node`, which has lost its whole log, out of all three sets.
    pub fn clear_eligibility(&mut self, node: NodeId) {
        for nodes in [&mut self.isr, &mut self.eligible, &mut self.last_known] {
            take(nodes, node);
        }
    }

    pub fn remove_replica(&mut self, node: NodeId) {
        self.clear_eligibility(node);
        for list in [&mut self.replicas, &mut self.adding, &mut self.removing] {
            take(list, node);
        }
    }

    /// Replicas that are still being filled do not count, or adding one would stop writes until it had caught up.
    pub fn set_min_isr(&mut self, wanted: i32) {
        self.min_isr = wanted.min((self.replicas.len() - self.adding.len()) as i32);
    }

    /// Once the high watermark can advance again, replicas outside the ISR no longer have every committed record.
    pub fn clear_eligible_if_writable(&mut self) {
        let is_writable = self.isr.len() >= self.min_isr as usize;
        for nodes in [&mut self.eligible, &mut self.last_known] {
            nodes.retain(|node| !is_writable && !self.isr.contains(node));
        }
    }
}

fn take(nodes: &mut Vec<NodeId>, node: NodeId) -> bool {
    nodes.iter().position(|&other| other == node).map(|position| nodes.remove(position)).is_some()
}
