//! The controller's errors, and the one place where they become Kafka's error codes.

use ringlog_authorizer::{AclError, Denied};
use ringlog_config::{ConfigError, Quoted};
use ringlog_metadata::FeatureLevel;
use ringlog_metadata::id::id_text;
use ringlog_protocol::{ErrorCode, NodeId};
use uuid::Uuid;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ControllerError {
    #[error("the topic name {} is not allowed: {reason}", Quoted(name))]
    TopicName { name: String, reason: String },
    // Clients match on these words.
    #[error("Topic '{0}' already exists.")]
    TopicExists(String),
    #[error("the topic {} does not exist", Quoted(.0))]
    UnknownTopic(String),
    #[error("no topic has the id {}", id_text(*.0))]
    UnknownTopicId(Uuid),
    #[error("the topic has no partition {0}")]
    UnknownPartition(i32),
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
    #[error("no broker is running to lead the new partitions")]
    NoLiveBroker,
    #[error("the cluster is still forming: {present} of {wanted} brokers have joined")]
    Forming { present: usize, wanted: usize },
    #[error("the partition is not being reassigned")]
    NotMoving,
    #[error(
        "the request would change the replication factor from {from} to {to}, and does not allow that"
    )]
    ReplicationFactorChange { from: usize, to: usize },
    #[error("the partition already has the leader that the election would give it")]
    AlreadyLed,
    #[error("the preferred replica, on node {0}, is down or not in sync")]
    PreferredUnavailable(NodeId),
    #[error("no replica of the partition is running")]
    NoLiveReplica,
    #[error("the cluster has no node {0}")]
    UnknownNode(NodeId),
    #[error("node {0} has registered again since")]
    StaleNode(NodeId),
    #[error(
        "node.id {id} is in use by the running node at {address}. Give each node an id of its own"
    )]
    DuplicateNode { id: NodeId, address: String },
    #[error(
        "the data directories of node {id} belong to the cluster {}, but controller.quorum.voters leads to the \
         cluster {}. Correct that setting, or start the node on empty directories",
        id_text(*theirs),
        id_text(*ours)
    )]
    OtherCluster { id: NodeId, theirs: Uuid, ours: Uuid },
    #[error(
        "the cluster uses feature level {agreed}, and node {id} supports only level {supported}. Run a newer Ringlog \
         on it"
    )]
    OutdatedNode { id: NodeId, supported: FeatureLevel, agreed: FeatureLevel },
    #[error(
        "{feature} needs feature level {needed}, and the cluster is at level {agreed}. Upgrade every node first, \
         and unregister any broker that is gone for good"
    )]
    NotAgreed { feature: &'static str, needed: FeatureLevel, agreed: FeatureLevel },
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("the setting {} is given no value", Quoted(.0))]
    NullSetting(String),
    #[error("topics cannot be deleted while delete.topic.enable is false")]
    DeletionDisabled,
    #[error("there is no link named {}", Quoted(.0))]
    UnknownLink(String),
    #[error("that would be a loop: {0}")]
    Loop(String),
    #[error("{0}, so nothing is copied into it")]
    NotOverwritten(&'static str),
    #[error(transparent)]
    Denied(#[from] Denied),
    #[error(transparent)]
    Acl(#[from] AclError),
    #[error("there may be no more than {limit} {of}")]
    TooMany { limit: usize, of: &'static str },
    #[error("{0}")]
    Credential(String),
    #[error("no SCRAM mechanism has the number {0}")]
    UnknownMechanism(i8),
    #[error("{0}")]
    NotFound(String),
    #[error("the request names it twice")]
    Duplicate,
    #[error("ACLs are switched off on this node: set authorizer.class.name")]
    NoAuthorizer,
    #[error("{0}")]
    Request(String),
    #[error("the change cannot be stored: {0}")]
    Storage(String),
    #[error("the controller has too much to do, or is stopping; try again")]
    Busy,
}

impl ControllerError {
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::TopicName { .. } => ErrorCode::INVALID_TOPIC_EXCEPTION,
            Self::TopicExists(_) => ErrorCode::TOPIC_ALREADY_EXISTS,
            Self::UnknownTopic(_) | Self::UnknownPartition(_) => {
                ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
            }
            Self::UnknownTopicId(_) => ErrorCode::UNKNOWN_TOPIC_ID,
            Self::Partitions(_) => ErrorCode::INVALID_PARTITIONS,
            Self::TooManyPartitions { .. } => ErrorCode::POLICY_VIOLATION,
            Self::ReplicationFactor { .. }
            | Self::ReplicationFactorChange { .. }
            | Self::NoLiveBroker => ErrorCode::INVALID_REPLICATION_FACTOR,
            Self::Assignment(_) => ErrorCode::INVALID_REPLICA_ASSIGNMENT,
            Self::Forming { .. } => ErrorCode::LEADER_NOT_AVAILABLE,
            Self::NotMoving => ErrorCode::NO_REASSIGNMENT_IN_PROGRESS,
            Self::AlreadyLed => ErrorCode::ELECTION_NOT_NEEDED,
            Self::PreferredUnavailable(_) => ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE,
            Self::NoLiveReplica => ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE,
            Self::UnknownNode(_) => ErrorCode::BROKER_ID_NOT_REGISTERED,
            Self::StaleNode(_) => ErrorCode::STALE_BROKER_EPOCH,
            Self::DuplicateNode { .. } => ErrorCode::DUPLICATE_BROKER_REGISTRATION,
            Self::OtherCluster { .. } => ErrorCode::INCONSISTENT_CLUSTER_ID,
            Self::OutdatedNode { .. } => ErrorCode::UNSUPPORTED_VERSION,
            Self::Config(_) | Self::NullSetting(_) | Self::NotAgreed { .. } => {
                ErrorCode::INVALID_CONFIG
            }
            Self::DeletionDisabled => ErrorCode::TOPIC_DELETION_DISABLED,
            Self::UnknownLink(_) => ErrorCode::RESOURCE_NOT_FOUND,
            Self::Loop(_) | Self::NotOverwritten(_) => ErrorCode::POLICY_VIOLATION,
            Self::Denied(denied) => denied.code(),
            Self::Acl(_) => ErrorCode::INVALID_REQUEST,
            Self::TooMany { .. } => ErrorCode::POLICY_VIOLATION,
            Self::Credential(_) => ErrorCode::UNACCEPTABLE_CREDENTIAL,
            Self::UnknownMechanism(_) => ErrorCode::UNSUPPORTED_SASL_MECHANISM,
            Self::NotFound(_) => ErrorCode::RESOURCE_NOT_FOUND,
            Self::Duplicate => ErrorCode::DUPLICATE_RESOURCE,
            Self::NoAuthorizer => ErrorCode::SECURITY_DISABLED,
            Self::Request(_) => ErrorCode::INVALID_REQUEST,
            Self::Storage(_) => ErrorCode::KAFKA_STORAGE_ERROR,
            // Admin clients answer this one by looking the controller up again and retrying.
            Self::Busy => ErrorCode::NOT_CONTROLLER,
        }
    }
}
