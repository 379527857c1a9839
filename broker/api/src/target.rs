//! From the way a request names a partition to the shard that owns it.

use std::sync::Arc;

use ringlog_authorizer::{Operation, Resource};
use ringlog_metadata::{Image, Topic};
use ringlog_protocol::messages::leader::{LeaderIdAndEpoch, NodeEndpoint};
use ringlog_protocol::{ErrorCode, LeaderEpoch};
use ringlog_replica::{ReplicaError, check_epoch};
use ringlog_shard::{PartitionError, PartitionKey, Shard, Sharded};
use uuid::Uuid;

use super::Context;

/// What a request says in place of a leader epoch when the client knows none.
pub(super) const NO_EPOCH: LeaderEpoch = LeaderEpoch::NONE;

/// [`find`]s a topic on which the client may do `operation`. To one that may not, a name that
/// exists looks like any other.
pub(super) fn topic<'a>(
    context: &Context,
    operation: Operation,
    image: &'a Image,
    by_id: bool,
    name: &str,
    id: Uuid,
) -> Result<&'a Arc<Topic>, PartitionError> {
    let found = find(image, by_id, name, id);
    match found {
        Ok(topic) => context.require_on(operation, image, topic)?,
        Err(_) if by_id => {}
        Err(_) => context.require(operation, Resource::Topic(name))?,
    }
    found
}

/// Finds a topic by its id if the request's version has ids, and otherwise by its name.
pub(super) fn find<'a>(
    image: &'a Image,
    by_id: bool,
    name: &str,
    id: Uuid,
) -> Result<&'a Arc<Topic>, PartitionError> {
    if by_id {
        image.topic_by_id(id).ok_or(PartitionError::UnknownTopicId)
    } else {
        image.topic(name).ok_or(PartitionError::Unknown)
    }
}

/// The owner and key of a partition, if this node leads it, in the epoch that the client names.
pub(super) fn partition(
    context: &Context,
    topic: &Topic,
    index: i32,
    leader_epoch: LeaderEpoch,
) -> Result<(usize, PartitionKey), PartitionError> {
    let state = topic.partition(index).ok_or(PartitionError::Unknown)?;
    check_epoch(leader_epoch, state.leader_epoch)?;
    if state.leader != context.shard.config().node_id {
        return Err(ReplicaError::NotLeader.into());
    }
    Ok((owner(context, topic, index), PartitionKey { topic_id: topic.id, index }))
}

/// The shard that owns a partition, which the connection may come to move to.
pub(super) fn owner(context: &Context, topic: &Topic, index: i32) -> usize {
    let owner = context.shard.owner(topic, index.max(0));
    context.client.used_shard(owner);
    owner
}

/// Tells a client that has come to the wrong node which one leads, and where that is (KIP-951).
pub(super) struct Redirections<'a> {
    pub(super) context: &'a Context,
    pub(super) by_id: bool,
    /// Those of the response, to which each leader is added once.
    pub(super) endpoints: &'a mut Vec<NodeEndpoint>,
}

impl Redirections<'_> {
    /// The leader of a partition that got `code`, if that says to go elsewhere.
    pub(super) fn leader(
        &mut self,
        (name, id): (&str, Uuid),
        index: i32,
        code: ErrorCode,
    ) -> Option<LeaderIdAndEpoch> {
        if code != ErrorCode::NOT_LEADER_OR_FOLLOWER && code != ErrorCode::FENCED_LEADER_EPOCH {
            return None;
        }
        let image = self.context.shard.image();
        let state = find(&image, self.by_id, name, id).ok()?.partition(index)?;
        let broker = image.broker(state.leader)?;
        if let Some(endpoint) = broker.endpoint(&self.context.client.listener.name)
            && self.endpoints.iter().all(|known| known.node_id != broker.id.0)
        {
            let (host, port) = (endpoint.host.clone(), endpoint.port.into());
            let rack = broker.rack.clone();
            self.endpoints.push(NodeEndpoint { node_id: broker.id.0, host, port, rack });
        }
        Some(LeaderIdAndEpoch { leader_id: broker.id.0, leader_epoch: state.leader_epoch.0 })
    }
}

/// Runs `work` on the shard that owns one partition. It costs a hop each time, so requests on the
/// data path use a [`ShardedRequest`](ringlog_shard::ShardedRequest) instead.
pub(super) async fn visit<T: Send + 'static>(
    context: &Context,
    name: &str,
    index: i32,
    leader_epoch: LeaderEpoch,
    work: impl FnOnce(&Shard, PartitionKey) -> Result<T, PartitionError> + Send + 'static,
) -> Result<T, PartitionError> {
    context.shard.await_placement(|topic, at| (topic, at) == (name, index)).await;
    let image = context.shard.image();
    let topic = image.topic(name).ok_or(PartitionError::Unknown)?;
    let (owner, key) = partition(context, topic, index, leader_epoch)?;
    context.shard.call(owner, move |shard| work(shard, key)).await
}
