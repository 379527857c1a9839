//! FetchMissing, version 0, Ringlog's own: a replica asks another, leader or not, for records that it has lost. It
//! needs ClusterAction, which gives way to a DENY on the topic as it does for a follower.
//!
//! - The answer is the first part of them that this replica can show to be the same, from one segment.
//! - The records are checked before they leave.

use std::rc::Rc;

use ringlog_authorizer::{Denied, Operation, Resource, ResourceType};
use ringlog_protocol::batch;
use ringlog_protocol::messages::losses::{FetchMissingRequest, FetchMissingResponse};
use ringlog_replica::RepairOffer;
use ringlog_runtime::spawn;
use ringlog_shard::{PartitionError, PartitionKey, Shard, Sharded};

use super::Context;

/// Each answer becomes a segment of the log that asked, so they are as large as memory comfortably allows.
const RESPONSE_MAX_BYTES: usize = 16 << 20;

pub(super) async fn handle(context: Context, request: FetchMissingRequest) -> FetchMissingResponse {
    let answer = async {
        let admission = context.require(Operation::ClusterAction, Resource::Cluster);
        admission.map_err(|denied| Denied { kind: ResourceType::Topic, ..denied })?;
        let image = context.shard.image();
        let topic = image.topic_by_id(request.topic_id).ok_or(PartitionError::UnknownTopicId)?;
        context.cluster_right(Operation::ClusterAction).require_read(&context, &image, topic)?;
        topic.partition(request.partition).ok_or(PartitionError::Unknown)?;
        let answer =
            context.shard.ask(context.shard.owner(topic, request.partition), |shard, reply| {
                let shard = shard.clone();
                spawn(async move { reply.send(serve(&shard, &request).await) });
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
    let mut response = FetchMissingResponse::default();
    if partition.replica().is_leader() {
        response.leader_epoch = partition.leader_epoch();
    }
    let offer = partition.replica().offer(request, partition.machine().log_view()?);
    match offer {
        RepairOffer::Nothing => {}
        RepairOffer::Deleted(offset) => response.deleted_offset = offset,
        RepairOffer::Records(mut offsets) => {
            let span = (offsets.start, offsets.end);
            if let Some(records) =
                shard.read_verified_below(&partition, span, RESPONSE_MAX_BYTES, |it| it).await?
            {
                let last = batch::batches(&records).map_while(Result::ok).last();
                offsets.end = last.map_or(offsets.start, |last| last.header().next_offset());
                response.records = records.into();
            }
            response.offsets = offsets.into();
        }
    }
    Ok(response)
}
