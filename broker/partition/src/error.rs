//! What can go wrong with one partition of a request, and the one place where that becomes a code.

use std::sync::Arc;

use ringlog_authorizer::Denied;
use ringlog_protocol::ErrorCode;
use ringlog_replica::ReplicaError;
use ringlog_storage::{AppendError, Error};

#[derive(Clone, Debug, thiserror::Error)]
pub enum PartitionError {
    #[error("there is no such topic or partition")]
    Unknown,
    #[error("there is no topic with this id")]
    UnknownTopicId,
    #[error("the partition has moved to another shard")]
    Moved,
    #[error(transparent)]
    Unauthorized(#[from] Denied),
    #[error("the topic is a mirror, which only its link writes until the link is promoted")]
    ReadOnly,
    #[error(transparent)]
    Replica(#[from] ReplicaError),
    #[error("the leader has stored the records, but now {0}")]
    AfterAppend(ReplicaError),
    #[error("not every in-sync replica has followed within the request's timeout")]
    TimedOut,
    #[error(transparent)]
    Append(#[from] AppendError),
    #[error(transparent)]
    Storage(Arc<Error>),
}

impl From<Error> for PartitionError {
    fn from(error: Error) -> Self {
        Self::Storage(Arc::new(error))
    }
}

impl PartitionError {
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Unknown => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            Self::UnknownTopicId => ErrorCode::UNKNOWN_TOPIC_ID,
            Self::Moved => ErrorCode::NOT_LEADER_OR_FOLLOWER,
            Self::Unauthorized(denied) => denied.code(),
            Self::ReadOnly => ErrorCode::POLICY_VIOLATION,
            Self::Replica(error) => match error {
                ReplicaError::NotLeader | ReplicaError::NotFollower => {
                    ErrorCode::NOT_LEADER_OR_FOLLOWER
                }
                ReplicaError::FencedEpoch => ErrorCode::FENCED_LEADER_EPOCH,
                ReplicaError::UnknownEpoch => ErrorCode::UNKNOWN_LEADER_EPOCH,
                ReplicaError::TooFewInSync { .. } => ErrorCode::NOT_ENOUGH_REPLICAS,
                ReplicaError::OffsetNotAvailable => ErrorCode::OFFSET_NOT_AVAILABLE,
            },
            Self::AfterAppend(_) => ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
            Self::TimedOut => ErrorCode::REQUEST_TIMED_OUT,
            Self::Append(error) => match error {
                AppendError::Invalid(error) => error.code(),
                AppendError::LargerThanSegment { .. } => ErrorCode::RECORD_LIST_TOO_LARGE,
                AppendError::OutOfOrderSequence { .. } => ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER,
                AppendError::StaleProducerEpoch { .. } => ErrorCode::INVALID_PRODUCER_EPOCH,
                AppendError::StaleCoordinatorEpoch { .. } => {
                    ErrorCode::TRANSACTION_COORDINATOR_FENCED
                }
                AppendError::TransactionIsOpen { .. } => ErrorCode::INVALID_TXN_STATE,
                AppendError::MarkerIsMissing { .. } => ErrorCode::NOT_LEADER_OR_FOLLOWER,
                AppendError::Storage(_) => ErrorCode::KAFKA_STORAGE_ERROR,
            },
            Self::Storage(error) => match **error {
                Error::OutOfRange { .. } => ErrorCode::OFFSET_OUT_OF_RANGE,
                _ => ErrorCode::KAFKA_STORAGE_ERROR,
            },
        }
    }

    /// The record for whose sake a batch was refused, if one was at fault.
    pub fn record_index(&self) -> Option<i32> {
        match self {
            Self::Append(AppendError::Invalid(error)) => error.record_index(),
            _ => None,
        }
    }

    /// The code for a client from before `KAFKA_STORAGE_ERROR`, which it would not retry.
    pub fn code_for_old_client(&self) -> ErrorCode {
        match self.code() {
            ErrorCode::KAFKA_STORAGE_ERROR => ErrorCode::NOT_LEADER_OR_FOLLOWER,
            code => code,
        }
    }
}
