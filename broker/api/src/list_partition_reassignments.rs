//! ListPartitionReassignments, version 0.
//!
//! - A null list means every move in progress. Partitions that do not exist or are not moving are left out.
//! - Any node answers from its own metadata, so `kafka-topics --describe`, which asks, works without a controller.

use std::collections::{BTreeMap, BTreeSet};

use ringlog_authorizer::{Operation, Resource};
use ringlog_protocol::NodeId;
use ringlog_protocol::messages::list_partition_reassignments::{
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
    OngoingPartitionReassignment, OngoingTopicReassignment,
};

use super::Context;

pub(super) async fn handle(
    context: Context,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    if let Err(denied) = context.require(Operation::Describe, Resource::Cluster) {
        let (error_code, error_message) = (denied.code(), Some(denied.to_string()));
        return ListPartitionReassignmentsResponse {
            error_code,
            error_message,
            ..Default::default()
        };
    }
    let image = context.shard.image();
    let keys: BTreeSet<_> = match &request.topics {
        None => image.reassigning().collect(),
        Some(asked) => (asked.iter())
            .filter_map(|asked| Some((image.topic(&asked.name)?, &asked.partition_indexes)))
            .flat_map(|(topic, indexes)| indexes.iter().map(|&index| topic.key(index)))
            .filter(|&key| image.partition(key).is_some_and(|partition| partition.is_reassigning()))
            .collect(),
    };
    let mut by_name: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for key in keys {
        let topic = image.topic_by_id(key.topic_id).expect("the keys are the image's");
        let partition = &topic.partitions[key.index as usize];
        by_name.entry(&topic.name).or_default().push(OngoingPartitionReassignment {
            partition_index: key.index,
            replicas: NodeId::to_wire(&partition.replicas),
            adding_replicas: NodeId::to_wire(&partition.adding),
            removing_replicas: NodeId::to_wire(&partition.removing),
        });
    }
    let topics = by_name
        .into_iter()
        .map(|(name, partitions)| OngoingTopicReassignment { name: name.to_owned(), partitions });
    ListPartitionReassignmentsResponse { topics: topics.collect(), ..Default::default() }
}
