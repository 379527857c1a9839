//! OffsetDelete, version 0.
//!
//! - Offsets of a topic that a member subscribes to stay, with `GROUP_SUBSCRIBED_TO_TOPIC`.
//! - A group whose members are not consumers must be empty.

use ringlog_authorizer::{Operation, Resource};
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::offset_delete::*;

use super::coordinated::route;
use super::{Context, admin};

pub(super) async fn handle(context: Context, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let group_id = request.group_id.clone();
    let group = Resource::Group(&group_id);
    match delete(&context, request).await {
        Ok(topics) => {
            for OffsetDeleteResponseTopic { name, partitions } in &topics {
                let topic = Resource::Topic(name);
                // One line for a topic, which says "done" if any of its offsets went.
                let codes = partitions.iter().map(|partition| partition.error_code);
                let Some(outcome) = codes.min_by_key(|code| code.is_error()) else { continue };
                context.audit(format_args!("delete offsets of {group} on {topic}"), outcome);
            }
            OffsetDeleteResponse { topics, ..Default::default() }
        }
        Err(error_code) => {
            context.audit(format_args!("delete offsets of {group}"), error_code);
            OffsetDeleteResponse { error_code, ..Default::default() }
        }
    }
}

async fn delete(
    context: &Context,
    mut request: OffsetDeleteRequest,
) -> Result<Vec<OffsetDeleteResponseTopic>, ErrorCode> {
    let groups = &context.services.groups;
    let route = route(context, Operation::Delete, &request.group_id)?;
    let denied = admin::take_denied(
        &mut request.topics,
        |topic| Ok(context.require(Operation::Read, Resource::Topic(&topic.name))?),
        |topic, (error_code, _)| {
            let partitions = topic.partitions.iter().map(|asked| OffsetDeleteResponsePartition {
                partition_index: asked.partition_index,
                error_code,
            });
            OffsetDeleteResponseTopic { partitions: partitions.collect(), name: topic.name }
        },
    );
    let deleted = groups.run(route, |coordinator, now| coordinator.delete_offsets(now, request));
    let mut topics = deleted.await??;
    topics.extend(denied);
    Ok(topics)
}
