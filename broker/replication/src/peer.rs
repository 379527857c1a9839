//! Reaching another broker as one of its fellow replicas.

use ringlog_client::unstable::Connection;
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
    Refused(ErrorCode),
}

pub(super) async fn connect(shard: &Shard, node: NodeId) -> Result<Connection, Failure> {
    let (image, config) = (shard.image(), shard.config());
    let listener = &config.inter_broker_listener;
    let endpoint = image.broker(node).and_then(|broker| broker.endpoint(listener));
    let endpoint = endpoint.ok_or_else(|| Failure::NoEndpoint(listener.clone()))?;
    let client_id = format!("{FOLLOWER_ID_PREFIX}{}-{}", config.node_id, shard.index());
    Ok(Connection::open(&endpoint.address(), &config.peers.broker(client_id)).await?)
}
