//! SyncGroup: the second phase of a classic rebalance, in which the leader's assignment reaches
//! every member.

use bytes::Bytes;

use crate::{ErrorCode, api::api, wire_structs};

api!(SYNC_GROUP: SyncGroupRequest => SyncGroupResponse, versions 0..=5, flexible 4..);

wire_structs! {
    pub struct SyncGroupRequest {
        group_id: String,
        generation_id: i32,
        member_id: String,
        group_instance_id: Option<String> [3..],
        protocol_type: Option<String> [5..],
        protocol_name: Option<String> [5..],
        assignments: Vec<SyncGroupRequestAssignment>,
    }

    pub struct SyncGroupRequestAssignment {
        member_id: String,
        assignment: Bytes,
    }

    pub struct SyncGroupResponse {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode,
        protocol_type: Option<String> [5..],
        protocol_name: Option<String> [5..],
        assignment: Bytes,
    }
}
