//! InitProducerId: gives an idempotent producer its id and epoch.

use crate::{ErrorCode, api::api, wire_structs};

api!(
    INIT_PRODUCER_ID: InitProducerIdRequest => InitProducerIdResponse,
    versions 0..=5, flexible 2..
);

wire_structs! {
    pub struct InitProducerIdRequest {
        transactional_id: Option<String>,
        transaction_timeout_ms: i32,
        producer_id: i64 [3..] = -1,
        producer_epoch: i16 [3..] = -1,
    }

    pub struct InitProducerIdResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        producer_id: i64 = -1,
        producer_epoch: i16,
    }
}
