//! DeleteGroups, versions 0 to 3.
//!
//! - Only a group without members can be deleted. Its offsets go with it.

use ringlog_authorizer::{Operation, Resource};
use ringlog_protocol::messages::delete_groups::{
    DeletableGroupResult, DeleteGroupsRequest, DeleteGroupsResponse,
};

use super::Context;
use super::coordinated::for_each_group;

pub(super) async fn handle(context: Context, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let results = for_each_group(
        &context,
        Operation::Delete,
        request.groups_names,
        String::as_str,
        |coordinator, now, id| coordinator.delete(now, &id),
    );
    let results = results.await.into_iter().map(|(group_id, result)| DeletableGroupResult {
        group_id,
        error_code: result.err().unwrap_or_default(),
        error_message: None,
    });
    let results: Vec<_> = results.collect();
    for result in &results {
        context
            .audit(format_args!("delete {}", Resource::Group(&result.group_id)), result.error_code);
    }
    DeleteGroupsResponse { results, ..Default::default() }
}
