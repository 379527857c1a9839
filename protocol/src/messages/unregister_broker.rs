//! UnregisterBroker: has the cluster forget a broker that is gone for good.

use crate::{ErrorCode, api::api, wire_structs};

api!(
    UNREGISTER_BROKER: UnregisterBrokerRequest => UnregisterBrokerResponse,
    versions 0..=0, flexible 0..
);

wire_structs! {
    pub struct UnregisterBrokerRequest {
        broker_id: i32,
    }

    pub struct UnregisterBrokerResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}
