//! The leader changes Raft's membership, one member at a time. Every node joins as a learner (an observer, in KRaft),
//! which receives the log and has no vote. It becomes a voter once it has caught up, if the settings name it. New
//! clusters, added voters, brokers and replaced disks all take this path.

use std::cmp::Reverse;

use tracing::info;

use super::QuorumNode;
use super::peers::{FORGET_AFTER_MS, NEW_LEADER_GRACE_MS};
use crate::MemberId;
use crate::stored::MemberChange;

impl QuorumNode {
    pub(super) fn update_members(&mut self) {
        if !self.consensus.can_change_members() {
            return;
        }
        let change = self.admission().or_else(|| self.promotion()).or_else(|| self.retirement());
        if let Some(member_change) = change {
            self.consensus.propose_member_change(&member_change);
        } else if !self.lists(self.member.node_id()) {
            self.transfer_leadership();
        }
    }

    /// Asks another voter to lead. Returns whether there is one.
    pub(super) fn transfer_leadership(&mut self) -> bool {
        self.successor()
            .inspect(|&successor| self.consensus.transfer_leadership(successor))
            .is_some()
    }

    /// Of the other voters with the best disks, the one that is furthest along.
    pub(super) fn successor(&self) -> Option<MemberId> {
        let fit = |voter: &MemberId| self.lists(voter.node_id()) && self.is_alive(*voter);
        let voters = self.consensus.applied().voters().filter(fit);
        let disk = |voter| self.peers.of(voter).map(|peer| peer.disk);
        voters.max_by_key(|&voter| (Reverse(disk(voter)), self.consensus.stored_by(voter), voter))
    }

    fn admission(&self) -> Option<MemberChange> {
        let applied = self.consensus.applied();
        let outsiders = self.peers.iter().map(|peer| peer.member);
        // Raft tracks exactly the members, and finds one without a search.
        let mut waiting =
            outsiders.filter(|&member| !self.consensus.tracks(member) && self.is_alive(member));
        waiting.find_map(|member| {
            let id = member.node_id();
            match applied.members().find(|other| other.node_id() == id) {
                None => Some(MemberChange { member, is_voter: false, is_learner: true }),
                Some(_) if self.active_for_ms() < NEW_LEADER_GRACE_MS => None,
                Some(replaced) => {
                    info!("node {id} has a new journal, and its old one leaves the quorum");
                    Some(MemberChange { member: replaced, is_voter: false, is_learner: false })
                }
            }
        })
    }

    fn promotion(&self) -> Option<MemberChange> {
        let committed = self.consensus.committed().index;
        let is_ready = |&member: &MemberId| {
            self.lists(member.node_id())
                && self.is_alive(member)
                && self.peers.of(member).is_some_and(|peer| peer.is_controller)
                && self.check_feature_level(member.node_id()).is_ok()
                && self.consensus.stored_by(member) >= committed
        };
        let member = self.consensus.applied().learners().filter(is_ready).min()?;
        info!("node {} has caught up, and becomes a voter", member.node_id());
        Some(MemberChange { member, is_voter: true, is_learner: false })
    }

    /// A voter that the settings no longer name keeps its vote while it runs as a controller itself, since in a rolling
    /// change it may be this node's list that is out of date.
    fn retirement(&self) -> Option<MemberChange> {
        let applied = self.consensus.applied();
        let is_retired = |&member: &MemberId| {
            let is_controller = self.peers.of(member).is_some_and(|peer| peer.is_controller);
            member != self.member
                && !self.lists(member.node_id())
                && !(is_controller && self.is_alive(member))
        };
        if self.active_for_ms() < NEW_LEADER_GRACE_MS {
            return None;
        }
        if let Some(member) = applied.voters().filter(is_retired).min() {
            info!(
                "node {} is not in controller.quorum.voters, and loses its vote",
                member.node_id()
            );
            return Some(MemberChange { member, is_voter: false, is_learner: true });
        }
        let is_forgotten = |member: &MemberId| {
            self.active_for_ms() >= FORGET_AFTER_MS && self.peers.of(*member).is_none()
        };
        let member = applied.learners().filter(is_forgotten).min()?;
        Some(MemberChange { member, is_voter: false, is_learner: false })
    }

    pub(super) fn is_alive(&self, member: MemberId) -> bool {
        self.peers.is_alive(member, self.clock_ms)
    }

    fn active_for_ms(&self) -> u64 {
        self.active.as_ref().map_or(0, |active| self.clock_ms - active.since_ms)
    }
}
