//! OffsetCommit, versions 0 to 10.
//!
//! - The answer leaves once the offsets are in `__consumer_offsets`, in every version.
//! - A negative generation commits from outside the group, which must then have no members.
//! - Versions 2 to 4 can set a retention of their own. Version 1's timestamp is not used.
//! - Members on the consumer protocol need version 9, and from version 10 topics are named by id.

use ringlog_authorizer::Operation;
use ringlog_protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetCommitResponsePartition,
    OffsetCommitResponseTopic,
};

use super::Context;
use super::coordinated::{route, set_results};

pub(super) async fn handle(
    context: Context,
    mut request: OffsetCommitRequest,
) -> OffsetCommitResponse {
    let groups = &context.services.groups;
    let route = route(&context, Operation::Read, &request.group_id);
    let topics = request.topics.iter_mut().map(|topic| {
        let admission = route.and_then(|_| {
            context.require_by_name_or_id(Operation::Read, &topic.name, topic.topic_id)
        });
        let error_code = admission.err().unwrap_or_default();
        let partitions = topic.partitions.iter().map(|commit| OffsetCommitResponsePartition {
            partition_index: commit.partition_index,
            error_code,
        });
        let partitions = partitions.collect();
        if error_code.is_error() {
            topic.partitions.clear();
        }
        OffsetCommitResponseTopic { name: topic.name.clone(), topic_id: topic.topic_id, partitions }
    });
    let mut topics: Vec<_> = topics.collect();

    let version = context.version;
    let outcomes = async {
        groups
            .run(route?, move |coordinator, now| coordinator.commit(now, version, request))
            .await?
    };
    let partitions = topics.iter_mut().flat_map(|topic| &mut topic.partitions);
    set_results(partitions.map(|partition| &mut partition.error_code), outcomes).await;
    OffsetCommitResponse { topics, ..Default::default() }
}
