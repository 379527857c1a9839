//! Asks for settings, and picks those that bear on speed and durability. They are picked by name,
//! so no secret can be among them.

use ringlog_loadgen_model::workload::Properties;
use ringlog_protocol::messages::describe_configs::{
    DescribeConfigsRequest, DescribeConfigsResource, DescribeConfigsResponse,
};

const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;
const DEFAULT_SOURCE: i8 = 5;
const MAX_TEXT_CHARACTERS: usize = 200;

/// A product lists only those that it has.
pub const OF_BROKERS: &[&str] = &[
    "compression.type",
    "default.replication.factor",
    "fetch.max.bytes",
    "log.flush.interval.messages",
    "log.flush.interval.ms",
    "log.segment.bytes",
    "max.connection.creation.rate",
    "max.connections",
    "max.connections.per.ip",
    "message.max.bytes",
    "min.insync.replicas",
    "queued.max.request.bytes",
    "replica.fetch.max.bytes",
    "replica.fetch.wait.max.ms",
    "replica.lag.time.max.ms",
    "socket.receive.buffer.bytes",
    "socket.send.buffer.bytes",
    "unclean.leader.election.enable",
    // Ringlog's own.
    "log.flush.background.interval.ms",
    "log.scrubber.io.max.bytes.per.second",
    "log.write.caching",
    "shards",
    "shards.balance.enable",
    "shards.pin",
    // Kafka's own.
    "log.index.interval.bytes",
    "num.io.threads",
    "num.network.threads",
    "num.replica.fetchers",
    "queued.max.requests",
    "remote.log.storage.system.enable",
];

pub const OF_TOPICS: &[&str] = &[
    "cleanup.policy",
    "compression.type",
    "flush.bytes",
    "flush.messages",
    "flush.ms",
    "index.interval.bytes",
    "max.message.bytes",
    "message.timestamp.type",
    "min.insync.replicas",
    "preallocate",
    "redpanda.remote.write",
    "remote.storage.enable",
    "retention.bytes",
    "retention.ms",
    "segment.bytes",
    "unclean.leader.election.enable",
    "write.caching",
];

pub fn of_broker(id: i32) -> DescribeConfigsRequest {
    request(BROKER_RESOURCE, id.to_string())
}

pub fn of_topic(name: &str) -> DescribeConfigsRequest {
    request(TOPIC_RESOURCE, name.to_owned())
}

fn request(resource_type: i8, resource_name: String) -> DescribeConfigsRequest {
    let resource =
        DescribeConfigsResource { resource_type, resource_name, configuration_keys: None };
    DescribeConfigsRequest { resources: vec![resource], ..Default::default() }
}

/// The settings that have a value and are no secret, or only those of them that nobody has set.
pub fn values(response: &DescribeConfigsResponse, only_defaults: bool) -> Properties {
    let entries = response.results.iter().flat_map(|result| &result.configs);
    entries
        .filter(|it| !it.is_sensitive)
        .filter(|it| !only_defaults || it.is_default || it.config_source == DEFAULT_SOURCE)
        .filter_map(|it| Some((it.name.clone(), printable(it.value.as_ref()?))))
        .collect()
}

/// A broker's words end up on a terminal.
pub fn printable(text: &str) -> String {
    text.chars().filter(|character| !character.is_control()).take(MAX_TEXT_CHARACTERS).collect()
}
