//! ListOffsets: finds the offset of a time, or of either end of a log.

use crate::{ErrorCode, api::api, wire_structs};

api!(LIST_OFFSETS: ListOffsetsRequest => ListOffsetsResponse, versions 1..=11, flexible 6..);

/// In place of a time: the offset that the next record will get.
pub const LATEST_TIMESTAMP: i64 = -1;
/// In place of a time: the start of the log.
pub const EARLIEST_TIMESTAMP: i64 = -2;
/// In place of a time, from version 7: the record with the highest timestamp.
pub const MAX_TIMESTAMP: i64 = -3;
/// In place of a time, from version 8: the start of what is on local disk.
pub const EARLIEST_LOCAL_TIMESTAMP: i64 = -4;
/// In place of a time, from version 9: the last offset in tiered storage.
pub const LATEST_TIERED_TIMESTAMP: i64 = -5;
/// In place of a time, from version 11: the first offset that awaits upload to tiered storage.
pub const EARLIEST_PENDING_UPLOAD_TIMESTAMP: i64 = -6;

wire_structs! {
    pub struct ListOffsetsRequest {
        replica_id: i32,
        isolation_level: i8 [2..],
        topics: Vec<ListOffsetsTopic>,
        timeout_ms: i32 [10..],
    }

    pub struct ListOffsetsTopic {
        name: String,
        partitions: Vec<ListOffsetsPartition>,
    }

    pub struct ListOffsetsPartition {
        partition_index: i32,
        current_leader_epoch: i32 [4..] = -1,
        timestamp: i64,
    }

    pub struct ListOffsetsResponse {
        throttle_time_ms: i32 [2..],
        topics: Vec<ListOffsetsTopicResponse>,
    }

    pub struct ListOffsetsTopicResponse {
        name: String,
        partitions: Vec<ListOffsetsPartitionResponse>,
    }

    pub struct ListOffsetsPartitionResponse {
        partition_index: i32,
        error_code: ErrorCode,
        timestamp: i64 = -1,
        offset: i64 = -1,
        leader_epoch: i32 [4..] = -1,
    }
}
