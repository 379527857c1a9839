//! What followers store, and how they get back in step with their leader.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use ringlog_protocol::messages::produce::ProduceRequest;

use crate::metrics::{Endpoint, LISTENER};
use crate::support::*;

const LEADERS_STAY: (&str, &str) = ("auto.leader.rebalance.enable", "false");
const LAG_IS_NEVER_NOTICED: (&str, &str) = ("replica.lag.time.max.ms", "3600000");

/// The near end of each connection to `address` that is open now, as the kernel writes it.
fn connections_to(address: SocketAddr) -> Vec<String> {
    const ESTABLISHED: &str = "01";
    let SocketAddr::V4(address) = address else { panic!("tests listen on IPv4") };
    let far = format!("{:08X}:{:04X}", u32::from_ne_bytes(address.ip().octets()), address.port());
    let table = fs::read_to_string("/proc/net/tcp").unwrap();
    let rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    rows.filter(|row| row[2] == far && row[3] == ESTABLISHED).map(|row| row[1].to_owned()).collect()
}

#[track_caller]
fn assert_alike(cluster: &mut Cluster, topic: &Topic, partition: i32) {
    eventually("the replicas are alike", || {
        let stored = |id| cluster.node(id).segment_bytes(&topic.name, partition);
        let [first, second, third] = VOTERS.map(stored);
        !first.is_empty() && first == second && first == third
    });
}

#[test]
fn an_acknowledged_batch_is_on_every_replica_byte_for_byte_whatever_their_shards() {
    let mut cluster = Cluster::unstarted(&[]);
    VOTERS.into_iter().for_each(|id| cluster.node(id).set("shards", &id.to_string()));
    cluster.launch(&VOTERS);
    cluster.await_brokers(&VOTERS);
    let topic = cluster.create_topic("events", 9, &[("segment.bytes", "300000")]);
    for partition in 0..9 {
        let mut leader = cluster.connect_to_leader(&topic, partition);
        for length in [1, 5000, 200_000, 200_000] {
            leader.append(&topic, partition, &[Record::of(noise(partition as u64, length))]);
            assert_alike(&mut cluster, &topic, partition);
        }
    }
}

#[test]
fn a_former_leader_drops_what_only_it_had() {
    let mut cluster = Cluster::with(&[LEADERS_STAY]);
    let topic = cluster.create_topic_on("events", &[1, 2, 3], &[]);
    let mut leader = cluster.connect(1);
    leader.append(&topic, 0, &numbered(0..3));
    cluster.pause(2);
    cluster.pause(3);
    // The first may still reach the followers' sockets, in answer to the fetches that are waiting.
    for _ in 0..3 {
        let unshared = topic.produce_request([(0, batch(&[Record::of("unshared")]))]);
        let answer = only(produced(leader.ask(&ProduceRequest { timeout_ms: 100, ..unshared })));
        assert_eq!(answer.error_code, ErrorCode::REQUEST_TIMED_OUT);
    }
    cluster.kill(1);
    cluster.resume(2);
    cluster.resume(3);
    let offset = cluster.connect_to_leader(&topic, 0).append(&topic, 0, &numbered(0..10));
    assert!(offset < 6, "the new leader had everything");

    cluster.launch(&[1]);
    cluster.await_in_sync(&topic);
    assert_alike(&mut cluster, &topic, 0);
}

#[test]
fn deleted_records_stay_deleted_under_the_next_leader() {
    let mut cluster = Cluster::start();
    let topic = cluster.create_topic_on("events", &[1, 2, 3], &[]);
    let mut leader = cluster.connect(1);
    leader.append(&topic, 0, &numbered(0..10));
    assert_eq!(leader.delete_records(&topic, 0, 4), Ok(4));
    cluster.kill(1);
    assert_eq!(cluster.connect_to_leader(&topic, 0).offset_range(&topic, 0), (4, 10));
}

#[test]
fn a_follower_that_was_away_starts_afresh_inside_the_leaders_first_batch() {
    let mut cluster = Cluster::with(&[LEADERS_STAY]);
    let topic = cluster.create_topic_on("events", &[1, 2], &[("min.insync.replicas", "1")]);
    let mut leader = cluster.connect(1);
    leader.append(&topic, 0, &numbered(0..5));
    cluster.stop(2);
    leader.append(&topic, 0, &numbered(5..10));
    leader.append(&topic, 0, &numbered(10..20));
    assert_eq!(leader.delete_records(&topic, 0, 15), Ok(15));
    cluster.launch(&[2]);
    cluster.await_in_sync(&topic);
    cluster.stop(1);
    let records = cluster.connect_to_leader(&topic, 0).read_all(&topic, 0);
    assert_eq!(offsets(&records), Vec::from_iter(15..20));
}

