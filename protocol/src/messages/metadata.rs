//! Metadata: lists the brokers, and the partitions and leaders of topics.

use std::ops::RangeInclusive;

use uuid::Uuid;

use crate::codec::EncodedArray;
use crate::{ApiKey, ErrorCode, Message, Response, api::api, wire_structs};

api!(METADATA: MetadataRequest => MetadataResponse, versions 0..=13, flexible 9..);

wire_structs! {
    pub struct MetadataRequest {
        topics: Option<Vec<MetadataRequestTopic>> [0.., nullable 1..],
        allow_auto_topic_creation: bool [4..] = true,
        include_cluster_authorized_operations: bool [8..=10],
        include_topic_authorized_operations: bool [8..],
    }

    pub struct MetadataRequestTopic {
        topic_id: Uuid [10..],
        name: Option<String> [0.., nullable 10..],
    }

    pub struct MetadataResponseBroker {
        node_id: i32,
        host: String,
        port: i32,
        rack: Option<String> [1..],
    }

    pub struct MetadataResponsePartition {
        error_code: ErrorCode,
        partition_index: i32,
        leader_id: i32,
        leader_epoch: i32 [7..] = -1,
        replica_nodes: Vec<i32>,
        isr_nodes: Vec<i32>,
        offline_replicas: Vec<i32> [5..],
    }
}

/// Declares the response around one way of holding a topic's partitions.
macro_rules! response {
    ($response:ident, $topic:ident, $partitions:ty) => {
        wire_structs! {
            pub struct $response {
                throttle_time_ms: i32 [3..],
                brokers: Vec<MetadataResponseBroker>,
                cluster_id: Option<String> [2..],
                controller_id: i32 [1..] = -1,
                topics: Vec<$topic>,
                cluster_authorized_operations: i32 [8..=10] = i32::MIN,
                error_code: ErrorCode [13..],
            }

            pub struct $topic {
                error_code: ErrorCode,
                name: Option<String> [0.., nullable 12..],
                topic_id: Uuid [10..],
                is_internal: bool [1..],
                partitions: $partitions,
                topic_authorized_operations: i32 [8..] = i32::MIN,
            }
        }
    };
}

response!(MetadataResponse, MetadataResponseTopic, Vec<MetadataResponsePartition>);
// The same on the wire, for a broker that keeps each topic's partitions encoded.
response!(EncodedMetadataResponse, EncodedTopic, EncodedPartitions);

pub type EncodedPartitions = EncodedArray<MetadataResponsePartition>;

impl Message for EncodedMetadataResponse {
    const VERSIONS: RangeInclusive<i16> = MetadataResponse::VERSIONS;

    #[inline]
    fn is_flexible(version: i16) -> bool {
        MetadataResponse::is_flexible(version)
    }
}

impl Response for EncodedMetadataResponse {
    const KEY: ApiKey = ApiKey::METADATA;
}
