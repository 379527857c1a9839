//! ElectLeaders: gives partitions their preferred leader, or any leader at all.

use crate::{ErrorCode, api::api, wire_structs};

api!(ELECT_LEADERS: ElectLeadersRequest => ElectLeadersResponse, versions 0..=2, flexible 2..);

/// The `election_type` that picks the first replica, if it is in sync.
pub const PREFERRED: i8 = 0;
/// The `election_type` that picks a live replica even if it lacks committed records.
pub const UNCLEAN: i8 = 1;

wire_structs! {
    pub struct ElectLeadersRequest {
        election_type: i8 [1..],
        topic_partitions: Option<Vec<TopicPartitions>>,
        timeout_ms: i32 = 60_000,
    }

    pub struct TopicPartitions {
        topic: String,
        partitions: Vec<i32>,
    }

    pub struct ElectLeadersResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode [1..],
        replica_election_results: Vec<ReplicaElectionResult>,
    }

    pub struct ReplicaElectionResult {
        topic: String,
        partition_result: Vec<PartitionResult>,
    }

    pub struct PartitionResult {
        partition_id: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}
