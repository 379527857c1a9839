//! LeaveGroup: removes members from a classic group.

use crate::{ErrorCode, api::api, wire_structs};

api!(LEAVE_GROUP: LeaveGroupRequest => LeaveGroupResponse, versions 0..=5, flexible 4..);

wire_structs! {
    pub struct LeaveGroupRequest {
        group_id: String,
        member_id: String [0..=2],
        members: Vec<MemberIdentity> [3..],
    }

    pub struct MemberIdentity {
        member_id: String,
        group_instance_id: Option<String>,
        reason: Option<String> [5..],
    }

    pub struct LeaveGroupResponse {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode,
        members: Vec<MemberResponse> [3..],
    }

    pub struct MemberResponse {
        member_id: String,
        group_instance_id: Option<String>,
        error_code: ErrorCode,
    }
}
