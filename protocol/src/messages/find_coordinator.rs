//! FindCoordinator: names the broker in charge of a group or a transactional id. From version 4 one
//! request covers several keys.

use crate::{ErrorCode, api::api, wire_structs};

api!(
    FIND_COORDINATOR: FindCoordinatorRequest => FindCoordinatorResponse,
    versions 0..=6, flexible 3..
);

wire_structs! {
    pub struct FindCoordinatorRequest {
        key: String [0..=3],
        key_type: i8 [1..],
        coordinator_keys: Vec<String> [4..],
    }

    pub struct FindCoordinatorResponse {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode [0..=3],
        error_message: Option<String> [1..=3],
        node_id: i32 [0..=3],
        host: String [0..=3],
        port: i32 [0..=3],
        coordinators: Vec<Coordinator> [4..],
    }

    pub struct Coordinator {
        key: String,
        node_id: i32,
        host: String,
        port: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}
