//! DeleteTopics, versions 0 to 6.
//!
//! - From version 6 a topic is named by its name or by its id, not both.
//! - The reply leaves when the name can be used again. The files are deleted in the background.
//! - Internal topics cannot be deleted.

use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::delete_topics::{
    DeletableTopicResult, DeleteTopicsRequest, DeleteTopicsResponse,
};
use uuid::Uuid;

use super::admin::{self, Decided, Judge};
use crate::metadata::{Controller, Refusal};

const FIRST_WITH_DELETION_DISABLED: i16 = 3;

type Named = (Option<String>, Uuid);

impl Decided for DeleteTopicsRequest {
    fn respond(self, judge: Judge<'_>, version: i16) -> DeleteTopicsResponse {
        let by_name = self.topic_names.into_iter().map(|name| (Some(name), Uuid::nil()));
        let topics = by_name
            .chain(self.topics.into_iter().map(|topic| (topic.name, topic.topic_id)))
            .collect();
        let outcomes = admin::decide_each(judge, topics, false, Named::clone, delete);
        let responses = outcomes.into_iter().map(|(asked, outcome)| {
            let (mut error_code, error_message) = admin::verdict(&outcome);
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

fn delete(controller: &mut Controller, (name, id): Named) -> Result<Named, Refusal> {
    let topic = match (name, id.is_nil()) {
        (Some(name), true) => controller.topic_named(&name)?,
        (None, false) => controller.topic_with_id(id)?,
        _ => {
            return Err(Refusal::Request(
                "a topic must be given by either its name or its id".to_owned(),
            ));
        }
    };
    controller.delete_topic(&topic)?;
    Ok((Some(topic.name.to_string()), topic.id))
}
