//! Incremental fetches, which name and return only the partitions that have changed.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use ringlog_protocol::messages::fetch::{FetchRequest, FetchResponse, ForgottenTopic};

use crate::support::*;

/// Asks for a session over the first `partitions` of `topic`, and returns its id or 0.
fn open(client: &mut Connection, topic: &Topic, partitions: i32) -> i32 {
    let request = topic.fetch_request((0..partitions).map(|partition| (partition, 0)), 1 << 20);
    let response = client.ask(&FetchRequest { session_epoch: 0, ..request });
    let id = response.session_id;
    assert_eq!(fetched(response).len(), partitions as usize, "the first response is a full one");
    id
}

/// A request that changes nothing about the session.
fn incremental(session_id: i32, session_epoch: i32) -> FetchRequest {
    FetchRequest { session_id, session_epoch, min_bytes: 1, ..Default::default() }
}

/// Each partition of the response, with the offsets that it returned.
fn contents(response: FetchResponse) -> Vec<(i32, Vec<i64>)> {
    let answers = fetched(response).into_iter();
    answers
        .map(|data| (data.partition_index, offsets(&records_of(data.records.as_slice()))))
        .collect()
}

#[test]
fn a_fetch_that_names_nothing_still_waits_for_the_sessions_partitions() {
    let broker = Broker::start();
    let (mut consumer, mut producer) = (broker.connect(), broker.connect());
    let topic = producer.create_topic("t", 1, &[]);
    let id = open(&mut consumer, &topic, 1);
    assert_ne!(id, 0);
    for epoch in 1..=3 {
        let start = Instant::now();
        assert_eq!(
            contents(consumer.ask(&FetchRequest { max_wait_ms: 150, ..incremental(id, epoch) })),
            []
        );
        assert!(start.elapsed() >= Duration::from_millis(150));
    }
    let pending =
        consumer.send(18, &FetchRequest { max_wait_ms: FOR_EVER_MS, ..incremental(id, 4) });
    consumer.assert_quiet();
    producer.append(&topic, 0, &numbered(0..1));
    assert_eq!(contents(consumer.receive(pending)), [(0, vec![0])]);
}

#[test]
fn a_session_follows_moved_added_and_forgotten_partitions() {
    let (_broker, mut client, topic) = Broker::start().with_topic(4, &[]);
    let id = open(&mut client, &topic, 3);
    let naming = |epoch, position| FetchRequest {
        topics: topic.fetch_request([position], 1000).topics,
        ..incremental(id, epoch)
    };

    client.append(&topic, 1, &numbered(0..1));
    assert_eq!(contents(client.ask(&incremental(id, 1))), [(1, vec![0])]);
    assert_eq!(
        contents(client.ask(&incremental(id, 2))),
        [(1, vec![0])],
        "until the client moves on"
    );
    assert_eq!(contents(client.ask(&naming(3, (1, 1)))), []);
    assert_eq!(
        contents(client.ask(&naming(4, (3, 0)))),
        [(3, vec![])],
        "a newcomer is reported once"
    );

    client.append(&topic, 0, &numbered(0..1));
    client.append(&topic, 3, &numbered(0..1));
    let forgotten =
        ForgottenTopic { topic_id: topic.id, partitions: vec![0], ..Default::default() };
    let request = FetchRequest { forgotten_topics_data: vec![forgotten], ..incremental(id, 5) };
    assert_eq!(contents(client.ask(&request)), [(3, vec![0])]);
}

#[test]
fn a_tight_limit_starves_no_partition_of_a_session() {
    let (_broker, mut client, topic) = Broker::start().with_topic(5, &[]);
    let id = open(&mut client, &topic, 5);
    for partition in 0..5 {
        client.append(&topic, partition, &numbered(0..1));
    }
    let served: BTreeSet<_> = (1..=5)
        .flat_map(|epoch| {
            contents(client.ask(&FetchRequest { max_bytes: 1, ..incremental(id, epoch) }))
        })
        .filter_map(|(partition, offsets)| (!offsets.is_empty()).then_some(partition))
        .collect();
    assert_eq!(served.len(), 5);
}

#[test]
fn a_wrong_epoch_and_an_unknown_or_closed_session_are_reported() {
    let (_broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    let id = open(&mut client, &topic, 1);
    assert_eq!(client.ask(&incremental(id, 7)).error_code, ErrorCode::INVALID_FETCH_SESSION_EPOCH);
    assert_eq!(
        client.ask(&incremental(id ^ 1, 1)).error_code,
        ErrorCode::FETCH_SESSION_ID_NOT_FOUND
    );
    assert_eq!(client.ask(&incremental(id, 1)).error_code, ErrorCode::NONE);
    assert_eq!(client.ask(&incremental(id, -1)).session_id, 0);
    assert_eq!(client.ask(&incremental(id, 2)).error_code, ErrorCode::FETCH_SESSION_ID_NOT_FOUND);
}

#[test]
fn beyond_the_limit_consumers_are_served_without_a_session() {
    let (broker, mut latecomer, topic) =
        Broker::with(&[("max.incremental.fetch.session.cache.slots", "3")]).with_topic(1, &[]);
    let mut holders: Vec<_> = (0..3).map(|_| broker.connect()).collect();
    for holder in &mut holders {
        assert_ne!(open(holder, &topic, 1), 0);
    }
    assert_eq!(open(&mut latecomer, &topic, 1), 0);
    holders.pop();
    eventually("the freed slot is granted", || open(&mut latecomer, &topic, 1) != 0);
}
