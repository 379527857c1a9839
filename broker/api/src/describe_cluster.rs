//! DescribeCluster, versions 0 to 2.
//!
//! - The controller that it names is a broker that takes admin requests, as in Kafka. DescribeQuorum names the real one.
//! - From version 2 a client can ask for fenced brokers too, and a tagged field says what is wrong with a broker's disk.
//! - From version 1 a client can ask for the controllers' endpoints, which a client listener does not give.

use ringlog_authorizer::Resource;
use ringlog_datadir::DiskState;
use ringlog_metadata::Broker;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::describe_cluster::{
    DescribeClusterBroker, DescribeClusterRequest, DescribeClusterResponse,
};

use super::Context;
use super::brokers::ReachableBrokers;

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
    let image = context.shard.image();
    let reachable = ReachableBrokers::new(&image, &context);
    let listed =
        reachable.all().filter(|entry| request.include_fenced_brokers || !entry.broker.fenced);
    // A node whose own disk has stopped cannot store that news.
    let disk_fault = |broker: &Broker| {
        let is_own = broker.id == context.shard.config().node_id;
        let state = if is_own { context.shard.dirs().state() } else { broker.disk };
        (state != DiskState::Healthy).then(|| state.to_string())
    };
    let brokers = listed.map(|entry| DescribeClusterBroker {
        broker_id: entry.broker.id.0,
        host: entry.host.to_owned(),
        port: entry.port,
        rack: entry.broker.rack.clone(),
        is_fenced: entry.broker.fenced,
        disk_fault: disk_fault(entry.broker),
    });
    DescribeClusterResponse {
        cluster_id: image.cluster_id_text(),
        controller_id: reachable.controller_id().0,
        brokers: brokers.collect(),
        cluster_authorized_operations: context.authorized_operations(
            request.include_cluster_authorized_operations,
            Resource::Cluster,
        ),
        ..Default::default()
    }
}
