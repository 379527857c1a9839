//! Slow, greedy and numerous clients hold up nobody else, and cannot use up memory or descriptors.

use std::io::{ErrorKind, Write};
use std::thread;
use std::time::Duration;

use ringlog_protocol::Offset;
use ringlog_protocol::messages::fetch::FetchRequest;
use ringlog_protocol::messages::produce::ProduceRequest;

use crate::support::*;

/// More than a socket's buffers hold.
const BULK_RECORDS: u64 = 24;
const BULK_RECORD_BYTES: usize = 1_000_000;

fn write_bulk(client: &mut Connection, topic: &Topic) {
    for seed in 0..BULK_RECORDS {
        client.append(topic, 0, &[Record::keyed("k", noise(seed, BULK_RECORD_BYTES))]);
    }
}

/// Asks for all of the bulk, and returns once the response has begun, without reading it.
fn stall(reader: &mut Connection, topic: &Topic) -> Pending<FetchRequest> {
    let pending = reader.send(12, &topic.fetch_request([(0, 0)], i32::MAX));
    reader.stream().peek(&mut [0]).unwrap();
    pending
}

#[track_caller]
fn assert_bulk_arrives(reader: &mut Connection, pending: Pending<FetchRequest>) {
    let records = records_of(only(fetched(reader.receive(pending))).records.as_slice());
    assert_eq!(records.len() as u64, BULK_RECORDS);
    for (seed, record) in (0..).zip(records) {
        assert!(record.value == Some(noise(seed, BULK_RECORD_BYTES)));
    }
}

fn peak_memory_mib(broker: &Broker) -> u64 {
    broker.statistic("status", "VmHWM:") / 1024
}

#[test]
fn readers_that_stall_or_vanish_do_not_stall_their_shard() {
    let (broker, mut client, topic) = Broker::with(&[("shards", "1")]).with_topic(1, &[]);
    write_bulk(&mut client, &topic);
    let before_mib = peak_memory_mib(&broker);
    let mut readers = [(); 8].map(|()| broker.connect());
    let [pending, ..] = readers.each_mut().map(|reader| stall(reader, &topic));

    for _ in 0..50 {
        let offset = client.append(&topic, 0, &numbered(0..1));
        assert!(!client.fetch(&topic, 0, offset, 1000).records.is_empty());
    }
    assert!(peak_memory_mib(&broker) < before_mib + 24, "unsent records stay in their files");
    let mut patient = readers.into_iter().next().unwrap();
    assert_bulk_arrives(&mut patient, pending);
}

#[test]
fn deleting_a_segment_does_not_disturb_a_fetch_that_is_being_sent_from_it() {
    let broker = Broker::with(EAGER_MAINTENANCE);
    let (mut client, mut reader) = (broker.connect(), broker.connect());
    let topic = client.create_topic("t", 1, &[]);
    write_bulk(&mut client, &topic);
    let segment = only(broker.partition_files("t", 0, ".log"));
    let pending = stall(&mut reader, &topic);

    client.alter_topic(&topic, "retention.ms", "1");
    eventually("the segment is deleted", || !segment.exists());
    assert_eq!(client.fetch(&topic, 0, 0, 1).error_code, ErrorCode::OFFSET_OUT_OF_RANGE);
    assert_bulk_arrives(&mut reader, pending);
}

#[test]
fn compacting_a_segment_does_not_disturb_a_fetch_that_is_being_sent_from_it() {
    let broker = Broker::with(EAGER_MAINTENANCE);
    let (mut client, mut reader) = (broker.connect(), broker.connect());
    let topic = client.create_topic("t", 1, &[("cleanup.policy", "compact")]);
    write_bulk(&mut client, &topic);
    let pending = stall(&mut reader, &topic);

    client.alter_topic(&topic, "segment.ms", "1");
    eventually("the first record is compacted away", || {
        client.append(&topic, 0, &[Record::keyed("k", "newer")]);
        headers_of(client.fetch(&topic, 0, 0, 1).records.as_slice())[0].base_offset() > Offset(0)
    });
    assert_bulk_arrives(&mut reader, pending);
}

#[test]
fn deleting_a_topic_does_not_disturb_a_fetch_that_is_being_sent_from_it() {
    let broker = Broker::start();
    let (mut client, mut reader) = (broker.connect(), broker.connect());
    let topic = client.create_topic("t", 1, &[]);
    write_bulk(&mut client, &topic);
    let pending = stall(&mut reader, &topic);

    client.delete_topic(&topic);
    let namesake = client.create_topic("t", 1, &[]);
    client.append(&namesake, 0, &[Record::of(vec![0; BULK_RECORD_BYTES])]);
    assert_bulk_arrives(&mut reader, pending);
}

