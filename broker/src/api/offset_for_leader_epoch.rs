//! OffsetForLeaderEpoch, versions 0 to 4.
//!
//! - On one node a partition has only ever had its current epoch, which ends where the log does.
//! - Any other epoch is unknown, which is said by -1 for both epoch and offset, without an error.

use ringlog_protocol::messages::offset_for_leader_epoch::{
    EpochEndOffset, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse,
    OffsetForLeaderTopicResult,
};

use super::{Context, target};
use crate::shard::{PartitionError, PartitionKey, Shard};

pub(super) async fn handle(
    context: Context,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let mut response = OffsetForLeaderEpochResponse::default();
    for topic in request.topics {
        let mut partitions = Vec::new();
        for asked in topic.partitions {
            let unknown = EpochEndOffset { partition: asked.partition, ..Default::default() };
            let end = target::visit(
                &context,
                &topic.topic,
                asked.partition,
                asked.current_leader_epoch,
                current_end,
            );
            partitions.push(match end.await {
                Ok((leader_epoch, end_offset)) if leader_epoch == asked.leader_epoch => {
                    EpochEndOffset { leader_epoch, end_offset, ..unknown }
                }
                Ok(_) => unknown,
                Err(error) => EpochEndOffset { error_code: error.code(), ..unknown },
            });
        }
        response.topics.push(OffsetForLeaderTopicResult { topic: topic.topic, partitions });
    }
    response
}

fn current_end(shard: &Shard, key: PartitionKey) -> Result<(i32, i64), PartitionError> {
    let partition = shard.partition(key)?;
    Ok((partition.leader_epoch(), partition.log()?.end_offset()))
}
