//! Creating, growing, deleting and describing topics, and describing the node that holds them.

use ringlog_protocol::Message;
use ringlog_protocol::messages::create_topics::{
    CreatableReplicaAssignment, CreatableTopic, CreateTopicsRequest,
};
use ringlog_protocol::messages::delete_topics::{DeleteTopicState, DeleteTopicsRequest};
use ringlog_protocol::messages::describe_cluster::DescribeClusterRequest;
use ringlog_protocol::messages::describe_log_dirs::{
    DescribableLogDirTopic, DescribeLogDirsRequest,
};
use ringlog_protocol::messages::describe_producers::{self, DescribeProducersRequest};
use ringlog_protocol::messages::describe_topic_partitions::{self, DescribeTopicPartitionsRequest};
use ringlog_protocol::messages::list_partition_reassignments::ListPartitionReassignmentsRequest;
use ringlog_protocol::messages::metadata::{MetadataRequest, MetadataRequestTopic};
use ringlog_protocol::messages::offset_for_leader_epoch::{
    OffsetForLeaderEpochRequest, OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use uuid::Uuid;

use crate::support::*;

fn partition_count(client: &mut Connection, name: &str) -> usize {
    only(client.ask(&metadata_request(&[name])).topics).partitions.len()
}

#[test]
fn a_creation_takes_defaults_or_assignments_and_reports_what_it_made() {
    let broker = Broker::with(&[("num.partitions", "3")]);
    let defaulted = |name| CreatableTopic {
        replication_factor: -1,
        ..creatable(name, -1, &[("retention.ms", " 5")])
    };
    let assigned = |name, indexes: &[i32]| {
        let assign =
            |&partition_index| CreatableReplicaAssignment { partition_index, broker_ids: vec![1] };
        CreatableTopic { assignments: indexes.iter().map(assign).collect(), ..defaulted(name) }
    };
    let topics = vec![
        defaulted("plain"),
        defaulted("twice"),
        assigned("assigned", &[1, 0]),
        assigned("gap", &[0, 2]),
        CreatableTopic { num_partitions: 1, ..assigned("both", &[0]) },
        defaulted("twice"),
    ];
    let mut client = broker.connect();
    let results = client.ask(&CreateTopicsRequest { topics, ..Default::default() }).topics;
    let outcomes: Vec<_> = results
        .iter()
        .map(|topic| (&*topic.name, topic.error_code, topic.num_partitions))
        .collect();
    let expected = [
        ("plain", ErrorCode::NONE, 3),
        ("twice", ErrorCode::INVALID_REQUEST, -1),
        ("assigned", ErrorCode::NONE, 2),
        ("gap", ErrorCode::INVALID_REPLICA_ASSIGNMENT, -1),
        ("both", ErrorCode::INVALID_REQUEST, -1),
    ];
    assert_eq!(outcomes, expected);
    let retention =
        results[0].configs.iter().flatten().find(|setting| setting.name == "retention.ms").unwrap();
    assert_eq!((retention.value.as_deref(), retention.config_source), (Some("5"), 1));
    assert_eq!(client.topic_names(), ["assigned", "plain"]);
}

#[test]
fn a_topic_that_cannot_be_created_on_first_use_says_why() {
    let broker = Broker::with(&[("default.replication.factor", "3")]);
    let request =
        MetadataRequest { allow_auto_topic_creation: true, ..metadata_request(&["t", "t"]) };
    assert_eq!(
        only(broker.connect().ask(&request).topics).error_code,
        ErrorCode::INVALID_REPLICATION_FACTOR
    );
}

#[test]
fn added_partitions_are_writable_at_once_and_survive_a_crash() {
    let mut broker = Broker::start();
    let mut client = broker.connect();
    let (topic, records) = (client.create_topic("t", 2, &[]), numbered(0..3));
    assert_eq!(client.create_partitions("t", 2, false), ErrorCode::INVALID_PARTITIONS);
    assert_eq!(client.create_partitions("t", i32::MAX, false), ErrorCode::INVALID_PARTITIONS);
    assert_eq!(
        client.create_partitions("missing", 3, false),
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
    );
    assert_eq!(client.create_partitions("t", 9, true), ErrorCode::NONE);
    assert_eq!(partition_count(&mut client, "t"), 2);
    assert_eq!(client.create_partitions("t", 5, false), ErrorCode::NONE);
    (0..5).for_each(|partition| assert_eq!(client.append(&topic, partition, &records), 0));

    let mut client = broker.crash();
    assert_eq!(partition_count(&mut client, "t"), 5);
    assert_eq!(client.read_all(&topic, 4), records);
}

#[test]
fn topics_are_deleted_by_name_or_id_and_their_files_go() {
    let mut broker = Broker::start();
    let mut client = broker.connect();
    for version in DeleteTopicsRequest::VERSIONS {
        let topic = client.create_topic("t", 2, &[]);
        client.append(&topic, 1, &numbered(0..3));
        let topics = vec![DeleteTopicState { name: None, topic_id: topic.id }];
        let request = DeleteTopicsRequest { topics, topic_names: vec!["t".into()], timeout_ms: 0 };
        let deleted = only(client.call(version, &request).responses);
        assert_eq!((deleted.error_code, deleted.name.as_deref()), (ErrorCode::NONE, Some("t")));
        let unknown = if version < 6 {
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
        } else {
            ErrorCode::UNKNOWN_TOPIC_ID
        };
        assert_eq!(only(client.call(version, &request).responses).error_code, unknown);
    }
    eventually("the files are gone", || subdirectories(&broker.data_dir()) == 0);

    client.create_topic("kept", 1, &[]);
    broker.set("delete.topic.enable", "false");
    let mut client = broker.crash();
    let request = DeleteTopicsRequest { topic_names: vec!["kept".into()], ..Default::default() };
    assert_eq!(
        only(client.call(3, &request).responses).error_code,
        ErrorCode::TOPIC_DELETION_DISABLED
    );
    assert_eq!(only(client.call(2, &request).responses).error_code, ErrorCode::INVALID_REQUEST);
    assert_eq!(client.topic_names(), ["kept"]);
}

#[test]
fn metadata_finds_a_topic_by_its_id() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let ids = [client.create_topic("t", 1, &[]).id, Uuid::new_v4()];
    let topics = Some(ids.map(|topic_id| MetadataRequestTopic { topic_id, name: None }).into());
    let found = client.ask(&MetadataRequest { topics, ..Default::default() }).topics;
    let found: Vec<_> = found
        .iter()
        .map(|topic| (topic.topic_id, topic.name.as_deref(), topic.error_code))
        .collect();
    assert_eq!(
        found,
        [(ids[0], Some("t"), ErrorCode::NONE), (ids[1], None, ErrorCode::UNKNOWN_TOPIC_ID)]
    );
}