#[test]
fn a_client_that_never_reads_is_made_to_stop_writing_and_loses_nothing() {
    const MAX_SENT_BYTES: usize = 256 << 20;
    let broker = Broker::start();
    let (mut client, mut deaf) = (broker.connect(), broker.connect());
    let topic = client.create_topic("t", 1, &[]);
    client.append(&topic, 0, &[Record::of(noise(0, 3000))]);
    let before_mib = peak_memory_mib(&broker);

    let mut one = Vec::new();
    deaf.encode(&mut one, 12, &topic.fetch_request([(0, 0)], 10_000));
    // Ignored bytes pad the request, so that fewer of them fill the socket.
    one.resize(2000, 0);
    one[..4].copy_from_slice(&1996_i32.to_be_bytes());
    deaf.stream().set_write_timeout(Some(Duration::from_millis(500))).unwrap();
    let mut sent_bytes = 0;
    let blocked = loop {
        match deaf.stream().write(&one[sent_bytes % one.len()..]) {
            Ok(length) => sent_bytes += length,
            Err(error) => break error.kind(),
        }
        assert!(sent_bytes < MAX_SENT_BYTES, "the broker keeps reading what it cannot answer");
    };
    assert_eq!(blocked, ErrorKind::WouldBlock);
    assert_eq!(client.append(&topic, 0, &[Record::of(noise(0, 20_000))]), 1);
    assert!(peak_memory_mib(&broker) < before_mib + 32);
    for _ in 0..sent_bytes / one.len() {
        assert!(deaf.receive_frame().unwrap().len() > 3000);
    }
}

#[test]
fn many_large_requests_share_a_small_budget_without_deadlock() {
    const PRODUCERS: i64 = 40;
    let broker = Broker::with(&[
        ("socket.request.max.bytes", "2100000"),
        ("queued.max.request.bytes", "2100000"),
    ]);
    let mut client = broker.connect();
    let topic = client.create_topic("t", 2, &[]);
    let before_mib = peak_memory_mib(&broker);
    let large = batch(&[Record::of(noise(0, 1_000_000))]);
    let request = topic.produce_request([(0, large.clone()), (1, large)]);
    thread::scope(|scope| {
        for _ in 0..PRODUCERS {
            scope.spawn(|| {
                let answers = produced(broker.connect().ask(&request));
                assert!(answers.iter().all(|answer| answer.error_code.is_ok()), "{answers:?}");
            });
        }
    });
    assert_eq!([0, 1].map(|partition| client.offset_range(&topic, partition).1), [PRODUCERS; 2]);
    // Each shard takes up to 2 MiB more once it has served such a request, whatever the budget.
    let allowed_mib = 24 + 2 * ringlog_testkit::shards() as u64;
    let risen_mib = peak_memory_mib(&broker) - before_mib;
    assert!(risen_mib < allowed_mib, "{risen_mib} MiB of the 80 MB were on their way at once");
}

/// Connections that have each sent `sent_bytes` of `request`, as far as the broker takes them.
fn slow_senders(
    broker: &Broker,
    count: usize,
    request: &ProduceRequest,
    sent_bytes: usize,
) -> Vec<(Connection, Pending<ProduceRequest>, Vec<u8>)> {
    let begin = |_| {
        let (mut sender, mut bytes) = (broker.connect(), Vec::new());
        let pending = sender.encode(&mut bytes, 9, request);
        sender.stream().write_all(&bytes[..sent_bytes]).unwrap();
        (sender, pending, bytes.split_off(sent_bytes))
    };
    (0..count).map(begin).collect()
}

#[test]
fn senders_that_are_slow_to_finish_make_no_other_write_wait_however_much_they_hold() {
    const SENDERS: usize = 50;
    // The first is more than the senders hold, though a shard's sixteenth of it is not.
    for budget in ["60000000", "8000000"] {
        let (broker, mut client, topic) = Broker::with(&[
            ("shards", "16"),
            ("socket.request.max.bytes", "2000000"),
            ("queued.max.request.bytes", budget),
        ])
        .with_topic(1, &[]);
        let request = topic.produce_request([(0, batch(&[Record::of(noise(0, 1_000_000))]))]);
        let senders = slow_senders(&broker, SENDERS, &request, 900_000);

        for bytes in [100, 16_000, 1_000_000].repeat(6) {
            broker.connect().append(&topic, 0, &[Record::of(noise(1, bytes))]);
        }
        // None has had to be closed for that, and none waits for one that began before it.
        for (mut sender, pending, rest) in senders.into_iter().rev() {
            sender.stream().write_all(&rest).unwrap();
            assert_eq!(only(produced(sender.receive(pending))).error_code, ErrorCode::NONE);
        }
        assert_eq!(client.offset_range(&topic, 0), (0, 18 + SENDERS as i64));
    }
}

