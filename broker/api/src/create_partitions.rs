//! CreatePartitions, versions 0 to 3.
//!
//! - The count is the new total, and must be more than the topic has.
//! - The reply leaves when this node knows the new partitions, and has opened its share of them.

use ringlog_authorizer::{Operation, Resource};
use ringlog_controller::{Controller, ControllerError};
use ringlog_protocol::NodeId;
use ringlog_protocol::messages::create_partitions::{
    CreatePartitionsRequest, CreatePartitionsResponse, CreatePartitionsTopic,
    CreatePartitionsTopicResult,
};

use super::Context;
use super::admin::{self, ActiveController, ControllerRequest};

pub(super) async fn handle(
    context: Context,
    mut request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let denied = admin::take_denied(
        &mut request.topics,
        |topic| Ok(context.require(Operation::Alter, Resource::Topic(&topic.name))?),
        |CreatePartitionsTopic { name, .. }, (error_code, error_message)| {
            CreatePartitionsTopicResult { name, error_code, error_message }
        },
    );
    let mut response = admin::forward_rest(&context, &request, &request.topics).await;
    response.results.extend(denied);
    for result in response.results.iter().filter(|_| !request.validate_only) {
        let topic = Resource::Topic(&result.name);
        context.audit(format_args!("add partitions to {topic}"), result.error_code);
    }
    response
}

impl ControllerRequest for CreatePartitionsRequest {
    fn respond(self, active: ActiveController<'_>, _: i16) -> CreatePartitionsResponse {
        let outcomes = admin::decide_each(
            active,
            self.topics,
            self.validate_only,
            |topic| topic.name.clone(),
            grow,
        );
        let results = outcomes.into_iter().map(|(name, outcome)| {
            let (error_code, error_message) = admin::api_error(&outcome);
            CreatePartitionsTopicResult { name, error_code, error_message }
        });
        CreatePartitionsResponse { results: results.collect(), ..Default::default() }
    }
}

fn grow(controller: &mut Controller, topic: CreatePartitionsTopic) -> Result<(), ControllerError> {
    // Some clients send an empty list where they mean null.
    let assignments = topic.assignments.filter(|assignments| !assignments.is_empty());
    let nodes = assignments.map(|assignments| {
        assignments.into_iter().map(|each| NodeId::from_wire(&each.broker_ids)).collect()
    });
    controller.add_partitions(&topic.name, topic.count, nodes)
}
