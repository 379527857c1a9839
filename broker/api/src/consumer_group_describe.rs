//! ConsumerGroupDescribe, versions 0 and 1: groups on the consumer protocol.
//!
//! - Any other group gets `GROUP_ID_NOT_FOUND`, on which clients try DescribeGroups.
//! - A group that is assigned a topic which the client may not describe gets `TOPIC_AUTHORIZATION_FAILED`.

use ringlog_authorizer::{Operation, Resource};
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::consumer_group_describe::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, DescribedGroup,
};

use super::Context;
use super::coordinated::for_each_group;

pub(super) async fn handle(
    context: Context,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let results = for_each_group(
        &context,
        Operation::Describe,
        request.group_ids,
        String::as_str,
        |coordinator, _, id| Ok(coordinator.describe_consumer(&id)),
    );
    let groups = results.await.into_iter().map(|(group_id, result)| {
        match result.and_then(|group| screen(&context, group)) {
            Ok(group) => {
                let is_asked = request.include_authorized_operations;
                let authorized_operations =
                    context.authorized_operations(is_asked, Resource::Group(&group_id));
                DescribedGroup { authorized_operations, ..group }
            }
            Err(error_code) => DescribedGroup { group_id, error_code, ..Default::default() },
        }
    });
    ConsumerGroupDescribeResponse { groups: groups.collect(), ..Default::default() }
}

fn screen(context: &Context, group: DescribedGroup) -> Result<DescribedGroup, ErrorCode> {
    let assignments = group.members.iter().flat_map(|it| [&it.assignment, &it.target_assignment]);
    for topic in assignments.flat_map(|assignment| &assignment.topic_partitions) {
        context.require(Operation::Describe, Resource::Topic(&topic.topic_name))?;
    }
    Ok(group)
}
