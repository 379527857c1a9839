//! Gives the controller the feature levels that the nodes state in their messages.

use ringlog_controller::{Controller, ControllerError};
use ringlog_metadata::FeatureLevel;
use ringlog_protocol::NodeId;

use super::QuorumNode;
use super::peers::NEW_LEADER_GRACE_MS;

impl QuorumNode {
    /// A new cluster starts at the level of its voters, which have all answered its founder.
    pub(super) fn set_first_feature_level(&self, controller: &mut Controller) {
        let voters = self.other_voters().chain([self.member.node_id()]);
        controller.agree_on_features(voters, |id| self.feature_level_of(id));
    }

    /// Besides brokers and voters, it waits for nodes that are about to become either. A new leader first gives the
    /// nodes time to speak, since one may have gone back to an older program after its level was stored.
    pub(super) fn update_feature_level(&mut self) {
        let Some(mut active) = self.active.take_if(|active| {
            active.controller.image().agreed_features() < FeatureLevel::SUPPORTED
        }) else {
            return;
        };
        if self.is_alone() || self.clock_ms - active.since_ms >= NEW_LEADER_GRACE_MS {
            let voters = self.voters().into_iter().chain(self.other_voters());
            let peers = self.peers.iter().filter(|peer| self.is_alive(peer.member));
            let others = voters.chain(peers.map(|peer| peer.member.node_id()));
            active.controller.agree_on_features(others, |id| {
                let is_down = self.peers.get(id).is_some_and(|peer| !self.is_alive(peer.member));
                self.feature_level_of(id).filter(|_| !is_down)
            });
        }
        self.active = Some(active);
    }

    /// Such a node stops when it reads the cluster's level. Until then it must neither register nor get a vote.
    pub(super) fn check_feature_level(&self, id: NodeId) -> Result<(), ControllerError> {
        let Some(active) = &self.active else { return Ok(()) };
        let agreed = active.controller.image().agreed_features();
        match self.feature_level_of(id) {
            Some(supported) if supported < agreed => {
                Err(ControllerError::OutdatedNode { id, supported, agreed })
            }
            _ => Ok(()),
        }
    }

    fn feature_level_of(&self, id: NodeId) -> Option<FeatureLevel> {
        match id == self.member.node_id() {
            true => Some(FeatureLevel::SUPPORTED),
            false => self.peers.get(id).map(|peer| peer.feature_level),
        }
    }
}
