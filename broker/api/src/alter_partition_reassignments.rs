//! AlterPartitionReassignments, versions 0 and 1.
//!
//! - The reply leaves when the moves have begun. A new target replaces that of a move in progress, and null cancels it.
//! - A target of another length changes the replication factor, unless the request (from version 1) forbids that.

use ringlog_authorizer::{Operation, Resource};
use ringlog_controller::{Controller, ControllerError};
use ringlog_protocol::NodeId;
use ringlog_protocol::messages::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse, ReassignablePartition,
    ReassignablePartitionResponse, ReassignableTopicResponse,
};

use super::Context;
use super::admin::{self, ActiveController, ControllerRequest};

pub(super) async fn handle(
    context: Context,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let admission = context.require(Operation::Alter, Resource::Cluster);
    let response = admin::forward_if(&context, admission, &request).await;
    if response.error_code.is_error() {
        context.audit("move partitions", response.error_code);
    }
    for (asked, answered) in request.topics.iter().zip(&response.responses) {
        let topic = Resource::Topic(&asked.name);
        for (partition, result) in asked.partitions.iter().zip(&answered.partitions) {
            let index = partition.partition_index;
            let what = match partition.replicas.as_ref().filter(|_| result.error_code.is_ok()) {
                Some(nodes) => format!("move partition {index} of {topic} to the nodes {nodes:?}"),
                None if partition.replicas.is_some() => {
                    format!("move partition {index} of {topic}")
                }
                None => format!("stop moving partition {index} of {topic}"),
            };
            context.audit(what, result.error_code);
        }
    }
    response
}

impl ControllerRequest for AlterPartitionReassignmentsRequest {
    fn respond(self, active: ActiveController<'_>, _: i16) -> AlterPartitionReassignmentsResponse {
        let may_resize = self.allow_replication_factor_change;
        let named = self.topics.iter().map(|topic| topic.partitions.len()).sum();
        let responses = admin::check_partition_count(named).and(active).map(|controller| {
            let topics = self.topics.into_iter().map(|topic| {
                let partitions = topic.partitions.iter().map(|asked| {
                    let (error_code, error_message) =
                        admin::api_error(&alter(controller, &topic.name, asked, may_resize));
                    let partition_index = asked.partition_index;
                    ReassignablePartitionResponse { partition_index, error_code, error_message }
                });
                ReassignableTopicResponse { partitions: partitions.collect(), name: topic.name }
            });
            topics.collect()
        });
        let (error_code, error_message) = admin::api_error(&responses);
        AlterPartitionReassignmentsResponse {
            allow_replication_factor_change: may_resize,
            error_code,
            error_message,
            responses: responses.unwrap_or_default(),
            ..Default::default()
        }
    }
}

fn alter(
    controller: &mut Controller,
    topic: &str,
    asked: &ReassignablePartition,
    may_resize: bool,
) -> Result<(), ControllerError> {
    let key = controller.topic_named(topic)?.key(asked.partition_index);
    let Some(target) = &asked.replicas else { return controller.cancel_reassignment(key) };
    let (from, to) = (controller.partition(key)?.target().len(), target.len());
    if from != to && !may_resize {
        return Err(ControllerError::ReplicationFactorChange { from, to });
    }
    controller.reassign(key, &NodeId::from_wire(target))
}
