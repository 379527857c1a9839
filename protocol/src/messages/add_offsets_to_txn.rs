//! AddOffsetsToTxn: tells the coordinator that a transaction will commit offsets of a group.

use crate::{ErrorCode, api::api, wire_structs};

api!(
    ADD_OFFSETS_TO_TXN: AddOffsetsToTxnRequest => AddOffsetsToTxnResponse,
    versions 0..=4, flexible 3..
);

wire_structs! {
    pub struct AddOffsetsToTxnRequest {
        transactional_id: String,
        producer_id: i64,
        producer_epoch: i16,
        group_id: String,
    }

    pub struct AddOffsetsToTxnResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
    }
}
