//! ConsumerGroupHeartbeat, versions 0 and 1.
//!
//! - Epoch 0 joins, -1 leaves, and -2 leaves while keeping a static member's partitions.
//! - From version 1 the member makes up its own id, and may subscribe by regular expression.
//! - The client must be allowed to describe the topics that it names. An expression matches only such topics.
//! - Joining a classic group moves it to the consumer protocol.

use ringlog_authorizer::{Operation, Resource};
use ringlog_protocol::messages::consumer_group_heartbeat::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
};

use super::Context;
use super::coordinated::{OwnedCaller, route};

pub(super) async fn handle(
    context: Context,
    request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let groups = &context.services.groups;
    let sender = OwnedCaller::of(&context);
    let response = async {
        let route = route(&context, Operation::Read, &request.group_id)?;
        for name in request.subscribed_topic_names.iter().flatten() {
            context.require(Operation::Describe, Resource::Topic(name))?;
        }
        groups
            .run(route, move |coordinator, now| {
                coordinator.consumer_heartbeat(now, sender.caller(), request)
            })
            .await
    };
    response.await.unwrap_or_else(|error_code| ConsumerGroupHeartbeatResponse {
        error_code,
        ..Default::default()
    })
}
