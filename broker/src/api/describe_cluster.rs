//! DescribeCluster, versions 0 to 2.
//!
//! - The node is the whole cluster, and its own controller.
//! - From version 1 a client can ask for the controllers' endpoints, which a client listener does not give.

use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::describe_cluster::{
    DescribeClusterBroker, DescribeClusterRequest, DescribeClusterResponse,
};

use super::Context;
use super::admin::{CLUSTER_OPERATIONS, OPERATIONS_OMITTED};

const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;

pub(super) async fn handle(
    context: Context,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    if request.endpoint_type != BROKER_ENDPOINTS {
        let error_code = match request.endpoint_type {
            CONTROLLER_ENDPOINTS => ErrorCode::MISMATCHED_ENDPOINT_TYPE,
            _ => ErrorCode::UNSUPPORTED_ENDPOINT_TYPE,
        };
        let error_message =
            Some("this is a broker's endpoint; connect with bootstrap.servers".to_owned());
        return DescribeClusterResponse { error_code, error_message, ..Default::default() };
    }
    let (config, listener) = (context.shard.config(), &context.client.listener);
    DescribeClusterResponse {
        cluster_id: context.shard.image().cluster_id_text(),
        controller_id: config.node_id,
        brokers: vec![DescribeClusterBroker {
            broker_id: config.node_id,
            host: listener.advertised_host.clone(),
            port: listener.advertised_port.into(),
            rack: config.rack.clone(),
            is_fenced: false,
        }],
        cluster_authorized_operations: match request.include_cluster_authorized_operations {
            true => CLUSTER_OPERATIONS,
            false => OPERATIONS_OMITTED,
        },
        ..Default::default()
    }
}
