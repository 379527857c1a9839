//! What a quota does to the clients that it is for. A rate of one byte a second is overdrawn by
//! any batch, for longer than any test lasts.

use std::io::Write;
use std::time::{Duration, Instant};

use ringlog_client::{Producer, ProducerConfig, ProducerRecord, runtime};
use ringlog_protocol::messages::fetch::FetchRequest;
use ringlog_protocol::messages::produce::ProduceRequest;

use super::*;
use crate::sasl::{connect_as, secured};

const ONE_SECOND_BURST: (&str, &str) = ("quota.window.num", "2");
const EVERY_CLIENT: Entity<'_> = &[("client-id", None)];

fn write_of(topic: &Topic, bytes: usize) -> ProduceRequest {
    topic.produce_request([(0, batch(&[Record::of(noise(1, bytes))]))])
}

#[test]
fn a_write_beyond_the_quota_is_answered_at_once_and_then_its_connection_is_mute() {
    let (broker, mut admin, topic) = Broker::start().with_topic(1, &[]);
    set_quota(&mut admin, &[("client-id", Some("another"))], PRODUCE, Some(1.0));
    set_quota(&mut admin, EVERY_CLIENT, FETCH, Some(1.0));
    assert_eq!(admin.ask(&write_of(&topic, 1000)).throttle_time_ms, 0);

    set_quota(&mut admin, &[("client-id", Some(CLIENT_ID))], PRODUCE, Some(1.0));
    for version in [3, 13] {
        let (mut producer, mut bytes) = (broker.connect(), Vec::new());
        let [first, _] =
            [(); 2].map(|()| producer.encode(&mut bytes, version, &write_of(&topic, 1000)));
        producer.stream().write_all(&bytes).unwrap();
        assert_eq!(producer.receive(first).throttle_time_ms, 300_000);
        producer.assert_quiet();
    }
    assert_eq!(admin.offset_range(&topic, 0), (0, 3));

    set_quota(&mut admin, &[("client-id", Some(CLIENT_ID))], PRODUCE, None);
    assert_eq!(admin.ask(&write_of(&topic, 1000)).throttle_time_ms, 0);
}

#[test]
fn a_users_connections_share_one_rate_over_all_shards_and_other_users_have_their_own() {
    let broker = secured(&[("quota.window.num", "101")]);
    let mut admin = connect_as(&broker, "admin");
    let topic = admin.create_topic("t", 1, &[]);
    set_quota(&mut admin, &[("user", None)], PRODUCE, Some(100.0));
    set_quota(&mut admin, &[("user", Some("admin"))], PRODUCE, Some(1e9));
    let is_throttled =
        |user| connect_as(&broker, user).ask(&write_of(&topic, 9000)).throttle_time_ms > 0;
    let users = ["alice", "alice", "bob", "admin", "admin"];
    assert_eq!(users.map(is_throttled), [false, true, false, false, false]);
}

#[test]
fn a_client_that_ignores_throttle_times_is_held_to_its_rate_and_loses_nothing() {
    let (_broker, mut client, topic) = Broker::with(&[ONE_SECOND_BURST]).with_topic(1, &[]);
    set_quota(&mut client, EVERY_CLIENT, PRODUCE, Some(100_000.0));
    set_quota(&mut client, EVERY_CLIENT, FETCH, Some(100_000.0));

    let began = Instant::now();
    for _ in 0..16 {
        client.send(9, &ProduceRequest { acks: 0, ..write_of(&topic, 10_000) });
    }
    assert_eq!(client.offset_range(&topic, 0), (0, 16));
    assert!(began.elapsed() >= Duration::from_millis(600), "{:?}", began.elapsed());

    let began = Instant::now();
    assert_eq!(client.read_all(&topic, 0).len(), 16);
    client.topic_names();
    assert!(began.elapsed() >= Duration::from_millis(600), "{:?}", began.elapsed());
}

#[test]
fn reconnecting_is_no_way_round_a_consumers_quota() {
    let (broker, mut admin, topic) = Broker::start().with_topic(1, &[]);
    (0..3).for_each(|_| drop(admin.ask(&write_of(&topic, 1000))));
    set_quota(&mut admin, EVERY_CLIENT, FETCH, Some(1.0));

    let request = FetchRequest { session_epoch: 0, ..topic.fetch_request([(0, 0)], 1 << 20) };
    let first = broker.connect().ask(&request);
    assert!(first.throttle_time_ms > 0);
    assert_eq!(headers_of(only(fetched(first)).records.as_slice()).len(), 1, "cut to the quota");
    for version in [4, 18] {
        let again = broker.connect().call(version, &request);
        assert!(again.throttle_time_ms > 0 && again.responses.is_empty(), "{again:?}");
    }
}

#[test]
fn followers_are_exempt() {
    let cluster = Cluster::start();
    let topic = cluster.create_topic("t", 1, &[("min.insync.replicas", "3")]);
    cluster.await_in_sync(&topic);
    let mut leader = cluster.connect_to_leader(&topic, 0);
    set_quota(&mut leader, EVERY_CLIENT, FETCH, Some(1.0));
    for offset in 0..3 {
        assert_eq!(leader.append(&topic, 0, &[Record::of(noise(1, 10_000))]), offset);
    }
    assert!(leader.ask(&topic.fetch_request([(0, 0)], 1000)).throttle_time_ms > 0);
}

#[test]
fn the_library_sits_out_a_pause_that_is_longer_than_its_request_timeout() {
    let broker = Broker::with(&[ONE_SECOND_BURST]);
    let mut admin = broker.connect();
    admin.create_topic("t", 1, &[]);
    set_quota(&mut admin, EVERY_CLIENT, PRODUCE, Some(10_000.0));
    let mut config = ProducerConfig::new(&broker.address().to_string()).unwrap();
    for (name, value) in
        [("enable.idempotence", "false"), ("retries", "0"), ("request.timeout.ms", "3000")]
    {
        config.set(name, value).unwrap();
    }
    runtime::block_on(async {
        let (producer, began) = (Producer::connect(config).await.unwrap(), Instant::now());
        for value in ["x".repeat(45_000), "y".into()] {
            producer.send(ProducerRecord::new("t", &*value)).await.unwrap().await.unwrap();
        }
        assert!(began.elapsed() >= Duration::from_millis(3500));
    })
    .unwrap();
}
