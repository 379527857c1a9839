//! AlterClientQuotas: sets and removes the quotas of users and client ids.

pub use super::describe_client_quotas::EntityData;
use crate::{ErrorCode, Float64, api::api, wire_structs};

api!(
    ALTER_CLIENT_QUOTAS: AlterClientQuotasRequest => AlterClientQuotasResponse,
    versions 0..=1, flexible 1..
);

wire_structs! {
    pub struct AlterClientQuotasRequest {
        entries: Vec<EntryData>,
        validate_only: bool,
    }

    pub struct EntryData {
        entity: Vec<EntityData>,
        ops: Vec<OpData>,
    }

    pub struct OpData {
        key: String,
        value: Float64,
        remove: bool,
    }

    pub struct AlterClientQuotasResponse {
        throttle_time_ms: i32,
        entries: Vec<EntryResult>,
    }

    pub struct EntryResult {
        error_code: ErrorCode,
        error_message: Option<String>,
        entity: Vec<EntityData>,
    }
}
