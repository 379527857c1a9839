//! AlterPartitionReassignments: starts or cancels moves of partitions between brokers.

use crate::{ErrorCode, api::api, wire_structs};

api!(
    ALTER_PARTITION_REASSIGNMENTS:
        AlterPartitionReassignmentsRequest => AlterPartitionReassignmentsResponse,
    versions 0..=1, flexible 0..
);

wire_structs! {
    pub struct AlterPartitionReassignmentsRequest {
        timeout_ms: i32 = 60_000,
        allow_replication_factor_change: bool [1..] = true,
        topics: Vec<ReassignableTopic>,
    }

    pub struct ReassignableTopic {
        name: String,
        partitions: Vec<ReassignablePartition>,
    }

    pub struct ReassignablePartition {
        partition_index: i32,
        /// `None` cancels the move in progress.
        replicas: Option<Vec<i32>>,
    }

    pub struct AlterPartitionReassignmentsResponse {
        throttle_time_ms: i32,
        allow_replication_factor_change: bool [1..] = true,
        error_code: ErrorCode,
        error_message: Option<String>,
        responses: Vec<ReassignableTopicResponse>,
    }

    pub struct ReassignableTopicResponse {
        name: String,
        partitions: Vec<ReassignablePartitionResponse>,
    }

    pub struct ReassignablePartitionResponse {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}
