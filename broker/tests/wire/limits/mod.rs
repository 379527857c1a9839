//! What keeps one client from crowding out the others: quotas, and limits on connections.

mod connections;
mod metrics;
mod quota_admin;
mod throttling;

use ringlog_protocol::Float64;
use ringlog_protocol::messages::alter_client_quotas::*;

use crate::support::*;

const PRODUCE: &str = "producer_byte_rate";
const FETCH: &str = "consumer_byte_rate";

/// Each part's type, and its name unless it is the default.
type Entity<'a> = &'a [(&'a str, Option<&'a str>)];

/// Sets a rate, or removes it.
fn change(entity: Entity<'_>, key: &str, rate: Option<f64>) -> AlterClientQuotasRequest {
    let part = |&(kind, name): &(&str, Option<&str>)| EntityData {
        entity_type: kind.into(),
        entity_name: name.map(Into::into),
    };
    let op =
        OpData { key: key.into(), value: Float64(rate.unwrap_or(0.0)), remove: rate.is_none() };
    let entry = EntryData { entity: entity.iter().map(part).collect(), ops: vec![op] };
    AlterClientQuotasRequest { entries: vec![entry], validate_only: false }
}

#[track_caller]
fn set_quota(admin: &mut Connection, entity: Entity<'_>, key: &str, rate: Option<f64>) {
    let result = only(admin.ask(&change(entity, key, rate)).entries);
    assert_eq!(result.error_code, ErrorCode::NONE, "{:?}", result.error_message);
}
