//! DescribeCluster: the cluster's id, controller and brokers.

use crate::{ErrorCode, api::api, wire_structs};

api!(
    DESCRIBE_CLUSTER: DescribeClusterRequest => DescribeClusterResponse,
    versions 0..=2, flexible 0..
);

wire_structs! {
    pub struct DescribeClusterRequest {
        include_cluster_authorized_operations: bool,
        endpoint_type: i8 [1..] = 1,
        include_fenced_brokers: bool [2..],
    }

    pub struct DescribeClusterResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        endpoint_type: i8 [1..] = 1,
        cluster_id: String,
        controller_id: i32 = -1,
        brokers: Vec<DescribeClusterBroker>,
        cluster_authorized_operations: i32 = i32::MIN,
    }

    pub struct DescribeClusterBroker {
        broker_id: i32,
        host: String,
        port: i32,
        rack: Option<String>,
        is_fenced: bool [2..],
        /// Ringlog's own: what is wrong with its disk, in words that go on from "the disk".
        disk_fault: Option<String> [2.., tag 10000],
    }
}
