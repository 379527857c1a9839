//! AlterClientQuotas, versions 0 and 1. It needs AlterConfigs on the cluster.
//!
//! - An entity is a user, a client id or both, each by name or as the default. Each succeeds or fails by itself.
//! - The quotas are `producer_byte_rate` and `consumer_byte_rate`, in whole bytes a second. Kafka's others would hold
//!   nobody back here, and are refused.

use ringlog_authorizer::{Operation, Resource};
use ringlog_config::Quoted;
use ringlog_controller::ControllerError;
use ringlog_metadata::{QuotaEntity, QuotaType};
use ringlog_protocol::Float64;
use ringlog_protocol::messages::alter_client_quotas::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, EntityData, EntryData, EntryResult, OpData,
};

use super::Context;
use super::admin::{self, ActiveController, ControllerRequest};
use super::describe_client_quotas::{ADDRESS, CLIENT_ID, USER};

pub(super) async fn handle(
    context: Context,
    request: AlterClientQuotasRequest,
) -> AlterClientQuotasResponse {
    let admission = context
        .require(Operation::AlterConfigs, Resource::Cluster)
        .map_err(ControllerError::from)
        .and_then(|()| admin::check_change_count(request.entries.len()));
    let response = admin::forward_if(&context, admission, &request).await;
    for result in response.entries.iter().filter(|_| !request.validate_only) {
        if let Ok(entity) = entity(&result.entity) {
            context.audit(format_args!("change the quotas of {entity}"), result.error_code);
        }
    }
    response
}

impl ControllerRequest for AlterClientQuotasRequest {
    fn respond(self, active: ActiveController<'_>, _: i16) -> AlterClientQuotasResponse {
        let key = |entry: &EntryData| -> Vec<_> {
            let parts = entry.entity.iter().cloned();
            parts.map(|part| (part.entity_type, part.entity_name)).collect()
        };
        let outcomes = admin::decide_each(
            active,
            self.entries,
            self.validate_only,
            key,
            |controller, entry| {
                controller.edit_quotas(&entity(&entry.entity)?, &edits(&entry.ops)?)
            },
        );
        let entries = outcomes.into_iter().map(|(parts, outcome)| {
            let (error_code, error_message) = admin::api_error(&outcome);
            let part = |(entity_type, entity_name)| EntityData { entity_type, entity_name };
            EntryResult { error_code, error_message, entity: parts.into_iter().map(part).collect() }
        });
        AlterClientQuotasResponse { entries: entries.collect(), ..Default::default() }
    }
}

fn entity(parts: &[EntityData]) -> Result<QuotaEntity, ControllerError> {
    let malformed =
        || ControllerError::Request("a quota is for a user, a client-id, or one of each".into());
    let mut entity = QuotaEntity::default();
    for part in parts {
        let slot = match part.entity_type.as_str() {
            USER => &mut entity.user,
            CLIENT_ID => &mut entity.client_id,
            ADDRESS => {
                let reason = "addresses have no quotas; see max.connections.per.ip and \
                              max.connection.creation.rate";
                return Err(ControllerError::Request(reason.to_owned()));
            }
            _ => return Err(malformed()),
        };
        if slot.replace(part.entity_name.clone()).is_some() {
            return Err(malformed());
        }
    }
    (!parts.is_empty()).then_some(entity).ok_or_else(malformed)
}

fn edits(ops: &[OpData]) -> Result<Vec<(QuotaType, Option<u64>)>, ControllerError> {
    let mut edits = Vec::new();
    for &OpData { ref key, value: Float64(rate), remove } in ops {
        let is_rate = (1.0..=i64::MAX as f64).contains(&rate) && rate.fract() == 0.0;
        let failure = match QuotaType::ALL.into_iter().find(|quota_type| quota_type.key() == key) {
            None => "is not a quota here; there are producer_byte_rate and consumer_byte_rate",
            Some(quota_type) if edits.iter().any(|(earlier, _)| *earlier == quota_type) => {
                "is named twice"
            }
            Some(_) if !remove && !is_rate => "must be a whole number of bytes a second, 1 or more",
            Some(quota_type) => {
                edits.push((quota_type, (!remove).then_some((rate as i64).cast_unsigned())));
                continue;
            }
        };
        return Err(ControllerError::Request(format!("{} {failure}", Quoted(key))));
    }
    Ok(edits)
}
