//! Messages that arrive after their transaction has ended, for producers that keep their epoch.

use std::io::Write;
use std::sync::OnceLock;

use ringlog_protocol::ApiKey;
use ringlog_protocol::messages::write_txn_markers::*;

use super::fencing::{mark, marker};
use super::*;
use crate::metrics::Endpoint;
use crate::placement::{SHUFFLED, called_off, hand_overs};

#[test]
fn an_ending_on_a_connection_that_was_given_up_does_not_end_the_next_transaction() {
    let (broker, mut client) = start(&[]);
    let topic = client.create_topic("t", 1, &[]);
    for committed in [true, false] {
        let mut given_up = broker.connect();
        let mut producer = Producer::start(&mut given_up, &format!("{committed}"), Kind::Old);
        producer.write(&mut given_up, &topic, if committed { "kept" } else { "dropped" });
        let delayed = producer.end_request(committed);
        producer.finish(&mut client, committed);

        producer.write(&mut client, &topic, if committed { "dropped" } else { "kept" });
        assert!(given_up.call(3, &delayed).error_code.is_retriable());
        producer.finish(&mut client, !committed);
    }
    assert_eq!(values(&client.read_committed(&topic, 0)), ["kept", "kept"]);
}

#[test]
fn only_an_old_connection_that_had_no_part_in_a_transaction_is_asked_to_repeat_its_ending() {
    let (broker, mut client) = start(&[]);
    let mut pooled = broker.connect();
    let topic = pooled.create_topic("t", 1, &[]);
    let mut producer = Producer::start(&mut client, "pool", Kind::Old);
    let commit = producer.end_request(true);
    let end_on = |connection: &mut Connection| connection.call(3, &commit).error_code;

    producer.write(&mut client, &topic, "the first of its epoch");
    assert_eq!(end_on(&mut pooled), ErrorCode::NONE);
    producer.write(&mut client, &topic, "on the same connection");
    assert_eq!(end_on(&mut client), ErrorCode::NONE);
    producer.write(&mut client, &topic, "on an old one");
    let answers = [end_on(&mut pooled), end_on(&mut pooled)];
    assert_eq!(answers, [ErrorCode::COORDINATOR_LOAD_IN_PROGRESS, ErrorCode::NONE]);
    producer.write(&mut client, &topic, "on a new one");
    let begun_ms = now_ms();
    eventually("the clock has moved", || now_ms() > begun_ms);
    assert_eq!(end_on(&mut broker.connect()), ErrorCode::NONE);
}

#[test]
fn a_coordinator_older_than_the_last_marker_cannot_verify_a_write() {
    let (_broker, mut client) = start(&[]);
    let topic = client.create_topic("t", 1, &[]);
    let mut producer = Producer::start(&mut client, "late", Kind::Old);
    producer.write(&mut client, &topic, "aborted");
    // A successor, of which this node has not heard, ends the transaction.
    assert_eq!(mark(&mut client, &topic, marker(&producer, 1)), ErrorCode::NONE);
    let late = producer.produce_request(&topic, 0, &Record::of("would hang"));
    assert_eq!(only(produced(client.call(9, &late))).error_code, ErrorCode::NOT_ENOUGH_REPLICAS);
    assert_eq!((client.stable_offset(&topic), client.offset_range(&topic, 0)), (2, (0, 2)));
}

/// Passes all requests on, except the first WriteTxnMarkers. That is kept, and its connection is cut.
#[derive(Default)]
struct FirstMarker(OnceLock<Vec<u8>>);

impl Interceptor for FirstMarker {
    fn on_request(&self, key: ApiKey, frame: &mut Vec<u8>) -> Action {
        let is_kept = key == ApiKey::WRITE_TXN_MARKERS && self.0.set(frame.clone()).is_ok();
        if is_kept { Action::LoseRequest } else { Action::Forward }
    }
}

#[test]
fn an_outdated_attempt_to_send_a_marker_is_refused_on_every_shard_that_its_partition_moves_to() {
    let (broker, mut client) = start(SHUFFLED);
    let (topic, endpoint) = (client.create_topic("t", 1, &[]), Endpoint::of(&broker));
    let producer = Producer::start(&mut client, "moved", Kind::Old);
    let attempt = |number| {
        let leader_epochs = vec![i32::MAX];
        let attempt = Some(MarkerAttempt { coordinator_partition: 0, number, leader_epochs });
        WritableTxnMarker { attempt, ..marker(&producer, 0) }
    };
    assert_eq!(mark(&mut client, &topic, attempt(2)), ErrorCode::NONE);
    for count in 1..=3 {
        eventually("it has moved", || {
            client.append(&topic, 0, &numbered(0..1));
            hand_overs(endpoint) >= count
        });
        let code = mark(&mut client, &topic, attempt(1));
        assert_eq!(code, ErrorCode::TRANSACTION_COORDINATOR_FENCED);
    }
    eventually("markers have followed it often", || {
        assert_eq!(mark(&mut client, &topic, attempt(3)), ErrorCode::NONE);
        hand_overs(endpoint) >= 50
    });
}

