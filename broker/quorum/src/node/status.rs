//! The node's own view of its state in the quorum, which needs no request to another node.

use ringlog_datadir::DiskState;
use ringlog_metadata::Image;
use ringlog_protocol::NodeId;

use super::QuorumNode;

pub struct QuorumStatus {
    /// The active controller, as far as this node knows.
    pub leader: Option<NodeId>,
    pub term: i64,
    pub is_active_controller: bool,
    /// It has joined, and has not begun to leave.
    pub is_serving: bool,
    /// As a broker, it has had a heartbeat accepted within `broker.session.timeout.ms`, or is the whole cluster.
    pub has_session: bool,
    pub disk: DiskState,
    /// The shards may not have it yet.
    pub image: Image,
}

impl QuorumNode {
    pub fn status(&self) -> QuorumStatus {
        QuorumStatus {
            leader: self.leader(),
            term: self.consensus.term(),
            is_active_controller: self.active.is_some(),
            is_serving: self.lifecycle.is_serving(),
            has_session: self.has_session(),
            disk: self.disk_state(),
            image: self.consensus.applied().image.clone(),
        }
    }
}
