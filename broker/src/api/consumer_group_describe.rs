//! ConsumerGroupDescribe, versions 0 and 1: groups on the consumer protocol.
//!
//! - Any other group gets `GROUP_ID_NOT_FOUND`, on which clients try DescribeGroups.

use ringlog_protocol::messages::consumer_group_describe::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, DescribedGroup,
};

use super::Context;
use super::coordinated::{authorized_operations, for_each_group};

pub(super) async fn handle(
    context: Context,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let results =
        for_each_group(&context, request.group_ids, String::as_str, |coordinator, _, id| {
            Ok(coordinator.describe_consumer(&id))
        });
    let authorized_operations = authorized_operations(request.include_authorized_operations);
    let groups = results.await.into_iter().map(|(group_id, result)| match result {
        Ok(group) => DescribedGroup { authorized_operations, ..group },
        Err(error_code) => DescribedGroup { group_id, error_code, ..Default::default() },
    });
    ConsumerGroupDescribeResponse { groups: groups.collect(), ..Default::default() }
}
