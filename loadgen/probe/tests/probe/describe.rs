//! Telling products apart, against nodes that give the answers by which each is known. The
//! generator's own tests do so with Ringlog, and the interoperability tests with Kafka.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::thread;

use ringlog_client::AdminConfig;
use ringlog_client::runtime::block_on;
use ringlog_client::unstable::ConnectionConfig;
use ringlog_loadgen_model::result::Broker;
use ringlog_loadgen_model::workload::Acks;
use ringlog_loadgen_probe::{describe, describe_topic};
use ringlog_protocol::frame::{RequestHeader, SIZE_BYTES, encode_response};
use ringlog_protocol::messages::api_versions::{
    ApiVersion, ApiVersionsResponse, SupportedFeatureKey,
};
use ringlog_protocol::messages::describe_configs::{
    DescribeConfigsResourceResult, DescribeConfigsResponse, DescribeConfigsResult,
};
use ringlog_protocol::messages::metadata::{MetadataResponse, MetadataResponseBroker};
use ringlog_protocol::{ApiKey, ErrorCode};
use ringlog_testkit::{read_frame, refusing_address};

const BASIC_APIS: [(i16, i16); 3] = [(3, 7), (18, 3), (32, 2)];
const ZOOKEEPER: [(i16, i16); 4] = [(4, 0), (5, 0), (6, 0), (7, 0)];

#[derive(Clone, Default)]
struct Node {
    cluster_id: &'static str,
    /// Keys and highest versions.
    apis: Vec<(i16, i16)>,
    features: Vec<(&'static str, i16)>,
    /// Of the broker and of every topic. Without any, it denies the right to ask.
    settings: Vec<(&'static str, &'static str)>,
    hangs: bool,
}

impl Node {
    fn with_feature(name: &'static str, level: i16) -> Self {
        Self { features: vec![(name, level)], ..Self::default() }
    }

    fn offering(apis: &[&[(i16, i16)]]) -> Self {
        Self { apis: apis.concat(), ..Self::default() }
    }

    fn redpanda() -> Self {
        Self { cluster_id: "redpanda.3f2a", ..Self::default() }
    }

    fn set(mut self, name: &'static str, value: &'static str) -> Self {
        self.settings.push((name, value));
        self
    }

    fn answer(&self, mut stream: TcpStream, metadata: &MetadataResponse) {
        while let Ok(frame) = read_frame(&stream) {
            let RequestHeader { api_key, api_version: version, correlation_id: id, .. } =
                RequestHeader::decode(&frame[SIZE_BYTES..]).unwrap();
            let mut response = Vec::new();
            match api_key {
                _ if self.hangs => continue,
                ApiKey::API_VERSIONS => encode_response(&mut response, id, version, &self.apis()),
                ApiKey::METADATA => encode_response(&mut response, id, version, metadata),
                _ => encode_response(&mut response, id, version, &self.settings()),
            }
            let _ = stream.write_all(&response);
        }
    }

    fn apis(&self) -> ApiVersionsResponse {
        let api = |&(api_key, max_version)| ApiVersion { api_key, min_version: 0, max_version };
        let feature = |&(name, max_version): &(&str, i16)| SupportedFeatureKey {
            name: name.to_owned(),
            min_version: 1,
            max_version,
        };
        ApiVersionsResponse {
            api_keys: BASIC_APIS.iter().chain(&self.apis).map(api).collect(),
            supported_features: self.features.iter().map(feature).collect(),
            ..Default::default()
        }
    }

    fn settings(&self) -> DescribeConfigsResponse {
        let entry = |&(name, value): &(&str, &str)| DescribeConfigsResourceResult {
            name: name.to_owned(),
            // A value that ends in `!` has been set by somebody.
            value: Some(value.trim_end_matches('!').to_owned()),
            config_source: if value.ends_with('!') { 4 } else { 5 },
            ..Default::default()
        };
        let error_code = match self.settings.is_empty() {
            true => ErrorCode::CLUSTER_AUTHORIZATION_FAILED,
            false => ErrorCode::NONE,
        };
        let configs = self.settings.iter().map(entry).collect();
        let result = DescribeConfigsResult { error_code, configs, ..Default::default() };
        DescribeConfigsResponse { results: vec![result], ..Default::default() }
    }
}

/// Starts the nodes as a cluster, and describes it through the first.
fn described(nodes: Vec<Node>) -> (Broker, AdminConfig) {
    let listeners = Vec::from_iter(nodes.iter().map(|_| TcpListener::bind("127.0.0.1:0").unwrap()));
    let broker = |(node_id, listener): (i32, &TcpListener)| MetadataResponseBroker {
        node_id,
        host: "127.0.0.1".to_owned(),
        port: listener.local_addr().unwrap().port().into(),
        rack: Some(format!("rack{node_id}")),
    };
    let metadata = MetadataResponse {
        brokers: (1..).zip(&listeners).map(broker).collect(),
        cluster_id: Some(nodes[0].cluster_id.to_owned()),
        ..Default::default()
    };
    let config = AdminConfig::new(&listeners[0].local_addr().unwrap().to_string()).unwrap();
    for (node, listener) in nodes.into_iter().zip(listeners) {
        let metadata = metadata.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (node, metadata) = (node.clone(), metadata.clone());
                thread::spawn(move || node.answer(stream, &metadata));
            }
        });
    }
    (block_on(describe(&config, &ConnectionConfig::default())).unwrap().unwrap(), config)
}

