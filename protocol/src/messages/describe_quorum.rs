//! DescribeQuorum: who leads the metadata log, and how far each of its replicas has got.

use uuid::Uuid;

use crate::{ErrorCode, api::api, wire_structs};

api!(
    DESCRIBE_QUORUM: DescribeQuorumRequest => DescribeQuorumResponse,
    versions 0..=2, flexible 0..
);

wire_structs! {
    pub struct DescribeQuorumRequest {
        topics: Vec<QuorumRequestTopic>,
    }

    pub struct QuorumRequestTopic {
        topic_name: String,
        partitions: Vec<QuorumRequestPartition>,
    }

    pub struct QuorumRequestPartition {
        partition_index: i32,
    }

    pub struct DescribeQuorumResponse {
        error_code: ErrorCode,
        error_message: Option<String> [2..],
        topics: Vec<QuorumTopic>,
        nodes: Vec<QuorumNode> [2..],
    }

    pub struct QuorumTopic {
        topic_name: String,
        partitions: Vec<QuorumPartition>,
    }

    pub struct QuorumPartition {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<String> [2..],
        leader_id: i32,
        leader_epoch: i32,
        high_watermark: i64,
        current_voters: Vec<QuorumReplica>,
        observers: Vec<QuorumReplica>,
    }

    pub struct QuorumReplica {
        replica_id: i32,
        replica_directory_id: Uuid [2..],
        log_end_offset: i64,
        last_fetch_timestamp: i64 [1..] = -1,
        last_caught_up_timestamp: i64 [1..] = -1,
    }

    pub struct QuorumNode {
        node_id: i32,
        listeners: Vec<QuorumListener>,
    }

    pub struct QuorumListener {
        name: String,
        host: String,
        port: u16,
    }
}
