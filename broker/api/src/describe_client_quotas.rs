//! DescribeClientQuotas, versions 0 and 1. It needs DescribeConfigs on the cluster.
//!
//! - An entity matches if it has each part that the filter names, and with `strict` no other.
//! - No address has a quota, so a filter for `ip` matches nothing.

use ringlog_authorizer::{Operation, Resource};
use ringlog_config::Quoted;
use ringlog_controller::ControllerError;
use ringlog_metadata::{ClientQuotas, QuotaEntity, QuotaType, Rates};
use ringlog_protocol::Float64;
use ringlog_protocol::messages::describe_client_quotas::{
    ComponentData, DescribeClientQuotasRequest, DescribeClientQuotasResponse, EntityData,
    EntryData, ValueData,
};

use super::{Context, admin};

pub(super) const USER: &str = "user";
pub(super) const CLIENT_ID: &str = "client-id";
pub(super) const ADDRESS: &str = "ip";

const MATCH_NAME: i8 = 0;
const MATCH_DEFAULT: i8 = 1;
const MATCH_ANY: i8 = 2;

pub(super) async fn handle(
    context: Context,
    request: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let outcome = context
        .require(Operation::DescribeConfigs, Resource::Cluster)
        .map_err(ControllerError::from)
        .and_then(|()| check(&request.components))
        .map(|()| matching(context.shard.image().client_quotas(), &request));
    let (error_code, error_message) = admin::api_error(&outcome);
    let entries = outcome.ok();
    DescribeClientQuotasResponse { error_code, error_message, entries, ..Default::default() }
}

fn check(components: &[ComponentData]) -> Result<(), ControllerError> {
    for (position, component) in components.iter().enumerate() {
        let kind = &component.entity_type;
        let failure = match (component.match_type, &component.r#match) {
            _ if ![USER, CLIENT_ID, ADDRESS].contains(&&**kind) => "is not a type of entity",
            _ if components[..position].iter().any(|it| it.entity_type == *kind) => {
                "is named twice"
            }
            (MATCH_NAME, Some(_)) | (MATCH_DEFAULT | MATCH_ANY, None) => continue,
            _ => "must be matched by a name, as the default, or as any",
        };
        return Err(ControllerError::Request(format!("{} {failure}", Quoted(kind))));
    }
    Ok(())
}

fn matching(quotas: &ClientQuotas, request: &DescribeClientQuotasRequest) -> Vec<EntryData> {
    let is_wanted = |entity: &QuotaEntity| {
        let is_met = |component: &ComponentData| {
            parts(entity).any(|(kind, name)| {
                kind == component.entity_type
                    && (component.match_type == MATCH_ANY || *name == component.r#match)
            })
        };
        request.components.iter().all(is_met)
            && (!request.strict || parts(entity).count() == request.components.len())
    };
    quotas.iter().filter(|(entity, _)| is_wanted(entity)).map(entry).collect()
}

fn parts(entity: &QuotaEntity) -> impl Iterator<Item = (&'static str, &Option<String>)> {
    let parts = [(USER, &entity.user), (CLIENT_ID, &entity.client_id)];
    parts.into_iter().filter_map(|(kind, part)| Some((kind, part.as_ref()?)))
}

fn entry((entity, rates): (&QuotaEntity, &Rates)) -> EntryData {
    let entity = parts(entity)
        .map(|(kind, name)| EntityData { entity_type: kind.to_owned(), entity_name: name.clone() });
    let values = QuotaType::ALL.into_iter().zip(*rates).filter_map(|(quota_type, rate)| {
        Some(ValueData { key: quota_type.key().to_owned(), value: Float64(rate? as f64) })
    });
    EntryData { entity: entity.collect(), values: values.collect() }
}
