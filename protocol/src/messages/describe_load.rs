//! DescribeLoad, Ringlog's own: what one node's shards and topics have done, and how far its groups are behind. Counts
//! only ever rise while the node runs, so a rate is the difference between two answers.

use crate::{ErrorCode, api::api, wire_structs};

api!(DESCRIBE_LOAD: DescribeLoadRequest => DescribeLoadResponse, versions 0..=0, flexible 0..);

wire_structs! {
    pub struct DescribeLoadRequest {}

    pub struct DescribeLoadResponse {
        error_code: ErrorCode,
        /// How long the node had been serving when it took these counts.
        uptime_ms: i64,
        shards: Vec<ShardLoad>,
        /// Those that the node has a replica of.
        topics: Vec<TopicLoad>,
        /// Those that the node coordinates.
        groups: Vec<GroupLoad>,
        links: Vec<LinkLoad>,
    }

    pub struct ShardLoad {
        cpu_us: i64,
        requests: i64,
        received_bytes: i64,
        sent_bytes: i64,
        connections: i64,
        leaders: i64,
    }

    pub struct TopicLoad {
        name: String,
        appended_bytes: i64,
        appended_records: i64,
        fetched_bytes: i64,
        fetched_records: i64,
        /// This and the rest are of the partitions that the node leads.
        leaders: i64,
        under_replicated: i64,
        size_bytes: i64,
    }

    pub struct GroupLoad {
        group_id: String,
        state: String,
        members: i64,
        topics: Vec<TopicLag>,
    }

    pub struct TopicLag {
        name: String,
        /// In offsets; -1 if no partition's leader could be asked.
        lag: i64,
    }

    /// A mirror link, over the partitions that the node copies.
    pub struct LinkLoad {
        name: String,
        lag: i64,
        lag_ms: i64,
        problems: i64,
    }
}
