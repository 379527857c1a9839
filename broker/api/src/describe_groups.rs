//! DescribeGroups, versions 0 to 6: classic groups.
//!
//! - A group that does not exist, or runs the consumer protocol, is in the state `Dead`. From
//!   version 6 it also has `GROUP_ID_NOT_FOUND`.

use ringlog_authorizer::{Operation, Resource};
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::describe_groups::{
    DescribeGroupsRequest, DescribeGroupsResponse, DescribedGroup,
};

use super::Context;
use super::coordinated::for_each_group;

const FIRST_WITH_NOT_FOUND: i16 = 6;

pub(super) async fn handle(
    context: Context,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let results = for_each_group(
        &context,
        Operation::Describe,
        request.groups,
        String::as_str,
        |coordinator, _, id| Ok(coordinator.describe_classic(&id)),
    );
    let groups = results.await.into_iter().map(|(group_id, result)| match result {
        Ok(mut group) => {
            if context.version < FIRST_WITH_NOT_FOUND {
                group.error_code = ErrorCode::NONE;
            }
            group.authorized_operations = context.authorized_operations(
                request.include_authorized_operations,
                Resource::Group(&group_id),
            );
            group
        }
        Err(error_code) => DescribedGroup { group_id, error_code, ..Default::default() },
    });
    DescribeGroupsResponse { groups: groups.collect(), ..Default::default() }
}
