//! A request that repeats itself must not make the broker spend far more memory than it was sent.

use ringlog_protocol::Request;
use ringlog_protocol::messages::{
    describe_configs::*, describe_log_dirs::*, describe_producers::*,
    describe_topic_partitions as paged, list_offsets::*, metadata::*, offset_commit::*,
    offset_fetch::*,
};

use crate::support::*;

const PARTITIONS: i32 = 100;
const REPEATS: usize = 40_000;

/// Each request is under a megabyte, and answering every repeat in full would take several times
/// this much.
const ALLOWED_GROWTH_KIB: u64 = 48 << 10;

/// The broker may answer the repeats once or with errors, as long as it stays small.
#[track_caller]
fn assert_stays_small<R: Request>(
    version: i16,
    prepare: impl FnOnce(&mut Connection, &Topic) -> R,
) {
    let broker = Broker::with(&[("offsets.topic.num.partitions", "1")]);
    let (mut client, mut greedy) = (broker.connect(), broker.connect());
    let topic = client.create_topic("t", PARTITIONS, &[]);
    let request = prepare(&mut client, &topic);
    let before_kib = broker.statistic("status", "VmHWM:");
    greedy.send(version, &request);
    greedy.receive_frame().expect("an answer");
    let growth_kib = broker.statistic("status", "VmHWM:").saturating_sub(before_kib);
    assert!(growth_kib < ALLOWED_GROWTH_KIB, "{} cost {growth_kib} KiB", R::KEY);
    client.append(&topic, 0, &numbered(0..1));
}

/// Gives the group `g` an offset with long metadata on every partition.
fn commit_everywhere(client: &mut Connection, topic: &Topic) {
    let commit = |partition_index| OffsetCommitRequestPartition {
        partition_index,
        committed_metadata: Some("m".repeat(4000)),
        ..Default::default()
    };
    let request = topic.commit_request("g", (0..PARTITIONS).map(commit));
    commit_offsets(client.stream().peer_addr().unwrap(), &request);
}

#[test]
fn metadata_for_one_topic_many_times() {
    assert_stays_small(9, |_, _| metadata_request(&vec!["t"; REPEATS]));
    assert_stays_small(12, |_, topic| {
        let by_id = MetadataRequestTopic { topic_id: topic.id, name: None };
        MetadataRequest { topics: Some(vec![by_id; REPEATS]), ..Default::default() }
    });
    assert_stays_small(0, |_, _| paged::DescribeTopicPartitionsRequest {
        topics: vec![paged::TopicRequest { name: "t".into() }; REPEATS],
        response_partition_limit: i32::MAX,
        cursor: None,
    });
}

#[test]
fn the_settings_of_one_topic_many_times() {
    assert_stays_small(4, |_, _| {
        let request = describe_configs(TOPIC_RESOURCE, "t", None);
        DescribeConfigsRequest { resources: vec![only(request.resources); REPEATS], ..request }
    });
}

#[test]
fn the_records_of_one_partition_many_times() {
    assert_stays_small(4, |client, topic| {
        client.append(topic, 0, &[Record::of(noise(0, 3000))]);
        topic.fetch_request(vec![(0, 0); REPEATS], 1 << 20)
    });
}

#[test]
fn the_producers_of_one_partition_many_times() {
    assert_stays_small(0, |client, topic| {
        for _ in 0..100 {
            let batch = idempotent_batch(client.init_producer(), &numbered(0..1));
            client.produce(topic, 0, batch).unwrap();
        }
        let topic = TopicRequest { name: "t".into(), partition_indexes: vec![0; REPEATS] };
        DescribeProducersRequest { topics: vec![topic] }
    });
}

#[test]
fn the_size_of_one_partition_many_times() {
    assert_stays_small(4, |_, _| {
        let topic = DescribableLogDirTopic { topic: "t".into(), partitions: vec![0; REPEATS] };
        DescribeLogDirsRequest { topics: Some(vec![topic]) }
    });
}

#[test]
fn the_offsets_of_one_group_or_partition_many_times() {
    assert_stays_small(8, |client, topic| {
        commit_everywhere(client, topic);
        let group = OffsetFetchRequestGroup { group_id: "g".into(), ..Default::default() };
        OffsetFetchRequest { groups: vec![group; 1000], ..Default::default() }
    });
    assert_stays_small(7, |client, topic| {
        commit_everywhere(client, topic);
        let topic =
            OffsetFetchRequestTopic { name: "t".into(), partition_indexes: vec![0; REPEATS] };
        OffsetFetchRequest { group_id: "g".into(), topics: Some(vec![topic]), ..Default::default() }
    });
}

#[test]
fn a_lookup_by_time_is_not_repeated_for_one_partition() {
    let (_broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    client.produce(&topic, 0, Codec::Gzip.batch(&numbered(0..1000))).unwrap();
    let partitions = vec![ListOffsetsPartition::default(); 2];
    let topics = vec![ListOffsetsTopic { name: topic.name, partitions }];
    let response = client.ask(&ListOffsetsRequest { replica_id: -1, topics, ..Default::default() });
    let codes: Vec<_> =
        only(response.topics).partitions.iter().map(|answer| answer.error_code).collect();
    assert_eq!(codes, [ErrorCode::INVALID_REQUEST; 2]);
}
