//! How clients find topics and brokers, and how topics come into being.

use ringlog_protocol::Message;
use ringlog_protocol::messages::create_partitions::{
    CreatePartitionsRequest, CreatePartitionsTopic,
};
use ringlog_protocol::messages::create_topics::{CreatableTopic, CreateTopicsRequest};
use ringlog_protocol::messages::fetch::FetchRequest;
use ringlog_protocol::messages::metadata::MetadataRequest;

use crate::support::*;

const FIRST_WITH_CREATION_FLAG: i16 = 4;

#[test]
fn asking_for_a_topic_creates_it_only_if_broker_and_client_both_agree() {
    for enabled in [true, false] {
        let broker = Broker::with(&[("auto.create.topics.enable", &enabled.to_string())]);
        let mut client = broker.connect();
        let mut expected = Vec::new();
        for (version, flag) in
            MetadataRequest::VERSIONS.flat_map(|version| [(version, false), (version, true)])
        {
            let name = format!("v{version}-{flag}");
            let request =
                MetadataRequest { allow_auto_topic_creation: flag, ..metadata_request(&[&name]) };
            let code = only(client.call(version, &request).topics).error_code;
            // As in Kafka, even the request that creates the topic is told to ask again.
            assert_eq!(code, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, "{name}");
            if enabled && (flag || version < FIRST_WITH_CREATION_FLAG) {
                expected.push(name);
            }
        }
        // Creations happen in order, so any that was wrongly started shows before this one.
        expected.push(client.create_topic("z-last", 1, &[]).name);
        expected.sort();
        eventually("exactly the right topics are listed", || client.topic_names() == expected);
    }
}

#[test]
fn an_illegal_name_is_never_created_on_first_use() {
    let broker = Broker::start();
    let mut client = broker.connect();
    for name in ["", ".", "..", "../escape", "a b", "é", "line\nbreak", &"x".repeat(250)] {
        let request =
            MetadataRequest { allow_auto_topic_creation: true, ..metadata_request(&[name]) };
        assert_eq!(
            only(client.ask(&request).topics).error_code,
            ErrorCode::INVALID_TOPIC_EXCEPTION,
            "{name:?}"
        );
    }
    let longest = client.create_topic(&"x".repeat(249), 1, &[]);
    assert_eq!(client.append(&longest, 0, &numbered(0..1)), 0);
    assert_eq!(client.topic_names(), [longest.name]);
}

#[test]
fn validating_a_creation_reports_each_fault_and_creates_nothing() {
    let broker = Broker::start();
    let mut client = broker.connect();
    client.create_topic("taken", 1, &[]);
    let (topics, expected): (Vec<_>, Vec<_>) = [
        (creatable("taken", 1, &[]), ErrorCode::TOPIC_ALREADY_EXISTS),
        (creatable("a/b", 1, &[]), ErrorCode::INVALID_TOPIC_EXCEPTION),
        (creatable("none", 0, &[]), ErrorCode::INVALID_PARTITIONS),
        (
            CreatableTopic { replication_factor: 3, ..creatable("three", 1, &[]) },
            ErrorCode::INVALID_REPLICATION_FACTOR,
        ),
        (creatable("soon", 1, &[("retention.ms", "soon")]), ErrorCode::INVALID_CONFIG),
        (creatable("new", 1, &[]), ErrorCode::NONE),
    ]
    .into_iter()
    .unzip();
    let request = CreateTopicsRequest { topics, validate_only: true, ..Default::default() };
    for version in 1..=*CreateTopicsRequest::VERSIONS.end() {
        let results = client.call(version, &request).topics;
        let code = |topic: &CreatableTopic| {
            results.iter().find(|result| result.name == topic.name).unwrap().error_code
        };
        assert_eq!(
            request.topics.iter().map(code).collect::<Vec<_>>(),
            expected,
            "version {version}"
        );
    }
    assert_eq!(client.topic_names(), ["taken"]);
    client.create_topic("new", 1, &[]);
}

#[test]
fn a_null_list_means_all_topics_and_an_empty_one_none_except_in_version_0() {
    let broker = Broker::start();
    let mut client = broker.connect();
    client.create_topic("a", 1, &[]);
    client.create_topic("b", 1, &[]);
    for version in MetadataRequest::VERSIONS {
        assert_eq!(client.call(version, &MetadataRequest::default()).topics.len(), 2);
        let response = client.call(version, &metadata_request(&[]));
        assert_eq!(response.topics.len(), if version == 0 { 2 } else { 0 });
        let node = only(response.brokers);
        assert_eq!(format!("{}:{}", node.host, node.port), broker.address().to_string());
    }
}

#[test]
fn a_new_topic_is_usable_at_once_on_every_shard() {
    let broker = Broker::with(&[("shards", "3")]);
    let mut clients = [(); 3].map(|()| broker.connect());
    for turn in 0..12 {
        let topic = clients[turn % 3].create_topic(&format!("t{turn}"), 3, &[]);
        for (offset, client) in (0..).zip(&mut clients) {
            for partition in 0..3 {
                assert_eq!(client.append(&topic, partition, &numbered(0..1)), offset);
            }
        }
    }
}

#[test]
fn a_deleted_topic_ends_its_waiting_fetches_and_its_namesake_starts_empty() {
    let mut broker = Broker::start();
    let (mut client, mut consumer) = (broker.connect(), broker.connect());
    let old = client.create_topic("t", 1, &[]);
    client.append(&old, 0, &numbered(0..5));
    let waiting = consumer
        .send(13, &FetchRequest { max_wait_ms: FOR_EVER_MS, ..old.fetch_request([(0, 5)], 1000) });
    consumer.assert_quiet();

    client.delete_topic(&old);
    assert!(only(fetched(consumer.receive(waiting))).error_code.is_retriable());

    let new = client.create_topic("t", 1, &[]);
    assert_ne!(new.id, old.id);
    assert_eq!(client.produce(&old, 0, batch(&numbered(0..1))), Err(ErrorCode::UNKNOWN_TOPIC_ID));
    let records = numbered(0..2);
    client.append(&new, 0, &records);
    assert_eq!(broker.crash().read_all(&new, 0), records);
}

#[test]
fn every_version_of_metadata_shows_new_partitions_at_once() {
    let (_broker, mut client, _) = Broker::start().with_topic(1, &[]);
    for count in 1..4 {
        for version in MetadataRequest::VERSIONS.chain(MetadataRequest::VERSIONS) {
            let described = only(client.call(version, &metadata_request(&["t"])).topics);
            let indexes = described.partitions.iter().map(|it| it.partition_index);
            assert!(indexes.eq(0..count), "version {version}");
        }
        let topics =
            vec![CreatePartitionsTopic { name: "t".into(), count: count + 1, assignments: None }];
        client.ask(&CreatePartitionsRequest { topics, timeout_ms: 30_000, ..Default::default() });
    }
}
