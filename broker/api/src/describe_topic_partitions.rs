//! DescribeTopicPartitions, version 0.
//!
//! - Topics come in the order of their names, a page of partitions at a time; an empty list means all topics.
//! - A page holds what the request allows, and no more than `max.request.partition.size.limit`.
//! - Nothing is created.

use ringlog_authorizer::{Operation, Resource};
use ringlog_controller::check_topic_name;
use ringlog_metadata::{Image, NO_LEADER, Topic};
use ringlog_protocol::messages::describe_topic_partitions::{
    Cursor, DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse,
    DescribeTopicPartitionsResponsePartition as PartitionEntry,
    DescribeTopicPartitionsResponseTopic as TopicEntry,
};
use ringlog_protocol::{ErrorCode, NodeId};

use super::Context;
use super::brokers::ReachableBrokers;

pub(super) async fn handle(
    context: Context,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let image = context.shard.image();
    let mut response = DescribeTopicPartitionsResponse::default();
    let is_listed = |name: &str| {
        request.topics.is_empty() || request.topics.iter().any(|topic| topic.name == name)
    };
    let (first_name, first_index) = match &request.cursor {
        None => ("", 0),
        Some(cursor) if cursor.partition_index >= 0 && is_listed(&cursor.topic_name) => {
            (&*cursor.topic_name, cursor.partition_index)
        }
        Some(_) => {
            response.topics = request
                .topics
                .iter()
                .map(|topic| failed(&topic.name, ErrorCode::INVALID_REQUEST))
                .collect();
            return response;
        }
    };

    let page_limit = context.shard.config().max_request_partition_size_limit as i32;
    let mut room = request.response_partition_limit.clamp(1, page_limit);
    for name in names_from(&context, &image, &request, first_name, room as usize) {
        if let Err(denied) = context.require(Operation::Describe, Resource::Topic(name)) {
            response.topics.push(failed(name, denied.code()));
            continue;
        }
        let Some(topic) = image.topic(name) else {
            let code = check_topic_name(name)
                .map_or_else(|bad| bad.code(), |()| ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
            response.topics.push(failed(name, code));
            continue;
        };
        let count = topic.indexes().end;
        let start = if name == first_name { first_index.min(count) } else { 0 };
        let end = start + room.min(count - start);
        if room > 0 {
            response.topics.push(TopicEntry {
                topic_authorized_operations: context
                    .authorized_operations(true, Resource::Topic(name)),
                ..describe(topic, start..end, &ReachableBrokers::new(&image, &context))
            });
        }
        room -= end - start;
        if end < count {
            response.next_cursor =
                Some(Cursor { topic_name: name.to_owned(), partition_index: end });
            break;
        }
    }
    response
}

/// The names that the page can draw on, in order.
fn names_from<'a>(
    context: &Context,
    image: &'a Image,
    request: &'a DescribeTopicPartitionsRequest,
    first: &str,
    room: usize,
) -> Vec<&'a str> {
    let mut names: Vec<&str> =
        request.topics.iter().map(|topic| &*topic.name).filter(|name| *name >= first).collect();
    if request.topics.is_empty() {
        let is_wanted = |name: &&str| {
            *name >= first && context.holds(Operation::Describe, Resource::Topic(name))
        };
        names.extend(image.topics().map(|topic| &*topic.name).filter(is_wanted));
        // Every topic but the first fills at least one place, and one more gives the next cursor.
        let needed = room + 2;
        if names.len() > needed {
            names.select_nth_unstable(needed);
            names.truncate(needed);
        }
    }
    names.sort_unstable();
    names.dedup();
    names
}

fn describe(
    topic: &Topic,
    indexes: std::ops::Range<i32>,
    reachable: &ReachableBrokers<'_>,
) -> TopicEntry {
    let partitions = indexes.map(|index| {
        let partition = &topic.partitions[index as usize];
        PartitionEntry {
            partition_index: index,
            leader_id: reachable.leader(partition).map_or(NO_LEADER.0, |leader| leader.broker.id.0),
            leader_epoch: partition.leader_epoch.0,
            replica_nodes: NodeId::to_wire(&partition.replicas),
            isr_nodes: NodeId::to_wire(&partition.isr),
            eligible_leader_replicas: Some(NodeId::to_wire(&partition.eligible)),
            last_known_elr: Some(NodeId::to_wire(&partition.last_known)),
            offline_replicas: reachable.offline_replicas(partition).map(|id| id.0).collect(),
            ..Default::default()
        }
    });
    TopicEntry {
        error_code: ErrorCode::NONE,
        name: Some(topic.name.to_string()),
        topic_id: topic.id,
        is_internal: topic.is_internal(),
        partitions: partitions.collect(),
        ..Default::default()
    }
}

fn failed(name: &str, error_code: ErrorCode) -> TopicEntry {
    TopicEntry { error_code, name: Some(name.to_owned()), ..Default::default() }
}
