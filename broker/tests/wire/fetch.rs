//! What a fetch returns, and when.

use std::fs::File;
use std::time::{Duration, Instant};

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use ringlog_protocol::messages::fetch::FetchRequest;
use ringlog_protocol::{Message, Records};

use crate::support::*;

const FIRST_WITH_TOPIC_IDS: i16 = 13;

fn waiting(request: FetchRequest) -> FetchRequest {
    FetchRequest { max_wait_ms: FOR_EVER_MS, ..request }
}

#[test]
fn the_first_batch_is_returned_whole_whatever_the_limits() {
    let (_broker, mut client, topic) = Broker::start().with_topic(2, &[]);
    for seed in 0..2 {
        client.append(&topic, 1, &[Record::of(noise(seed, 500_000))]);
    }
    for version in FetchRequest::VERSIONS {
        for (partition_limit, max_bytes) in [(1024, 1024), (1024, 600_000), (600_000, 1024), (0, 0)]
        {
            let request = FetchRequest {
                max_bytes,
                ..topic.fetch_request([(0, 0), (1, 0)], partition_limit)
            };
            let summary: Vec<_> = (fetched(client.call(version, &request)).iter())
                .map(|data| (data.error_code, headers_of(data.records.as_slice()).len()))
                .collect();
            assert_eq!(summary, [(ErrorCode::NONE, 0), (ErrorCode::NONE, 1)], "version {version}");
        }
    }
}

#[test]
fn the_limit_on_a_response_holds_across_shards_and_favours_the_order_asked() {
    let (_broker, mut client, topic) = Broker::start().with_topic(6, &[]);
    for partition in 0..6 {
        client.append(&topic, partition, &[Record::of(noise(0, 10_000))]);
    }
    let order = [3, 0, 5, 2, 4, 1];
    for (max_bytes, served) in [(1, 1), (25_000, 2), (55_000, 5), (1 << 20, 6)] {
        let request = FetchRequest {
            max_bytes,
            ..topic.fetch_request(order.map(|partition| (partition, 0)), 1 << 20)
        };
        let mut answers = fetched(client.ask(&request));
        assert!(answers.iter().map(|data| data.partition_index).eq(order));
        answers.retain(|data| !data.records.is_empty());
        assert_eq!(
            answers.iter().map(|data| data.partition_index).collect::<Vec<_>>(),
            order[..served]
        );
    }
}

#[test]
fn the_brokers_own_limit_caps_a_greedy_fetch() {
    let (_broker, mut client, topic) =
        Broker::with(&[("fetch.max.bytes", "35000")]).with_topic(1, &[]);
    for seed in 0..10 {
        client.append(&topic, 0, &[Record::of(noise(seed, 10_000))]);
    }
    let greedy = FetchRequest { min_bytes: i32::MAX, ..topic.fetch_request([(0, 0)], i32::MAX) };
    let data = only(fetched(client.ask(&waiting(greedy))));
    assert_eq!(offsets(&records_of(data.records.as_slice())), [0, 1, 2]);
}

