//! FetchMissing, version 0, Ringlog's own: a replica asks another, leader or not, for records that it has lost. It
//! needs ClusterAction, which gives way to a DENY on the topic as it does for a follower.
//!
//! - The answer is the first part of them that this replica can show to be the same, from one segment.
//! - The records are checked before they leave.

use std::ops::Range;
use std::rc::Rc;

use ringlog_authorizer::{Denied, Operation, Resource, ResourceType};
use ringlog_protocol::messages::losses::{FetchMissingRequest, FetchMissingResponse};
use ringlog_runtime::spawn;
use ringlog_shard::{PartitionError, PartitionKey, Shard, Sharded};

use super::Context;

/// Each answer becomes a segment of the log that asked, so they are as large as memory comfortably allows.
const RESPONSE_MAX_BYTES: usize = 16 << 20;

pub(super) async fn handle(context: Context, request: FetchMissingRequest) -> FetchMissingResponse {
    let answer = async {
        let admission = context.require(Operation::ClusterAction, Resource::Cluster);
        admission.map_err(|denied| Denied { kind: ResourceType::Topic, ..denied })?;
        let key = PartitionKey { topic_id: request.topic_id, index: request.partition };
        context.shard.await_placement_of(|moving| moving == key).await;
        let image = context.shard.image();
        let topic = image.topic_by_id(request.topic_id).ok_or(PartitionError::UnknownTopicId)?;
        context.cluster_right(Operation::ClusterAction).require_read(&context, &image, topic)?;
        topic.partition(request.partition).ok_or(PartitionError::Unknown)?;
        let answer =
            context.shard.ask(context.shard.owner(topic, key.index), move |shard, reply| {
                let (shard, anchor) = (shard.clone(), shard.anchor([key]));
                spawn(async move {
                    let _anchor = anchor;
                    reply.send(serve(&shard, &request).await);
                });
            });
        answer.await
    };
    answer.await.unwrap_or_else(|error| FetchMissingResponse {
        error_code: error.code(),
        ..Default::default()
    })
}

async fn serve(
    shard: &Rc<Shard>,
    request: &FetchMissingRequest,
) -> Result<FetchMissingResponse, PartitionError> {
    let partition =
        shard.partition(PartitionKey { topic_id: request.topic_id, index: request.partition })?;
    let offer = partition.machine().offer_missing(request)?;
    let Some(Range { start, end }) = offer.offsets() else { return Ok(offer.into_response(None)) };
    let records = shard.read_verified_below(&partition, (start, end), RESPONSE_MAX_BYTES, |it| it);
    Ok(offer.into_response(records.await?))
}
