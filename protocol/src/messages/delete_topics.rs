//! DeleteTopics: deletes topics by name or, from version 6, by id.

use uuid::Uuid;

use crate::{ErrorCode, api::api, wire_structs};

api!(DELETE_TOPICS: DeleteTopicsRequest => DeleteTopicsResponse, versions 0..=6, flexible 4..);

wire_structs! {
    pub struct DeleteTopicsRequest {
        topics: Vec<DeleteTopicState> [6..],
        topic_names: Vec<String> [0..=5],
        timeout_ms: i32,
    }

    pub struct DeleteTopicState {
        name: Option<String>,
        topic_id: Uuid,
    }

    pub struct DeleteTopicsResponse {
        throttle_time_ms: i32 [1..],
        responses: Vec<DeletableTopicResult>,
    }

    pub struct DeletableTopicResult {
        name: Option<String> [0.., nullable 6..],
        topic_id: Uuid [6..],
        error_code: ErrorCode,
        error_message: Option<String> [5..],
    }
}
