//! OffsetCommit, versions 0 to 10.
//!
//! - The answer leaves once the offsets are in `__consumer_offsets`, in every version.
//! - A negative generation commits from outside the group, which must then have no members.
//! - Versions 2 to 4 can set a retention of their own. Version 1's timestamp is not used.
//! - Members on the consumer protocol need version 9, and from version 10 topics are named by id.

use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetCommitResponsePartition,
    OffsetCommitResponseTopic,
};

use super::Context;
use super::coordinated::route;

pub(super) async fn handle(context: Context, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|commit| OffsetCommitResponsePartition {
            partition_index: commit.partition_index,
            error_code: ErrorCode::NONE,
        });
        OffsetCommitResponseTopic {
            name: topic.name.clone(),
            topic_id: topic.topic_id,
            partitions: partitions.collect(),
        }
    });
    let mut topics: Vec<_> = topics.collect();

    let version = context.version;
    let outcomes = async {
        let route = route(&context, &request.group_id)?;
        route
            .run(&context.shard, move |coordinator, now| coordinator.commit(now, version, request))
            .await?
    };
    let outcomes = outcomes.await;
    for (place, partition) in topics.iter_mut().flat_map(|topic| &mut topic.partitions).enumerate()
    {
        partition.error_code = outcomes.as_ref().map_or_else(|code| *code, |codes| codes[place]);
    }
    OffsetCommitResponse { topics, ..Default::default() }
}