fn first_ringlog() -> Node {
    let apis = vec![(32000, 0), (32001, 0), (32002, 0)];
    Node { apis, ..Node::with_feature("transaction.version", 2) }
}

#[test]
fn products_and_versions_are_named_only_as_far_as_the_signs_go() {
    let (protocol, zookeeper) =
        ("inter.broker.protocol.version", |apis| Node::offering(&[&ZOOKEEPER, apis]));
    let cases = [
        (Node::with_feature("metadata.version", 19), "Apache Kafka 3.7"),
        (Node::with_feature("metadata.version", 34), "Apache Kafka 4.4 or later"),
        (zookeeper(&[(1, 15)]).set(protocol, "3.6-IV2"), "Apache Kafka 3.6"),
        (zookeeper(&[(1, 15)]).set(protocol, "2.8!"), "Apache Kafka 3.5 or 3.6"),
        (zookeeper(&[(0, 8), (1, 11)]), "Apache Kafka 2.4"),
        (Node::with_feature("ringlog.version", 1).set("ringlog.version", "7.1"), "Ringlog 7.1"),
        (Node::with_feature("ringlog.version", 1), "Ringlog"),
        (first_ringlog(), "Ringlog 0.1.0 (first release)"),
        (Node::redpanda(), "Redpanda"),
        (Node::with_feature("confluent.metadata.version", 120), "Confluent Server"),
        (zookeeper(&[]).set("confluent.tier.enable", "false"), "Confluent Server"),
        (Node::with_feature("automq.version", 3), "AutoMQ"),
        (Node::offering(&[&[(0, 9), (1, 12)]]).set("num.io.threads", "8"), "an unknown product"),
    ];
    for (node, software) in cases {
        assert_eq!(described(vec![node]).0.software(), software);
    }
}

#[test]
fn a_cluster_is_described_in_spite_of_nodes_that_differ_refuse_or_hang() {
    let kafka = |level| Node::with_feature("metadata.version", level);
    let (broker, _) = described(vec![
        kafka(21).set("num.io.threads", "8").set("ssl.key.password", "secret"),
        kafka(25).set("num.io.threads", "16").set("max.connections", "10"),
        kafka(25),
        Node { hangs: true, ..kafka(25) },
    ]);
    assert_eq!((broker.nodes, broker.software().as_str()), (4, "Apache Kafka 3.9 and 4.0"));
    let settings = Vec::from_iter(broker.settings.iter().map(|it| format!("{}={}", it.0, it.1)));
    assert_eq!(settings, ["max.connections=10", "num.io.threads=8, 16"]);
    let [.., refusing, hanging] = &broker.members[..] else { unreachable!() };
    assert_eq!(refusing.software.as_deref(), Some("Apache Kafka 4.0"));
    assert_eq!((hanging.software.as_deref(), hanging.rack.as_deref()), (None, Some("rack4")));
    assert!(hanging.round_trip_us.is_some());
}

#[test]
fn an_acknowledgement_means_on_disk_only_where_that_is_known() {
    let (kafka, never) = (|| Node::with_feature("metadata.version", 25), "9223372036854775807");
    let cases = [
        (kafka().set("flush.messages", never), Acks::All, Some(false)),
        (kafka().set("flush.messages", "1"), Acks::Leader, Some(true)),
        (kafka().set("flush.messages", "1"), Acks::None, Some(false)),
        (kafka(), Acks::All, None),
        (first_ringlog().set("flush.messages", never), Acks::All, Some(false)),
        (Node::redpanda().set("write.caching", "false"), Acks::All, Some(true)),
        (Node::redpanda().set("write.caching", "true"), Acks::All, Some(false)),
        (Node::redpanda().set("write.caching", "false"), Acks::Leader, Some(false)),
        (Node::redpanda(), Acks::All, None),
        (Node::default().set("flush.messages", "1"), Acks::All, None),
    ];
    for (index, (node, acks, synced)) in cases.into_iter().enumerate() {
        let (broker, config) = described(vec![node]);
        let (durability, _) = block_on(describe_topic(&config, &broker, "t", acks, 3)).unwrap();
        assert_eq!(durability.synced, synced, "case {index}");
    }
}

#[test]
fn a_cluster_that_cannot_be_listed_is_an_error_and_its_topic_unknown() {
    let (address, _held) = refusing_address();
    let config = AdminConfig::new(&address).unwrap();
    assert!(block_on(describe(&config, &ConnectionConfig::default())).unwrap().is_err());
    let broker = Broker { product: Some("Ringlog".to_owned()), ..Broker::default() };
    let (durability, _) = block_on(describe_topic(&config, &broker, "t", Acks::All, 1)).unwrap();
    assert_eq!(durability.synced, None);
}