#[test]
fn markers_that_meet_a_hand_over_together_are_each_written_once_and_get_their_own_answers() {
    let (broker, mut client) = start(SHUFFLED);
    let (topic, endpoint) = (client.create_topic("t", 1, &[]), Endpoint::of(&broker));
    let producer = Producer::start(&mut client, "many", Kind::Old);
    let ids = [1001, 1002, -1, 1003, 1004];
    let topics = vec![WritableTxnMarkerTopic { name: "t".into(), partition_indexes: vec![0] }];
    let marker = WritableTxnMarker { topics, ..marker(&producer, 0) };
    let markers = ids.map(|producer_id| WritableTxnMarker { producer_id, ..marker.clone() });
    let request = WriteTxnMarkersRequest { markers: markers.into() };
    let expected = ids.map(|id| if id < 0 { ErrorCode::INVALID_REQUEST } else { ErrorCode::NONE });
    let mut written = 0;
    while hand_overs(endpoint) < 100 {
        for _ in 0..20 {
            let answers = client.ask(&request).markers.into_iter();
            let codes = answers.map(|it| only(only(it.topics).partitions).error_code);
            assert_eq!(Vec::from_iter(codes), expected);
            written += 4;
        }
        assert!(written < 1_000_000, "the partition does not move");
    }
    assert_eq!(client.offset_range(&topic, 0), (0, written));
}

#[test]
fn a_delayed_copy_of_a_marker_does_not_end_the_next_transaction() {
    let mut cluster =
        Cluster::with(&[SMALL, &[("auto.leader.rebalance.enable", "false")]].concat());
    let address = cluster.node(2).address();
    let proxy = Proxy::start(address.ip(), FirstMarker::default());
    proxy.forward_to(Some(address));
    cluster.stop(2);
    cluster.node(2).set("advertised.listeners", &proxy.listener());
    cluster.launch(&[2]);
    cluster.await_brokers(&VOTERS);

    let topic = cluster.create_topic_on("t", &[2], &[("min.insync.replicas", "1")]);
    let mut names = (0..).map(|number| format!("payer-{number}"));
    let name =
        names.find(|name| cluster.connect(1).coordinator(TRANSACTION_KEY, name) == 1).unwrap();
    let (mut home, mut leader) = (cluster.connect(1), cluster.connect_to_leader(&topic, 0));
    let mut producer = Producer::start(&mut home, &name, Kind::Old);
    let mut write = |producer: &mut Producer, home: &mut Connection, value| {
        assert_eq!(producer.add(home, &topic, 0), Ok(()));
        producer.produce(&mut leader, (&topic, 0), &Record::of(value)).unwrap();
    };
    write(&mut producer, &mut home, "committed");
    producer.finish(&mut home, true);
    write(&mut producer, &mut home, "aborted");

    let deliver_copy = |cluster: &Cluster| {
        let mut connection = cluster.connect_to_leader(&topic, 0);
        connection.stream().write_all(proxy.faults.0.get().unwrap()).unwrap();
        let frame = connection.receive_frame().unwrap();
        let response: WriteTxnMarkersResponse =
            ringlog_protocol::frame::decode_response(&frame, 2).unwrap();
        only(only(only(response.markers).topics).partitions).error_code
    };
    assert_eq!(deliver_copy(&cluster), ErrorCode::TRANSACTION_COORDINATOR_FENCED);
    // A leader that has never seen the later attempt.
    cluster.node(2).restart();
    assert_eq!(deliver_copy(&cluster), ErrorCode::FENCED_LEADER_EPOCH);
    producer.finish(&mut home, false);
    assert_eq!(values(&cluster.connect(2).read_committed(&topic, 0)), ["committed"]);
}

#[test]
fn a_partition_stays_on_its_shard_while_a_write_to_it_is_being_verified() {
    let mut cluster = Cluster::with(SHUFFLED);
    let topic = cluster.create_topic_on("t", &[1], &[("min.insync.replicas", "1")]);
    let mut names = (0..).map(|number| format!("payer-{number}"));
    let name =
        names.find(|name| cluster.connect(1).coordinator(TRANSACTION_KEY, name) == 2).unwrap();
    let (mut home, mut leader) = (cluster.connect(2), cluster.connect_to_leader(&topic, 0));
    let producer = Producer::start(&mut home, &name, Kind::Old);
    assert_eq!(producer.add(&mut home, &topic, 0), Ok(()));

    cluster.pause(2);
    let pending = leader.send(9, &producer.produce_request(&topic, 0, &Record::of("verified")));
    leader.assert_quiet();
    // Traffic makes the shard consider a hand-over, which could only be called off.
    let endpoint = Endpoint::of(cluster.node(1));
    let attempts = || (hand_overs(endpoint), called_off(endpoint));
    let before = attempts();
    cluster.connect(1).append(&topic, 0, &numbered(0..1));
    leader.assert_quiet();
    assert_eq!(attempts(), before);
    cluster.resume(2);
    let answer = only(produced(leader.receive(pending)));
    assert_eq!((answer.error_code, answer.base_offset), (ErrorCode::NONE, 1));
}
