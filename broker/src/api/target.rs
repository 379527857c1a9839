//! From the way a request names a partition to the shard that owns it.

use std::sync::Arc;

use ringlog_protocol::ErrorCode;
use uuid::Uuid;

use super::Context;
use crate::metadata::{Broker, Image, Topic};
use crate::replica::{Denial, check_epoch};
use crate::shard::{PartitionError, PartitionKey, Shard};

/// What a request says in place of a leader epoch when the client knows none.
pub(super) const NO_EPOCH: i32 = -1;

/// Finds a topic by its id if the request's version has ids, and otherwise by its name.
pub(super) fn topic<'a>(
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
    leader_epoch: i32,
) -> Result<(usize, PartitionKey), PartitionError> {
    let state = topic.partition(index).ok_or(PartitionError::Unknown)?;
    check_epoch(leader_epoch, state.leader_epoch)?;
    if state.leader != context.shard.config().node_id {
        return Err(Denial::NotLeader.into());
    }
    Ok((owner(context, topic, index), PartitionKey { topic_id: topic.id, index }))
}

/// The shard that owns a partition, which the connection may come to move to.
pub(super) fn owner(context: &Context, topic: &Topic, index: i32) -> usize {
    let owner = context.shard.owner(topic, index.max(0));
    context.client.used_shard(owner);
    owner
}

/// Where to send a client whose request for a partition got `code`, if that says to go elsewhere:
/// the leader, and its epoch (KIP-951).
pub(super) fn redirection<'a>(
    image: &'a Image,
    topic: Option<&Arc<Topic>>,
    index: i32,
    code: ErrorCode,
) -> Option<(&'a Broker, i32)> {
    let is_misdirected =
        code == ErrorCode::NOT_LEADER_OR_FOLLOWER || code == ErrorCode::FENCED_LEADER_EPOCH;
    let state = topic.filter(|_| is_misdirected)?.partition(index)?;
    Some((image.broker(state.leader)?, state.leader_epoch))
}

/// Runs `work` on the shard that owns one partition. It costs a hop each time, so requests on the
/// data path use a [`Scatter`](crate::shard::Scatter) instead.
pub(super) async fn visit<T: Send + 'static>(
    context: &Context,
    name: &str,
    index: i32,
    leader_epoch: i32,
    work: impl FnOnce(&Shard, PartitionKey) -> Result<T, PartitionError> + Send + 'static,
) -> Result<T, PartitionError> {
    let image = context.shard.image();
    let topic = image.topic(name).ok_or(PartitionError::Unknown)?;
    let (owner, key) = partition(context, topic, index, leader_epoch)?;
    context.shard.call(owner, move |shard| work(shard, key)).await
}
