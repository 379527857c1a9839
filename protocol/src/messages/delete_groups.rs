//! DeleteGroups: deletes empty groups with their offsets.

use crate::{ErrorCode, api::api, wire_structs};

api!(DELETE_GROUPS: DeleteGroupsRequest => DeleteGroupsResponse, versions 0..=3, flexible 2..);

wire_structs! {
    pub struct DeleteGroupsRequest {
        groups_names: Vec<String>,
    }

    pub struct DeleteGroupsResponse {
        throttle_time_ms: i32,
        results: Vec<DeletableGroupResult>,
    }

    pub struct DeletableGroupResult {
        group_id: String,
        error_code: ErrorCode,
        error_message: Option<String> [3..],
    }
}
