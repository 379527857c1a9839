//! Requests to the other nodes of this cluster.

use std::cell::OnceCell;
use std::rc::Rc;

use ringlog_protocol::{NodeId, Request};
use ringlog_shard::Shard;

use super::lines::Lines;

/// A shard's connections to the other nodes.
#[derive(Default)]
pub(super) struct Peers(OnceCell<Rc<Lines>>);

/// `None` if the node could not be reached.
pub(super) async fn ask<R: Request<Response: Default>>(
    shard: &Shard,
    node_id: NodeId,
    request: &R,
) -> Option<R::Response> {
    let (image, config) = (shard.image(), shard.config());
    let address = image.broker(node_id)?.endpoint(&config.inter_broker_listener)?.address();
    let client_id = format!("mirror-{}-{}", config.node_id, shard.index());
    let peers = shard.service::<Peers>();
    let lines = peers.0.get_or_init(|| Lines::new(config.peers.broker(client_id)));
    let response = lines.ask(&address, request).await;
    response.inspect_err(|error| tracing::debug!("cannot reach node {node_id}: {error}")).ok()
}
