//! OffsetFetch, versions 0 to 10.
//!
//! - A partition without a commit has offset -1 and no error, also if the group does not exist.
//! - From version 2 a null list of topics asks for all, and an error is the group's, where before it
//!   is repeated for each partition.
//! - From version 7 a client may require stable offsets, and then gets `UNSTABLE_OFFSET_COMMIT` for a
//!   partition whose offset an open transaction has written.
//! - From version 8 a request covers several groups, and from version 10 topics are named by id.

use ringlog_authorizer::{Operation, Resource};
use ringlog_protocol::messages::offset_fetch::*;

use super::Context;
use super::coordinated::for_each_group;

const FIRST_WITH_GROUP_ERROR: i16 = 2;
const FIRST_WITH_GROUPS: i16 = 8;

pub(super) async fn handle(context: Context, request: OffsetFetchRequest) -> OffsetFetchResponse {
    if context.version >= FIRST_WITH_GROUPS {
        return OffsetFetchResponse {
            groups: fetch(&context, request.groups, request.require_stable).await,
            ..Default::default()
        };
    }
    let wanted = |topic: &OffsetFetchRequestTopic| OffsetFetchRequestTopics {
        name: topic.name.clone(),
        partition_indexes: topic.partition_indexes.clone(),
        ..Default::default()
    };
    let topics = request.topics.as_ref().map(|topics| topics.iter().map(wanted).collect());
    let group =
        OffsetFetchRequestGroup { group_id: request.group_id, topics, ..Default::default() };
    let OffsetFetchResponseGroup { topics, error_code, .. } =
        fetch(&context, vec![group], request.require_stable).await.remove(0);

    let topics = if error_code.is_error() && context.version < FIRST_WITH_GROUP_ERROR {
        let refuse = |partition_index| OffsetFetchResponsePartition {
            partition_index,
            committed_offset: -1,
            metadata: Some(String::new()),
            error_code,
            ..Default::default()
        };
        let refused = request.topics.into_iter().flatten().map(|topic| OffsetFetchResponseTopic {
            name: topic.name,
            partitions: topic.partition_indexes.into_iter().map(refuse).collect(),
        });
        refused.collect()
    } else {
        topics.into_iter().map(in_old_shape).collect()
    };
    OffsetFetchResponse { topics, error_code, ..Default::default() }
}

async fn fetch(
    context: &Context,
    groups: Vec<OffsetFetchRequestGroup>,
    require_stable: bool,
) -> Vec<OffsetFetchResponseGroup> {
    let results = for_each_group(
        context,
        Operation::Describe,
        groups,
        |group| &group.group_id,
        move |coordinator, _, group| {
            let wants_all = group.topics.is_none();
            Ok((coordinator.fetch_offsets(group, require_stable)?, wants_all))
        },
    );
    let response = |(group_id, result)| match result {
        Ok((topics, wants_all)) => {
            let topics = screen(context, topics, wants_all);
            OffsetFetchResponseGroup { group_id, topics, ..Default::default() }
        }
        Err(error_code) => OffsetFetchResponseGroup { group_id, error_code, ..Default::default() },
    };
    results.await.into_iter().map(response).collect()
}

/// A topic that the client may not describe is left out, or refused if it was asked for.
fn screen(
    context: &Context,
    mut topics: Vec<OffsetFetchResponseTopics>,
    wants_all: bool,
) -> Vec<OffsetFetchResponseTopics> {
    if wants_all {
        topics.retain(|topic| context.holds(Operation::Describe, Resource::Topic(&topic.name)));
        return topics;
    }
    for topic in &mut topics {
        let admission =
            context.require_by_name_or_id(Operation::Describe, &topic.name, topic.topic_id);
        let Err(error_code) = admission else { continue };
        for partition in &mut topic.partitions {
            *partition = OffsetFetchResponsePartitions {
                partition_index: partition.partition_index,
                committed_offset: -1,
                metadata: Some(String::new()),
                error_code,
                ..Default::default()
            };
        }
    }
    topics
}

fn in_old_shape(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|partition| OffsetFetchResponsePartition {
        partition_index: partition.partition_index,
        committed_offset: partition.committed_offset,
        committed_leader_epoch: partition.committed_leader_epoch,
        metadata: partition.metadata,
        error_code: partition.error_code,
    });
    OffsetFetchResponseTopic { name: topic.name, partitions: partitions.collect() }
}
