//! Why the controller did not do what it was asked, and the one place where that becomes a wire code.

use ringlog_protocol::ErrorCode;
use uuid::Uuid;

use super::id::id_text;
use crate::config::{ConfigError, Quoted};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the topic name {} is not allowed: {reason}", Quoted(name))]
    TopicName { name: String, reason: String },
    // Clients match on these words.
    #[error("Topic '{0}' already exists.")]
    TopicExists(String),
    #[error("the topic {} does not exist", Quoted(.0))]
    UnknownTopic(String),
    #[error("no topic has the id {}", id_text(*.0))]
    UnknownTopicId(Uuid),
    #[error("{0}")]
    Partitions(String),
    #[error("the cluster would have {wanted} partitions, and max.partitions is {limit}")]
    TooManyPartitions { wanted: usize, limit: usize },
    #[error(
        "the replication factor is {wanted}, but it must be from 1 to the number of nodes, which is {nodes}"
    )]
    ReplicationFactor { wanted: i16, nodes: usize },
    #[error("{0}")]
    Assignment(String),
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("the setting {} is given no value", Quoted(.0))]
    NullSetting(String),
    #[error("topics cannot be deleted while delete.topic.enable is false")]
    DeletionDisabled,
    #[error("{0}")]
    Request(String),
    #[error("the metadata cannot be written: {0}")]
    Storage(String),
    #[error("the controller has too much to do, or is stopping; try again")]
    Busy,
}

impl Refusal {
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::TopicName { .. } => ErrorCode::INVALID_TOPIC_EXCEPTION,
            Self::TopicExists(_) => ErrorCode::TOPIC_ALREADY_EXISTS,
            Self::UnknownTopic(_) => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            Self::UnknownTopicId(_) => ErrorCode::UNKNOWN_TOPIC_ID,
            Self::Partitions(_) => ErrorCode::INVALID_PARTITIONS,
            Self::TooManyPartitions { .. } => ErrorCode::POLICY_VIOLATION,
            Self::ReplicationFactor { .. } => ErrorCode::INVALID_REPLICATION_FACTOR,
            Self::Assignment(_) => ErrorCode::INVALID_REPLICA_ASSIGNMENT,
            Self::Config(_) | Self::NullSetting(_) => ErrorCode::INVALID_CONFIG,
            Self::DeletionDisabled => ErrorCode::TOPIC_DELETION_DISABLED,
            Self::Request(_) => ErrorCode::INVALID_REQUEST,
            Self::Storage(_) => ErrorCode::KAFKA_STORAGE_ERROR,
            // Admin clients answer this one by looking the controller up again and retrying.
            Self::Busy => ErrorCode::NOT_CONTROLLER,
        }
    }
}
