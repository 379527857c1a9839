//! Heartbeat: keeps a member of a classic group alive, and tells it of a rebalance.

use crate::{ErrorCode, api::api, wire_structs};

api!(HEARTBEAT: HeartbeatRequest => HeartbeatResponse, versions 0..=4, flexible 4..);

wire_structs! {
    pub struct HeartbeatRequest {
        group_id: String,
        generation_id: i32,
        member_id: String,
        group_instance_id: Option<String> [3..],
    }

    pub struct HeartbeatResponse {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode,
    }
}
