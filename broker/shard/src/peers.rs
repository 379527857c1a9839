//! How a shard reaches the other brokers of its cluster.

use std::rc::Rc;

use ringlog_client::unstable::{Connection, ConnectionPool};
use ringlog_protocol::NodeId;

use super::Shard;

/// A shard's connections to other brokers for one purpose, by node id.
///
/// A broker answers the requests of a connection in order. Each purpose therefore has a pool of its
/// own, so that a request that waits long holds up only its own kind.
pub struct PeerPool {
    shard: Rc<Shard>,
    pool: ConnectionPool,
}

impl PeerPool {
    /// Opens no connection yet.
    pub fn new(shard: &Rc<Shard>, client_id: String) -> Self {
        let pool = ConnectionPool::new(shard.config().peers.broker(client_id));
        Self { shard: shard.clone(), pool }
    }

    /// The shared connection to a broker, or `None` if it is unknown or cannot be reached.
    pub async fn get(&self, node_id: NodeId) -> Option<Rc<Connection>> {
        let opened = self.pool.get(&self.shard.peer_address(node_id)?).await;
        opened.inspect_err(|error| tracing::debug!("cannot reach node {node_id}: {error}")).ok()
    }

    /// Has the next caller connect anew, for when the broker has left a request unanswered.
    pub fn remove(&self, node_id: NodeId) {
        if let Some(address) = self.shard.peer_address(node_id) {
            self.pool.remove(&address);
        }
    }
}

impl Shard {
    /// Where a registered broker listens for other brokers, as `host:port`.
    pub fn peer_address(&self, node_id: NodeId) -> Option<String> {
        Some(
            self.image().broker(node_id)?.endpoint(&self.config().inter_broker_listener)?.address(),
        )
    }
}
