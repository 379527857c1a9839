//! Incremental fetches, which name and return only the partitions that have changed.

use std::collections::{BTreeMap, BTreeSet};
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
fn a_session_is_told_when_retention_moves_the_start() {
    // Any change of the metadata would have the session read all its partitions again.
    let (_broker, mut client, topic) =
        Broker::with(EAGER_MAINTENANCE).with_topic(2, &[("retention.ms", "1500")]);
    (0..2).for_each(|partition| assert_eq!(client.append(&topic, partition, &numbered(0..3)), 0));
    let request = topic.fetch_request([(0, 3), (1, 3)], 1000);
    let first = client.ask(&FetchRequest { session_epoch: 0, ..request });

    eventually("both have expired", || (0..2).all(|it| client.offset_range(&topic, it).0 == 3));
    let second = client.ask(&incremental(first.session_id, 1));
    let answers = [first, second].into_iter().flat_map(fetched);
    let starts = BTreeMap::from_iter(answers.map(|it| (it.partition_index, it.log_start_offset)));
    assert_eq!(starts, [(0, 3), (1, 3)].into());
}

#[test]
fn fetches_without_a_session_leave_the_budget_for_sessions_alone() {
    let (broker, mut client, topic) = Broker::start().with_topic(1, &[]);
    // With their topics they would fill it exactly.
    let request = Topic::missing().fetch_request((1..100_000).map(|index| (index, 0)), 1000);
    let mut others = [(); 4].map(|()| broker.connect());
    for other in &mut others {
        let _pending = other.send(12, &request);
        other.receive_frame().unwrap();
    }
    assert_ne!(open(&mut client, &topic, 1), 0);
}

#[test]
fn a_partition_in_a_session_takes_no_more_memory_than_the_manual_says() {
    // Hash tables have just doubled at this size.
    const PARTITIONS: i32 = 225;
    const SESSIONS: u64 = 100;
    let (broker, _client, topic) = Broker::with(&[("shards", "1")]).with_topic(PARTITIONS, &[]);
    let resident_bytes = || broker.statistic("status", "RssAnon:") << 10;
    let mut consumers = Vec::from_iter((0..SESSIONS).map(|_| broker.connect()));
    consumers.iter_mut().for_each(|consumer| assert_ne!(open(consumer, &topic, 1), 0));
    let before = resident_bytes();
    consumers.iter_mut().for_each(|consumer| assert_ne!(open(consumer, &topic, PARTITIONS), 0));
    let each = resident_bytes().saturating_sub(before) / SESSIONS / PARTITIONS as u64;
    assert!(each <= 1000, "{each} bytes");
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

/// A consumer that knows what every fetch must return, since all writes are acknowledged before it.
#[derive(Default)]
struct ModelConsumer {
    /// Its id and next epoch, if it has a session.
    session: Option<(i32, i32)>,
    positions: BTreeMap<i32, i64>,
    moved: BTreeSet<i32>,
    forgotten: Vec<i32>,
    /// The start and end of each log, as it was last told.
    told: BTreeMap<i32, (i64, i64)>,
}

impl ModelConsumer {
    fn fetch(&mut self, client: &mut Connection, topic: &Topic, logs: &[(i64, i64)]) {
        let is_full = self.session.is_none_or(|(_, epoch)| epoch == 0);
        let named =
            self.positions.iter().filter(|(index, _)| is_full || self.moved.contains(index));
        let mut request = topic.fetch_request(named.map(|(&index, &at)| (index, at)), 1 << 20);
        (request.session_id, request.session_epoch) = self.session.unwrap_or((0, -1));
        let partitions = std::mem::take(&mut self.forgotten);
        request.forgotten_topics_data =
            vec![ForgottenTopic { topic_id: topic.id, partitions, ..Default::default() }];
        let response = client.ask(&FetchRequest { max_wait_ms: 0, ..request });
        self.session = self.session.map(|(_, epoch)| (response.session_id, epoch + 1));
        self.moved.clear();

        let mut answers: BTreeMap<_, _> =
            fetched(response).into_iter().map(|data| (data.partition_index, data)).collect();
        for (&index, position) in &mut self.positions {
            let (start, end) = logs[index as usize];
            let is_news = self.told.insert(index, (start, end)) != Some((start, end));
            let answer = answers.remove(&index);
            assert_eq!(answer.is_some(), is_full || is_news || *position != end, "{index}");
            let Some(data) = answer else { continue };
            if (start..=end).contains(position) {
                assert_eq!((data.log_start_offset, data.high_watermark), (start, end));
                let read = offsets(&records_of(data.records.as_slice()));
                assert_eq!(read, Vec::from_iter(*position..end));
            } else {
                assert_eq!(data.error_code, ErrorCode::OFFSET_OUT_OF_RANGE);
                self.told.remove(&index);
            }
            if std::mem::replace(position, end) != end {
                self.moved.insert(index);
            }
        }
        assert!(answers.is_empty());
    }
}

#[test]
fn every_fetch_shows_all_that_was_acknowledged_before_it_on_any_shard() {
    const PARTITIONS: i32 = 12;
    let broker = Broker::with(&[("shards", "5")]);
    for seed in ringlog_testkit::seeds(0..3) {
        let (mut random, mut producer) = (fastrand::Rng::with_seed(seed), broker.connect());
        let topic = producer.create_topic(&format!("t{seed}"), PARTITIONS, &[]);
        let mut logs = [(0, 0); PARTITIONS as usize];
        let mut consumers = [None, Some((0, 0)), Some((0, 0))]
            .map(|session| (broker.connect(), ModelConsumer { session, ..Default::default() }));
        for _ in 0..1500 {
            let (index, (client, model)) =
                (random.i32(0..PARTITIONS), &mut consumers[random.usize(..3)]);
            let (start, end) = &mut logs[index as usize];
            match random.u8(..100) {
                0..35 => *end = producer.append(&topic, index, &numbered(0..1)) + 1,
                35..37 => *start = producer.delete_records(&topic, index, *end).unwrap(),
                37..47 => {
                    model.positions.insert(index, *end - random.i64(-1..3));
                    model.moved.insert(index);
                    model.forgotten.retain(|&forgotten| forgotten != index);
                }
                47..51 => {
                    model.positions.remove(&index);
                    model.told.remove(&index);
                    model.forgotten.push(index);
                }
                _ => model.fetch(client, &topic, &logs),
            }
        }
    }
}
