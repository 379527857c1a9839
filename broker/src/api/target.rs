//! From the way a request names a partition to the shard that owns it.

use std::cmp::Ordering;
use std::sync::Arc;

use uuid::Uuid;

use super::Context;
use crate::metadata::{Image, Topic};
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

/// The owner and key of a partition, if it exists and the client's leader epoch is the current one.
pub(super) fn partition(
    context: &Context,
    topic: &Topic,
    index: i32,
    leader_epoch: i32,
) -> Result<(usize, PartitionKey), PartitionError> {
    let state = topic.partition(index).ok_or(PartitionError::Unknown)?;
    match leader_epoch.cmp(&state.leader_epoch) {
        _ if leader_epoch == NO_EPOCH => {}
        Ordering::Less => return Err(PartitionError::FencedEpoch),
        Ordering::Greater => return Err(PartitionError::UnknownEpoch),
        Ordering::Equal => {}
    }
    let owner = context.shard.owner(topic, index);
    context.client.used_shard(owner);
    Ok((owner, PartitionKey { topic_id: topic.id, index }))
}

/// Runs `work` on the shard that owns one partition. It costs a hop each time, so requests on the
/// data path use a [`Scatter`](crate::shard::Scatter) instead.
pub(super) async fn visit<T: Send + 'static>(
    context: &Context,
    name: &str,
    index: i32,
    leader_epoch: i32,
    work: fn(&Shard, PartitionKey) -> Result<T, PartitionError>,
) -> Result<T, PartitionError> {
    let image = context.shard.image();
    let topic = image.topic(name).ok_or(PartitionError::Unknown)?;
    let (owner, key) = partition(context, topic, index, leader_epoch)?;
    context.shard.call(owner, move |shard| work(shard, key)).await
}