#[test]
fn a_leader_whose_log_cannot_be_written_hands_over_and_stays_out_of_the_way() {
    let mut cluster = Cluster::with(&[("leader.imbalance.check.interval.seconds", "1")]);
    let topic = cluster.create_topic_on("events", &[1, 2, 3], &[("segment.bytes", "1024")]);
    let (mut leader, large) = (cluster.connect(1), [Record::of(noise(0, 600))]);
    leader.append(&topic, 0, &large);
    let next_segment = cluster.node(1).data_dir().join("events-0/00000000000000000001.log");
    fs::create_dir(next_segment).unwrap();
    assert_eq!(leader.produce(&topic, 0, batch(&large)), Err(ErrorCode::KAFKA_STORAGE_ERROR));
    cluster.await_placements(&topic, "another node leads", |all| all[0].leader > 1);
    // As a client backs off, which gives the failed replica its chance to rejoin.
    std::thread::sleep(Duration::from_millis(500));
    let mut successor = cluster.connect_to_leader(&topic, 0);
    assert_eq!(successor.produce(&topic, 0, batch(&large)), Ok(1));
    assert_eq!(successor.read_all(&topic, 0).len(), 2);
}

#[test]
fn a_follower_whose_log_cannot_be_written_is_not_waited_for() {
    let mut cluster = Cluster::with(&[LEADERS_STAY, LAG_IS_NEVER_NOTICED, LISTENER]);
    let topic = cluster.create_topic_on("events", &[1, 2, 3], &[("segment.bytes", "1024")]);
    let (mut leader, large) = (cluster.connect(1), [Record::of(noise(0, 600))]);
    leader.append(&topic, 0, &large);
    let next_segment = cluster.node(3).data_dir().join("events-0/00000000000000000001.log");
    fs::create_dir(next_segment).unwrap();
    assert_eq!(leader.produce(&topic, 0, batch(&large)), Ok(1));
    cluster.await_placements(&topic, "the follower has left", |all| all[0].isr == [1, 2]);
    assert!(Endpoint::of(cluster.node(3)).scrape().sum("ringlog_storage_errors_total") > 0);
}

#[test]
fn a_follower_whose_log_cannot_be_opened_is_not_waited_for_and_joins_once_it_can() {
    let mut cluster = Cluster::with(&[LEADERS_STAY, LAG_IS_NEVER_NOTICED]);
    let data_dir = cluster.node(3).data_dir();
    let elsewhere = data_dir.with_extension("unmounted");
    fs::rename(&data_dir, &elsewhere).unwrap();
    let mut leader = cluster.connect(1);
    let topic = leader.create(creatable_on("events", &[1, 2, 3], &[]));
    cluster.await_placements(&topic, "the follower has left", |all| all[0].isr == [1, 2]);
    leader.append(&topic, 0, &numbered(0..3));
    fs::rename(elsewhere, data_dir).unwrap();
    cluster.await_in_sync(&topic);
    assert_alike(&mut cluster, &topic, 0);
}

#[test]
fn topics_that_are_created_one_by_one_do_not_each_cost_a_new_session() {
    const TOPICS: usize = 20;
    let mut cluster = Cluster::with(&[LEADERS_STAY, ("shards", "1")]);
    let (address, mut leader) = (cluster.node(1).address(), cluster.connect(1));
    let mut seen = BTreeSet::new();
    for number in 0..TOPICS {
        let topic = cluster.create_topic_on(&format!("events-{number}"), &[1, 2], &[]);
        leader.append(&topic, 0, &numbered(0..1));
        seen.extend(connections_to(address));
    }
    assert!((2..TOPICS / 2).contains(&seen.len()), "{seen:?}");
}

#[test]
fn either_side_can_throttle_a_follower_that_is_catching_up() {
    const BATCH_BYTES: usize = 100_000;
    for side in ["leader", "follower"] {
        let setting = |name| format!("{side}.replication.throttled.{name}");
        let mut cluster = Cluster::with(&[
            (&setting("rate"), &(5 * BATCH_BYTES).to_string()),
            ("replica.fetch.max.bytes", "1"),
        ]);
        let topic = cluster.create_topic_on("events", &[1, 2, 3], &[(&setting("replicas"), "*")]);
        cluster.stop(3);
        let mut leader = cluster.connect(1);
        (0..12).for_each(|_| _ = leader.append(&topic, 0, &[Record::of(noise(0, BATCH_BYTES))]));
        let started = Instant::now();
        cluster.launch(&[3]);
        cluster.await_in_sync(&topic);
        assert!(started.elapsed() >= Duration::from_secs(2), "the {side} did not throttle");
        assert_alike(&mut cluster, &topic, 0);
    }
}

#[test]
fn a_follower_that_was_away_does_not_take_a_deleted_topics_log_for_its_namesakes() {
    let mut cluster = Cluster::with(&[LEADERS_STAY]);
    let old = cluster.create_topic_on("events", &[1, 2, 3], &[]);
    let mut leader = cluster.connect_to_leader(&old, 0);
    leader.append(&old, 0, &[Record::of("old")]);
    cluster.stop(3);
    leader.delete_topic(&old);
    // The two logs end at the same offset in the same epoch, so only the id tells them apart.
    let new = leader.create(creatable_on("events", &[1, 2, 3], &[]));
    cluster.connect_to_leader(&new, 0).append(&new, 0, &[Record::of("new")]);

    cluster.launch(&[3]);
    cluster.await_in_sync(&new);
    assert_alike(&mut cluster, &new, 0);
}
