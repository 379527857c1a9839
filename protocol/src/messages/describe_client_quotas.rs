//! DescribeClientQuotas: the quotas of the users and client ids that a filter matches.

use crate::{ErrorCode, Float64, api::api, wire_structs};

api!(
    DESCRIBE_CLIENT_QUOTAS: DescribeClientQuotasRequest => DescribeClientQuotasResponse,
    versions 0..=1, flexible 1..
);

wire_structs! {
    pub struct DescribeClientQuotasRequest {
        components: Vec<ComponentData>,
        /// Leaves out entities that have a part which no component names.
        strict: bool,
    }

    pub struct ComponentData {
        entity_type: String,
        /// 0 for the name in `match`, 1 for the default, 2 for any.
        match_type: i8,
        r#match: Option<String>,
    }

    pub struct DescribeClientQuotasResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        entries: Option<Vec<EntryData>>,
    }

    pub struct EntryData {
        entity: Vec<EntityData>,
        values: Vec<ValueData>,
    }

    pub struct EntityData {
        entity_type: String,
        /// Null for the default.
        entity_name: Option<String>,
    }

    pub struct ValueData {
        key: String,
        value: Float64,
    }
}
