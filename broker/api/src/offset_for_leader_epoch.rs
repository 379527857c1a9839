//! OffsetForLeaderEpoch, versions 0 to 4.
//!
//! - The leader answers with the last epoch that it has at or before the one asked for, and with
//!   where that ends: at the start of the next, or for the current one at the end of the log.
//! - A later epoch is unknown, which is said by -1 for both epoch and offset, without an error.

use ringlog_protocol::LeaderEpoch;
use ringlog_protocol::messages::offset_for_leader_epoch::{
    EpochEndOffset, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse,
    OffsetForLeaderTopicResult,
};
use ringlog_shard::{PartitionError, PartitionKey, Shard};
use ringlog_storage::EpochEnd;

use super::{Context, target};

pub(super) async fn handle(
    context: Context,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let mut response = OffsetForLeaderEpochResponse::default();
    for topic in request.topics {
        let admission = context.require_describe_offsets(&topic.topic);
        let mut partitions = Vec::new();
        for asked in topic.partitions {
            let unknown = EpochEndOffset { partition: asked.partition, ..Default::default() };
            let end = target::visit(
                &context,
                &topic.topic,
                asked.partition,
                LeaderEpoch(asked.current_leader_epoch),
                move |shard, key| end_of(shard, key, LeaderEpoch(asked.leader_epoch)),
            );
            partitions.push(
                match async {
                    admission?;
                    end.await
                }
                .await
                {
                    Ok(Some(EpochEnd { epoch, end_offset })) => EpochEndOffset {
                        leader_epoch: epoch.0,
                        end_offset: end_offset.0,
                        ..unknown
                    },
                    Ok(None) => unknown,
                    Err(error) => EpochEndOffset { error_code: error.code(), ..unknown },
                },
            );
        }
        response.topics.push(OffsetForLeaderTopicResult { topic: topic.topic, partitions });
    }
    response
}

fn end_of(
    shard: &Shard,
    key: PartitionKey,
    epoch: LeaderEpoch,
) -> Result<Option<EpochEnd>, PartitionError> {
    let partition = shard.led_partition(key)?;
    let log = partition.log()?;
    Ok(log.epochs().end_of(epoch, log.end_offset()))
}
