//! A connection's later writes start while its earlier requests wait, and answers keep their order.

use std::io::Write;
use std::net::Shutdown;

use ringlog_protocol::messages::fetch::FetchRequest;
use ringlog_protocol::messages::produce::ProduceRequest;

use crate::support::*;

fn write_of(topic: &Topic, partition: i32, bytes: usize) -> ProduceRequest {
    topic.produce_request([(partition, batch(&[Record::of(noise(0, bytes))]))])
}

#[track_caller]
fn offset_of(client: &mut Connection, pending: Pending<ProduceRequest>) -> i64 {
    let answer = only(produced(client.receive(pending)));
    assert_eq!(answer.error_code, ErrorCode::NONE);
    answer.base_offset
}

#[test]
fn later_writes_start_while_one_waits_for_a_follower_until_the_queue_is_full() {
    let mut cluster = Cluster::with(&[("broker.session.timeout.ms", "120000")]);
    let (slow, quick) = (
        cluster.create_topic_on("slow", &[1, 2], &[]),
        cluster.create_topic_on("quick", &[1], &[]),
    );
    cluster.await_in_sync(&slow);
    cluster.await_in_sync(&quick);
    let (mut producer, mut observer) = (cluster.connect(1), cluster.connect(1));
    let quick_write = ProduceRequest { acks: 1, ..write_of(&quick, 0, 10) };
    cluster.pause(2);

    let first = producer.send(9, &write_of(&slow, 0, 10));
    producer.assert_quiet();
    // In one piece, since a connection that is about to move to another shard reads no more.
    let mut bytes = Vec::new();
    let later: Vec<_> = (0..300).map(|_| producer.encode(&mut bytes, 9, &quick_write)).collect();
    producer.stream().write_all(&bytes).unwrap();
    eventually("the queue is full", || observer.offset_range(&quick, 0).1 >= 255);
    producer.assert_quiet();
    assert_eq!(observer.offset_range(&quick, 0).1, 255);

    cluster.resume(2);
    assert_eq!(offset_of(&mut producer, first), 0);
    assert!(later.into_iter().map(|pending| offset_of(&mut producer, pending)).eq(0..300));
}

#[test]
fn writes_start_while_an_answer_is_being_sent_until_they_are_too_large() {
    let (broker, mut observer, topic) = Broker::start().with_topic(2, &[]);
    (0..24).for_each(|_| drop(observer.ask(&write_of(&topic, 0, 1_000_000))));
    let mut client = broker.connect();
    let fetch = client.send(12, &topic.fetch_request([(0, 0)], i32::MAX));
    client.stream().peek(&mut [0]).unwrap();

    let mut bytes = Vec::new();
    let write = write_of(&topic, 1, 1_000_000);
    let writes: Vec<_> = (0..12).map(|_| client.encode(&mut bytes, 9, &write)).collect();
    let mut stream = client.stream().try_clone().unwrap();
    let sender = std::thread::spawn(move || stream.write_all(&bytes).unwrap());
    eventually("8 MiB have been written", || observer.offset_range(&topic, 1).1 >= 9);
    observer.assert_quiet();
    assert_eq!(observer.offset_range(&topic, 1).1, 9);

    assert_eq!(headers_of(only(fetched(client.receive(fetch))).records.as_slice()).len(), 24);
    assert!(writes.into_iter().map(|pending| offset_of(&mut client, pending)).eq(0..12));
    sender.join().unwrap();
}

#[test]
fn a_write_does_not_start_before_an_earlier_fetch_has_its_answer() {
    let (broker, mut other, topic) = Broker::start().with_topic(2, &[]);
    let mut client = broker.connect();
    let long_poll =
        FetchRequest { max_wait_ms: FOR_EVER_MS, ..topic.fetch_request([(0, 0)], 1000) };
    let (fetch, write) = (client.send(12, &long_poll), client.send(9, &write_of(&topic, 1, 10)));
    client.assert_quiet();
    assert_eq!(other.append(&topic, 1, &numbered(0..1)), 0);
    other.append(&topic, 0, &numbered(0..1));
    client.receive(fetch);
    assert_eq!(offset_of(&mut client, write), 1);
}

#[test]
fn writes_keep_their_order_while_the_connection_moves_and_are_answered_after_it_half_closes() {
    let (_broker, mut client, topic) = Broker::with(&[("shards", "4")]).with_topic(4, &[]);
    let partitions = (0..4000).map(|number| number / 500 % 4);
    let mut bytes = Vec::new();
    let encode = |index| (index, client.encode(&mut bytes, 9, &write_of(&topic, index, 1000)));
    let writes: Vec<_> = partitions.map(encode).collect();
    let mut stream = client.stream().try_clone().unwrap();
    let sender = std::thread::spawn(move || {
        stream.write_all(&bytes).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
    });
    let mut ends = [0; 4];
    for (partition, pending) in writes {
        assert_eq!(offset_of(&mut client, pending), ends[partition as usize]);
        ends[partition as usize] += 1;
    }
    sender.join().unwrap();
    client.assert_closed();
}
