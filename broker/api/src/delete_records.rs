//! DeleteRecords, versions 0 to 2.
//!
//! - The offset -1 stands for the high watermark. Any other outside 0 to the high watermark gets
//!   `OFFSET_OUT_OF_RANGE`; one before the log's start changes nothing.
//! - A topic without the `delete` policy gets `POLICY_VIOLATION`.
//! - The answer waits until the new start is durable on the leader, and every in-sync follower has
//!   taken it, for `timeout_ms` at most.

use std::time::{Duration, Instant};

use ringlog_authorizer::{Operation, Resource};
use ringlog_protocol::messages::delete_records::{
    DeleteRecordsPartitionResult, DeleteRecordsRequest, DeleteRecordsResponse,
    DeleteRecordsTopicResult,
};
use ringlog_protocol::{ErrorCode, Offset};
use ringlog_runtime::spawn;
use ringlog_shard::ShardedRequest;

use super::{Context, target};

const HIGH_WATERMARK: i64 = -1;
const NO_OFFSET: Offset = Offset::NONE;

pub(super) async fn handle(
    context: Context,
    request: DeleteRecordsRequest,
) -> DeleteRecordsResponse {
    let is_named = |name: &str, index| {
        let topics = request.topics.iter().filter(|it| it.name == name);
        topics.flat_map(|it| &it.partitions).any(|it| it.partition_index == index)
    };
    context.shard.await_placement(is_named).await;
    let image = context.shard.image();
    let mut deletions = ShardedRequest::with_capacity(request.topics.len());
    let mut response = DeleteRecordsResponse::default();
    for asked in &request.topics {
        let admission = context.require(Operation::Delete, Resource::Topic(&asked.name));
        let partitions = asked.partitions.iter().map(|partition| {
            let partition_index = partition.partition_index;
            let mut route = || {
                admission?;
                let topic =
                    image.topic(&asked.name).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
                let (owner, key) =
                    target::partition(&context, topic, partition_index, target::NO_EPOCH)
                        .map_err(|error| error.code())?;
                if !topic.config.log.cleanup_policy.delete {
                    return Err(ErrorCode::POLICY_VIOLATION);
                }
                deletions.push(
                    owner,
                    (key, Some(partition.offset).filter(|&offset| offset != HIGH_WATERMARK)),
                );
                Ok(())
            };
            let error_code = route().err().unwrap_or(ErrorCode::NONE);
            DeleteRecordsPartitionResult { partition_index, low_watermark: NO_OFFSET.0, error_code }
        });
        let partitions = partitions.collect();
        response.topics.push(DeleteRecordsTopicResult { name: asked.name.clone(), partitions });
    }

    let timeout = Duration::from_millis(request.timeout_ms.max(0) as u64);
    let starts = deletions.invoke(&context.shard, move |shard, deletions, reply| {
        let (shard, deadline) = (shard.clone(), Instant::now() + timeout);
        let anchors = shard.anchor(deletions.iter().map(|(key, _)| *key));
        spawn(async move {
            let _anchors = anchors;
            let mut starts = Vec::with_capacity(deletions.len());
            for &(key, offset) in &deletions {
                starts.push(
                    ringlog_maintenance::delete_records(&shard, key, offset.map(Offset)).await,
                );
            }
            for ((key, _), start) in deletions.into_iter().zip(&mut starts) {
                if let Ok(offset) = *start
                    && let Err(error) = shard.await_low_watermark(key, offset, deadline).await
                {
                    *start = Err(error);
                }
            }
            reply.send(starts);
        });
    });
    let partitions = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
    let routed = partitions.filter(|partition| partition.error_code == ErrorCode::NONE);
    for (partition, start) in routed.zip(starts.await) {
        match start {
            Ok(offset) => partition.low_watermark = offset.0,
            Err(error) => partition.error_code = error.code(),
        }
    }
    for (asked, answered) in request.topics.iter().zip(&response.topics) {
        let topic = Resource::Topic(&asked.name);
        for (partition, result) in asked.partitions.iter().zip(&answered.partitions) {
            let (index, offset) = (partition.partition_index, partition.offset);
            let what =
                format_args!("delete the records before {offset} in partition {index} of {topic}");
            context.audit(what, result.error_code);
        }
    }
    response
}