#[test]
fn pages_of_any_size_list_every_partition_once_and_in_order() {
    let broker = Broker::with(&[("max.request.partition.size.limit", "4")]);
    let mut client = broker.connect();
    let topics = [("a", 3), ("b", 1), ("c", 1), ("d", 1), ("e", 1), ("f", 6)];
    topics
        .iter()
        .rev()
        .for_each(|&(name, partitions)| drop(client.create_topic(name, partitions, &[])));
    let all: Vec<_> = topics
        .iter()
        .flat_map(|&(name, count)| (0..count).map(move |index| (name.to_owned(), index)))
        .collect();

    for names in [&[][..], &["f", "e", "d", "cc", "c", "b", "a", "a"]] {
        for limit in [1, 2, 3, 2000] {
            let topics = names
                .iter()
                .map(|&name| describe_topic_partitions::TopicRequest { name: name.into() })
                .collect();
            let mut request = DescribeTopicPartitionsRequest {
                topics,
                response_partition_limit: limit,
                cursor: None,
            };
            let (mut listed, mut unknown) = (Vec::new(), 0);
            while listed.is_empty() || request.cursor.is_some() {
                let (page, before) = (client.ask(&request), listed.len());
                for topic in page.topics {
                    unknown +=
                        usize::from(topic.error_code == ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
                    listed.extend(
                        topic
                            .partitions
                            .iter()
                            .map(|entry| (topic.name.clone().unwrap(), entry.partition_index)),
                    );
                }
                assert!((1..=limit.min(4) as usize).contains(&(listed.len() - before)));
                request.cursor = page.next_cursor;
            }
            assert_eq!((&listed, unknown), (&all, names.len().min(1)), "limit {limit}");
        }
    }
}

#[test]
fn the_cluster_keeps_its_id_and_tells_clients_the_advertised_address() {
    let mut broker = Broker::with(&[
        ("node.id", "5"),
        ("broker.rack", "r"),
        ("advertised.listeners", "PLAINTEXT://gate:7"),
    ]);
    let cluster = broker.connect().ask(&DescribeClusterRequest::default());
    let node = only(cluster.brokers);
    assert_eq!((cluster.controller_id, node.broker_id, &*node.host, node.port), (5, 5, "gate", 7));
    assert_eq!((node.rack.as_deref(), cluster.cluster_id.len()), (Some("r"), 22));

    let mut client = broker.crash();
    assert_eq!(client.ask(&MetadataRequest::default()).cluster_id, Some(cluster.cluster_id));
    let controllers = DescribeClusterRequest { endpoint_type: 2, ..Default::default() };
    assert_eq!(client.ask(&controllers).error_code, ErrorCode::MISMATCHED_ENDPOINT_TYPE);
    assert_eq!(client.ask(&ListPartitionReassignmentsRequest::default()), Default::default());
}

#[test]
fn each_log_directory_reports_its_own_partitions_and_their_sizes() {
    let mut broker = Broker::unstarted(&[]);
    let paths = ["a", "b"].map(|name| broker.data_dir().join(name).display().to_string());
    broker.set("log.dirs", &paths.join(","));
    broker.launch();
    let mut client = broker.connect();
    let (topic, batch) = (client.create_topic("t", 3, &[]), batch(&numbered(0..3)));
    client.produce(&topic, 1, batch.clone()).unwrap();

    let mut sizes = |topics| -> Vec<Vec<_>> {
        let results = client.ask(&DescribeLogDirsRequest { topics }).results;
        assert!(results.iter().map(|result| &result.log_dir).eq(&paths));
        assert!(
            results.iter().all(|result| (1..=result.total_bytes).contains(&result.usable_bytes))
        );
        let partitions = results
            .into_iter()
            .map(|result| result.topics.into_iter().flat_map(|topic| topic.partitions));
        partitions
            .map(|all| all.map(|one| (one.partition_index, one.partition_size as usize)).collect())
            .collect()
    };
    assert_eq!(sizes(None), [vec![(0, 0), (2, 0)], vec![(1, batch.len())]]);
    let some = DescribableLogDirTopic { topic: "t".into(), partitions: vec![2, 2, 9, -1] };
    assert_eq!(sizes(Some(vec![some])), [vec![(2, 0)], vec![]]);
}

#[test]
fn a_partition_lists_the_producers_that_wrote_to_it() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let (topic, producer, records) =
        (client.create_topic("t", 2, &[]), client.init_producer(), numbered(0..3));
    client.produce(&topic, 1, idempotent_batch(producer, &records)).unwrap();
    let topics = vec![describe_producers::TopicRequest {
        name: "t".into(),
        partition_indexes: vec![0, 1, 1, 2],
    }];
    let partitions = only(client.ask(&DescribeProducersRequest { topics }).topics).partitions;
    let [idle, written, missing] = &partitions[..] else { panic!("{partitions:?}") };
    assert_eq!((idle.error_code, idle.active_producers.len()), (ErrorCode::NONE, 0));
    let state = only(written.active_producers.clone());
    assert_eq!(
        (state.producer_id, state.last_sequence, state.last_timestamp),
        (producer.id, 2, records[2].timestamp)
    );
    assert_eq!(missing.error_code, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
}

#[test]
fn the_only_leader_epoch_ends_where_the_log_does() {
    let (_broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    client.append(&topic, 0, &numbered(0..10));
    for (current_leader_epoch, leader_epoch, expected) in [
        (0, 0, (ErrorCode::NONE, 0, 10)),
        (-1, 6, (ErrorCode::NONE, -1, -1)),
        (6, 0, (ErrorCode::UNKNOWN_LEADER_EPOCH, -1, -1)),
    ] {
        let partitions =
            vec![OffsetForLeaderPartition { partition: 0, current_leader_epoch, leader_epoch }];
        let topics = vec![OffsetForLeaderTopic { topic: "t".into(), partitions }];
        let end = only(
            only(client.ask(&OffsetForLeaderEpochRequest { topics, ..Default::default() }).topics)
                .partitions,
        );
        assert_eq!((end.error_code, end.leader_epoch, end.end_offset), expected);
    }
}