#[test]
fn a_trickle_cannot_keep_the_overdraft_that_requests_too_large_for_the_kernel_need() {
    let (broker, mut client, topic) = Broker::with(&[
        ("socket.receive.buffer.bytes", "32768"),
        ("socket.request.max.bytes", "1100000"),
        ("queued.max.request.bytes", "1100000"),
    ])
    .with_topic(1, &[]);
    let large = [Record::of(noise(0, 1_000_000))];
    let request = topic.produce_request([(0, batch(&large))]);
    let (trickling, _, rest) = only(slow_senders(&broker, 1, &request, 990_000));
    let trickled = rest.chunks(1).take(300).try_for_each(|byte| {
        thread::sleep(Duration::from_millis(100));
        trickling.stream().write_all(byte)
    });
    assert!(trickled.is_err() && broker.log().contains("closing a stalled connection"));
    assert_eq!(client.append(&topic, 0, &large), 0);
}

#[test]
fn far_more_partitions_than_descriptors_can_be_written_and_fetched_at_once() {
    const PARTITIONS: i32 = 400;
    let mut broker = Broker::unstarted(&[("shards", "2")]);
    broker.ulimit("-n 160");
    broker.launch();
    let mut client = broker.connect();
    let topic = client.create_topic("t", PARTITIONS, &[]);
    let value = |partition: i32| noise(partition as u64, 40_000);
    let request = topic.produce_request(
        (0..PARTITIONS).map(|partition| (partition, batch(&[Record::of(value(partition))]))),
    );
    for answer in produced(client.ask(&request)) {
        assert_eq!(answer.error_code, ErrorCode::NONE, "{answer:?}");
    }

    let read_everything = |mut client: Connection| {
        let mut unread: Vec<_> = (0..PARTITIONS).collect();
        while !unread.is_empty() {
            let request =
                topic.fetch_request(unread.iter().map(|&partition| (partition, 0)), 1 << 20);
            let (empty, served): (Vec<_>, Vec<_>) =
                fetched(client.ask(&request)).into_iter().partition(|data| data.records.is_empty());
            assert!(!served.is_empty() && empty.iter().all(|data| data.error_code.is_ok()));
            for data in served {
                assert!(
                    only(records_of(data.records.as_slice())).value
                        == Some(value(data.partition_index))
                );
            }
            unread = empty.iter().map(|data| data.partition_index).collect();
        }
    };
    read_everything(client);
    read_everything(broker.crash());
    read_everything(broker.restart());
}

#[test]
fn a_crowd_of_connections_cannot_take_the_descriptors_that_logs_need() {
    let mut broker = Broker::unstarted(&[("shards", "2")]);
    broker.ulimit("-n 160");
    broker.launch();
    let mut client = broker.connect();
    client.topic_names();
    let mut crowd: Vec<_> = (0..200).map(|_| broker.connect()).collect();
    crowd.pop().unwrap().assert_closed();

    let topic = client.create_topic("t", 20, &[]);
    for partition in 0..20 {
        assert_eq!(client.append(&topic, partition, &numbered(0..1)), 0);
    }
    drop(crowd);
    eventually("new clients are served again", || broker.connect().is_served());
}

#[test]
fn a_consumer_that_leaves_during_a_long_poll_frees_its_place() {
    let (broker, mut consumer, topic) =
        Broker::with(&[("max.connections", "1")]).with_topic(1, &[]);
    consumer.send(
        12,
        &FetchRequest { max_wait_ms: FOR_EVER_MS, ..topic.fetch_request([(0, 0)], 1000) },
    );
    broker.connect().assert_closed();
    drop(consumer);
    eventually("another client is served", || broker.connect().is_served());
}

#[test]
fn an_idle_connection_is_closed_but_a_waiting_fetch_is_not_idle() {
    let mut broker = Broker::start();
    let topic = broker.connect().create_topic("t", 1, &[]);
    broker.set("connections.max.idle.ms", "2000");
    let mut consumer = broker.restart();
    consumer.send(
        12,
        &FetchRequest { max_wait_ms: FOR_EVER_MS, ..topic.fetch_request([(0, 0)], 1000) },
    );
    broker.connect().assert_closed();
    consumer.assert_quiet();
}