#[test]
fn a_fetch_at_the_end_waits_its_time() {
    let (_broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    let start = Instant::now();
    let data = only(fetched(
        client.ask(&FetchRequest { max_wait_ms: 400, ..topic.fetch_request([(0, 0)], 1000) }),
    ));
    assert!(start.elapsed() >= Duration::from_millis(400));
    assert_eq!((data.error_code, data.records.len()), (ErrorCode::NONE, 0));
}

#[test]
fn a_write_to_any_partition_wakes_every_fetch_that_waits_for_it() {
    let (broker, mut producer, topic) = Broker::start().with_topic(4, &[]);
    let mut consumers = [(); 3].map(|()| broker.connect());
    for written in 0..4 {
        let ends = (0..4).map(|partition| (partition, i64::from(partition < written)));
        let request = waiting(topic.fetch_request(ends, 1000));
        let sent = consumers.each_mut().map(|consumer| consumer.send(12, &request));
        consumers[2].assert_quiet();
        let records = numbered(0..1);
        producer.append(&topic, written, &records);
        for (consumer, pending) in consumers.iter_mut().zip(sent) {
            let answers = fetched(consumer.receive(pending));
            assert_eq!(records_of(answers[written as usize].records.as_slice()), records);
        }
    }
}

#[test]
fn no_wake_up_is_lost_when_a_write_races_with_a_fetch() {
    let (broker, mut producer, topic) = Broker::start().with_topic(2, &[]);
    let mut consumer = broker.connect();
    for turn in 0..1000 {
        let (partition, offset) = (turn % 2, i64::from(turn / 2));
        let write = producer.send(9, &topic.produce_request([(partition, batch(&numbered(0..1)))]));
        let data =
            only(fetched(consumer.ask(&waiting(topic.fetch_request([(partition, offset)], 1000)))));
        assert_eq!(offsets(&records_of(data.records.as_slice())), [offset]);
        producer.receive(write);
    }
}

#[test]
fn a_fetch_is_held_until_its_partitions_together_have_its_minimum() {
    let (broker, mut producer, topic) = Broker::start().with_topic(2, &[]);
    producer.append(&topic, 0, &numbered(0..1));
    let mut consumer = broker.connect();
    let request =
        FetchRequest { min_bytes: 10_000, ..topic.fetch_request([(0, 0), (1, 0)], 1 << 20) };
    let pending = consumer.send(12, &waiting(request));
    consumer.assert_quiet();
    producer.append(&topic, 1, &numbered(0..300));
    consumer.assert_quiet();
    producer.append(&topic, 0, &numbered(1..301));

    let batch_counts: Vec<_> = fetched(consumer.receive(pending))
        .iter()
        .map(|data| headers_of(data.records.as_slice()).len())
        .collect();
    assert_eq!(batch_counts, [2, 1]);
}

#[test]
fn fetches_that_wait_for_their_minimum_hold_little_and_still_return_everything() {
    const PARTITIONS: i32 = 200;
    let (broker, mut client, topic) = Broker::with(&[("shards", "1")]).with_topic(PARTITIONS, &[]);
    for partition in 0..PARTITIONS {
        // One is too large to be copied.
        let size_bytes = if partition == 1 { 10_000 } else { 4000 };
        client.append(&topic, partition, &[Record::of(noise(0, size_bytes))]);
    }
    let request = topic.fetch_request((0..PARTITIONS).map(|partition| (partition, 0)), 1 << 20);
    let request = FetchRequest { min_bytes: 1_000_000, ..waiting(request) };
    let before_kib = broker.statistic("status", "RssAnon:");
    let mut consumers = Vec::from_iter((0..50).map(|_| {
        let mut consumer = broker.connect();
        let pending = consumer.send(12, &request);
        assert!(client.is_served());
        (consumer, pending)
    }));
    let (mut consumer, pending) = consumers.pop().unwrap();
    consumer.assert_quiet();
    let grown_kib = broker.statistic("status", "RssAnon:").saturating_sub(before_kib);
    assert!(grown_kib < 25 << 10, "{grown_kib} KiB");

    client.append(&topic, 0, &[Record::of(noise(0, 200_000))]);
    let answers = fetched(consumer.receive(pending));
    let counts = answers.iter().map(|data| records_of(data.records.as_slice()).len());
    assert_eq!(Vec::from_iter(counts), [vec![2], vec![1; PARTITIONS as usize - 1]].concat());
}

#[test]
fn a_minimum_that_lies_beyond_a_segments_end_does_not_hold_a_fetch() {
    let (_broker, mut client, topic) = Broker::start().with_topic(1, &[("segment.bytes", "2048")]);
    for seed in 0..20 {
        client.append(&topic, 0, &[Record::of(noise(seed, 1500))]);
    }
    let request = FetchRequest { min_bytes: 10_000, ..topic.fetch_request([(0, 0)], 1 << 20) };
    assert!(!only(fetched(client.ask(&waiting(request)))).records.is_empty());
}

#[test]
fn records_are_empty_and_never_null() {
    let (_broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    for version in FetchRequest::VERSIONS {
        let no_topic = match version {
            FIRST_WITH_TOPIC_IDS.. => ErrorCode::UNKNOWN_TOPIC_ID,
            _ => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
        };
        for (topic, position, code) in [
            (&topic, (0, 0), ErrorCode::NONE),
            (&topic, (0, 9), ErrorCode::OFFSET_OUT_OF_RANGE),
            (&topic, (1, 0), ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
            (&topic, (-1, 0), ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
            (&Topic::missing(), (0, 0), no_topic),
        ] {
            let data = only(fetched(client.call(version, &topic.fetch_request([position], 1000))));
            assert_eq!(
                (data.error_code, data.records),
                (code, Records::default()),
                "version {version}"
            );
        }
    }
}

#[test]
fn an_offset_outside_the_log_is_reported_without_waiting() {
    let (_broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    client.append(&topic, 0, &numbered(0..3));
    for version in FetchRequest::VERSIONS {
        let end = only(fetched(client.call(version, &topic.fetch_request([(0, 3)], 1000))));
        assert_eq!(
            (end.error_code, end.records.len(), end.high_watermark),
            (ErrorCode::NONE, 0, 3)
        );
        for offset in [4, 100, -1, i64::MAX, i64::MIN] {
            let data = only(fetched(
                client.call(version, &waiting(topic.fetch_request([(0, offset)], 1000))),
            ));
            assert_eq!(data.error_code, ErrorCode::OFFSET_OUT_OF_RANGE, "offset {offset}");
        }
    }
}

#[test]
fn any_offset_finds_the_whole_batch_that_holds_it() {
    for segment_bytes in ["1073741824", "1024"] {
        let (mut broker, mut client, topic) =
            Broker::start().with_topic(1, &[("segment.bytes", segment_bytes)]);
        let records = numbered(0..300);
        for (chunk, codec) in records.chunks(10).zip(Codec::ALL.into_iter().cycle()) {
            client.produce(&topic, 0, codec.batch(chunk)).unwrap();
        }
        let check = |mut client: Connection| {
            for offset in 0..300 {
                let data = client.fetch(&topic, 0, offset as i64, 1);
                assert_eq!(records_of(data.records.as_slice()), records[offset / 10 * 10..][..10]);
            }
        };
        check(client);
        check(broker.restart());
        check(broker.crash());
    }
}

#[test]
fn one_response_carries_small_and_large_ranges_from_many_segments_and_shards() {
    let (broker, mut client, topic) =
        Broker::with(&[("shards", "3")]).with_topic(6, &[("segment.bytes", "300000")]);
    let sizes = [10, 200_000, 3000, 70_000, 500, 20_000];
    let record = |partition: usize, offset| {
        Record::of(noise((partition * 100 + offset) as u64, sizes[partition]))
    };
    for (partition, offset) in
        (0..6).flat_map(|partition| (0..20).map(move |offset| (partition, offset)))
    {
        client.append(&topic, partition as i32, &[record(partition, offset)]);
    }
    assert_eq!(broker.partition_files("t", 1, ".log").len(), 20);

    let mut positions = [0; 6];
    while positions != [20; 6] {
        let before = positions;
        let request =
            topic.fetch_request((0..).zip(positions.map(|offset| offset as i64)), 450_000);
        for (partition, data) in fetched(client.ask(&request)).into_iter().enumerate() {
            for found in records_of(data.records.as_slice()) {
                assert!(found.value == record(partition, positions[partition]).value);
                positions[partition] += 1;
            }
        }
        assert_ne!(positions, before);
    }
}

#[test]
fn records_that_have_left_the_page_cache_are_read_from_disk() {
    let (mut broker, mut client, topic) =
        Broker::start().with_topic(2, &[("segment.bytes", "500000")]);
    let of_size = |size| -> Vec<_> {
        (0..12).map(|offset| Record { offset, ..Record::of(noise(offset as u64, size)) }).collect()
    };
    let partitions = [of_size(100), of_size(200_000)];
    for (partition, records) in (0..).zip(&partitions) {
        for record in records.chunks(1) {
            client.append(&topic, partition, record);
        }
    }
    // Stopping syncs the files, and only clean pages can be dropped.
    let mut client = broker.restart();
    for (partition, records) in (0..).zip(&partitions) {
        for path in broker.partition_files("t", partition, "") {
            let file = File::open(path).unwrap();
            posix_fadvise(file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED).unwrap();
        }
        assert!(
            records_of(client.fetch(&topic, partition, 7, 1).records.as_slice()) == records[7..8]
        );
        assert!(client.read_all(&topic, partition) == *records);
    }
}

#[test]
fn topic_ids_are_distinct_and_survive_a_crash() {
    let (mut broker, mut client, first) = Broker::start().with_topic(1, &[]);
    let second = client.create_topic("u", 1, &[]);
    assert!(!first.id.is_nil() && !second.id.is_nil() && first.id != second.id);
    client.append(&first, 0, &numbered(0..1));
    client.append(&second, 0, &numbered(0..2));

    let mut client = broker.crash();
    for version in FetchRequest::VERSIONS {
        for (topic, end) in [(&first, 1), (&second, 2)] {
            let data = only(fetched(client.call(version, &topic.fetch_request([(0, 0)], 1000))));
            assert_eq!((data.error_code, data.high_watermark), (ErrorCode::NONE, end));
        }
    }
    assert_eq!(only(client.ask(&metadata_request(&["u"])).topics).topic_id, second.id);
}

#[test]
fn a_leader_epoch_from_the_future_is_refused() {
    let (_broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    for (epoch, code) in [(0, ErrorCode::NONE), (6, ErrorCode::UNKNOWN_LEADER_EPOCH)] {
        let mut request = topic.fetch_request([(0, 0)], 1000);
        request.topics[0].partitions[0].current_leader_epoch = epoch;
        assert_eq!(only(fetched(client.ask(&request))).error_code, code);
    }
}
