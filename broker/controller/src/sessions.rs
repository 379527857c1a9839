//! Broker sessions, which heartbeats renew. Times are measured from the controller's activation. Nothing here is
//! stored: a new controller starts a session for every unfenced broker.

use std::collections::BTreeMap;
use std::time::Duration;

use ringlog_protocol::NodeId;

pub(super) struct BrokerSessions {
    timeout: Duration,
    by_node: BTreeMap<NodeId, BrokerSession>,
}

#[derive(Default)]
pub(super) struct BrokerSession {
    deadline: Duration,
    /// Whether the broker has contacted this controller, and its connection has not closed since.
    pub(super) is_connected: bool,
    /// The version of the metadata that it has.
    pub(super) applied: i64,
    /// During a controlled shutdown, the deadline for its successors to catch up.
    pub(super) catch_up_deadline: Option<Duration>,
    /// During a controlled shutdown, the version that moved its leaderships, and the deadline for other brokers to
    /// apply that version.
    pub(super) handover: Option<(i64, Duration)>,
}

impl BrokerSessions {
    pub(super) fn new(timeout: Duration) -> Self {
        Self { timeout, by_node: BTreeMap::new() }
    }

    pub(super) fn renew(&mut self, node: NodeId, now: Duration) -> &mut BrokerSession {
        let session = self.by_node.entry(node).or_default();
        session.deadline = now + self.timeout;
        session
    }

    pub(super) fn end(&mut self, node: NodeId) {
        self.by_node.remove(&node);
    }

    pub(super) fn live(&self, node: NodeId, now: Duration) -> Option<&BrokerSession> {
        self.by_node.get(&node).filter(|session| session.deadline > now)
    }

    /// A closed connection nearly always means a dead process. A live one still has time to reconnect.
    pub(super) fn shorten(&mut self, node: NodeId, now: Duration) {
        if let Some(session) = self.by_node.get_mut(&node) {
            session.deadline = session.deadline.min(now + self.timeout / 5);
            session.is_connected = false;
        }
    }
}
