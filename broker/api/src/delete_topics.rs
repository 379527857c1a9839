//! DeleteTopics, versions 0 to 6.
//!
//! - From version 6 a topic is named by its name or by its id, not both.
//! - The reply leaves when the name can be used again. The files are deleted in the background.
//! - Internal topics cannot be deleted.

use ringlog_authorizer::{Operation, Resource};
use ringlog_controller::{Controller, ControllerError};
use ringlog_metadata::id_text;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::delete_topics::{
    DeletableTopicResult, DeleteTopicsRequest, DeleteTopicsResponse,
};
use uuid::Uuid;

use super::Context;
use super::admin::{self, ActiveController, ControllerRequest};
use super::authorize::ClusterRight;

const FIRST_WITH_DELETION_DISABLED: i16 = 3;

type Named = (Option<String>, Uuid);

pub(super) async fn handle(
    context: Context,
    mut request: DeleteTopicsRequest,
) -> DeleteTopicsResponse {
    let refuse = |(name, topic_id): Named, (error_code, error_message)| DeletableTopicResult {
        name,
        topic_id,
        error_code,
        error_message,
    };
    let mut denied = admin::take_denied(
        &mut request.topic_names,
        |name| admit(&context, Some(name), Uuid::nil()),
        |name, result| refuse((Some(name), Uuid::nil()), result),
    );
    denied.extend(admin::take_denied(
        &mut request.topics,
        |topic| admit(&context, topic.name.as_deref(), topic.topic_id),
        |topic, result| refuse((topic.name, topic.topic_id), result),
    ));
    let mut response = match request.topics.is_empty() {
        true => admin::forward_rest(&context, &request, &request.topic_names).await,
        false => admin::forward_rest(&context, &request, &request.topics).await,
    };
    response.responses.extend(denied);
    for result in &response.responses {
        let label = result.name.clone().unwrap_or_else(|| id_text(result.topic_id));
        context.audit(format_args!("delete {}", Resource::Topic(&label)), result.error_code);
    }
    response
}

fn admit(context: &Context, name: Option<&str>, id: Uuid) -> Result<(), ControllerError> {
    let on_cluster = context.cluster_right(Operation::Delete);
    if on_cluster == ClusterRight::Granted {
        return Ok(());
    }
    let image = context.shard.image();
    let name = match name {
        Some(name) => name,
        None => &image.topic_by_id(id).ok_or(ControllerError::UnknownTopicId(id))?.name,
    };
    let topic = Resource::Topic(name);
    if on_cluster.covers(context, Operation::Delete, topic) {
        return Ok(());
    }
    if !context.holds(Operation::Delete, topic)
        && context.holds(Operation::Describe, topic)
        && image.topic(name).is_none()
    {
        return Err(ControllerError::UnknownTopic(name.to_owned()));
    }
    context.require(Operation::Delete, topic)?;
    Ok(context.require(Operation::Describe, topic)?)
}

impl ControllerRequest for DeleteTopicsRequest {
    fn respond(self, active: ActiveController<'_>, version: i16) -> DeleteTopicsResponse {
        let by_name = self.topic_names.into_iter().map(|name| (Some(name), Uuid::nil()));
        let topics = by_name
            .chain(self.topics.into_iter().map(|topic| (topic.name, topic.topic_id)))
            .collect();
        let outcomes = admin::decide_each(active, topics, false, Named::clone, delete);
        let responses = outcomes.into_iter().map(|(asked, outcome)| {
            let (mut error_code, error_message) = admin::api_error(&outcome);
            if error_code == ErrorCode::TOPIC_DELETION_DISABLED
                && version < FIRST_WITH_DELETION_DISABLED
            {
                error_code = ErrorCode::INVALID_REQUEST;
            }
            let (name, topic_id) = outcome.unwrap_or(asked);
            DeletableTopicResult { name, topic_id, error_code, error_message }
        });
        DeleteTopicsResponse { responses: responses.collect(), ..Default::default() }
    }
}

fn delete(controller: &mut Controller, (name, id): Named) -> Result<Named, ControllerError> {
    let topic = match (name, id.is_nil()) {
        (Some(name), true) => controller.topic_named(&name)?,
        (None, false) => controller.topic_with_id(id)?,
        _ => {
            return Err(ControllerError::Request(
                "a topic must be given by either its name or its id".to_owned(),
            ));
        }
    };
    controller.delete_topic(&topic)?;
    Ok((Some(topic.name.to_string()), topic.id))
}
