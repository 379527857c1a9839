//! EndTxn: commits or aborts a transaction. Version 5 also ends the producer's epoch, and its
//! response names the next one.

use crate::{ErrorCode, api::api, wire_structs};

api!(END_TXN: EndTxnRequest => EndTxnResponse, versions 0..=5, flexible 3..);

wire_structs! {
    pub struct EndTxnRequest {
        transactional_id: String,
        producer_id: i64,
        producer_epoch: i16,
        committed: bool,
    }

    pub struct EndTxnResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        producer_id: i64 [5..] = -1,
        producer_epoch: i16 [5..] = -1,
    }
}
