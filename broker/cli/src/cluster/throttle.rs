//! Limiting the rate at which moves copy, with the settings that `kafka-reassign-partitions` uses.

use ringlog_format::units::parse_byte_rate;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::incremental_alter_configs::{
    AlterConfigsResource, AlterableConfig, IncrementalAlterConfigsRequest,
};

use super::Failure;
use super::state::ClusterState;
use crate::client::Client;
use crate::errors::check_response;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const SET: i8 = 0;
const DELETE: i8 = 1;

/// Slower than this, a single batch would take a quarter of an hour.
const MIN_BYTES_PER_SECOND: u64 = 1024;

/// Reads bytes a second, with a binary suffix or none.
pub(super) fn parse_rate(text: &str) -> Result<u64, &'static str> {
    parse_byte_rate(text)
        .filter(|&rate| rate >= MIN_BYTES_PER_SECOND)
        .ok_or("it must be a whole number of bytes a second, at least 1K, such as 500K or 50M")
}

/// Throttles `topics` on every node, or with `None` lifts that. It names all their replicas, since those that are in
/// sync are never held back.
pub(super) async fn set(
    client: &Client,
    cluster: &ClusterState,
    topics: impl Iterator<Item = &str>,
    bytes_per_second: Option<u64>,
) -> Result<(), Failure> {
    let resource = |resource_type, resource_name, setting: &str, value: Option<String>| {
        let configs = ["leader", "follower"].map(|side| AlterableConfig {
            name: format!("{side}.replication.throttled.{setting}"),
            config_operation: if value.is_some() { SET } else { DELETE },
            value: value.clone(),
        });
        AlterConfigsResource { resource_type, resource_name, configs: configs.into() }
    };
    let rate = bytes_per_second.map(|rate| rate.to_string());
    let nodes =
        cluster.nodes.keys().map(|id| resource(BROKER, id.to_string(), "rate", rate.clone()));
    let all = bytes_per_second.map(|_| "*".to_owned());
    let topics = topics.map(|name| resource(TOPIC, name.to_owned(), "replicas", all.clone()));
    let request = IncrementalAlterConfigsRequest {
        resources: nodes.chain(topics).collect(),
        validate_only: false,
    };
    let mut response = client.send(&request).await?;
    response.responses.retain(|it| it.error_code != ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    check_response(response, "change the throttle").map(drop)
}
