//! Reaching another broker as one of its fellow replicas.

use ringlog_client::unstable::ConnectionPool;
use ringlog_protocol::{ErrorCode, NodeId};
use ringlog_replica::FOLLOWER_ID_PREFIX;
use ringlog_shard::Shard;

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("it has no {0} listener")]
    NoEndpoint(String),
    #[error(transparent)]
    Network(#[from] ringlog_client::Error),
    #[error("it answered {0}")]
    Rejected(ErrorCode),
}

pub(super) fn address(shard: &Shard, node: NodeId) -> Result<String, Failure> {
    let no_endpoint = || Failure::NoEndpoint(shard.config().inter_broker_listener.clone());
    shard.peer_address(node).ok_or_else(no_endpoint)
}

/// A pool whose connections the other broker knows by their client id as a follower's.
pub(super) fn pool(shard: &Shard) -> ConnectionPool {
    let client_id = format!("{FOLLOWER_ID_PREFIX}{}-{}", shard.config().node_id, shard.index());
    ConnectionPool::new(shard.config().peers.broker(client_id))
}
