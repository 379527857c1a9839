//! ListGroups: the groups that a broker coordinates.

use crate::{ErrorCode, api::api, wire_structs};

api!(LIST_GROUPS: ListGroupsRequest => ListGroupsResponse, versions 0..=5, flexible 3..);

wire_structs! {
    pub struct ListGroupsRequest {
        states_filter: Vec<String> [4..],
        types_filter: Vec<String> [5..],
    }

    pub struct ListGroupsResponse {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode,
        groups: Vec<ListedGroup>,
    }

    pub struct ListedGroup {
        group_id: String,
        protocol_type: String,
        group_state: String [4..],
        group_type: String [5..],
    }
}
