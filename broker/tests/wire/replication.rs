//! What producers and consumers see of replication, on three nodes.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::thread;

use ringlog_protocol::LeaderEpoch;
use ringlog_protocol::batch::ProducerStamp;
use ringlog_protocol::messages::describe_producers::{DescribeProducersRequest, TopicRequest};
use ringlog_protocol::messages::list_offsets::LATEST_TIMESTAMP;
use ringlog_protocol::messages::offset_for_leader_epoch::*;
use ringlog_protocol::messages::produce::ProduceRequest;

use crate::support::*;

/// No node is given up for dead within a test, however long it is paused.
const LONG_SESSION: (&str, &str) = ("broker.session.timeout.ms", "600000");

fn write(topic: &Topic, acks: i16, timeout_ms: i32, value: &str) -> ProduceRequest {
    ProduceRequest { acks, timeout_ms, ..topic.produce_request([(0, batch(&[Record::of(value)]))]) }
}

fn outcome(connection: &mut Connection, request: &ProduceRequest) -> ErrorCode {
    only(produced(connection.ask(request))).error_code
}

fn values(connection: &mut Connection, topic: &Topic) -> Vec<String> {
    let text = |record: Record| String::from_utf8(record.value.unwrap()).unwrap();
    connection.read_all(topic, 0).into_iter().map(text).collect()
}

fn end_of(connection: &mut Connection, topic: &Topic, epoch: i32, current: i32) -> EpochEndOffset {
    let asked = OffsetForLeaderPartition {
        partition: 0,
        current_leader_epoch: current,
        leader_epoch: epoch,
    };
    let topics = vec![OffsetForLeaderTopic { topic: topic.name.clone(), partitions: vec![asked] }];
    let response = connection.ask(&OffsetForLeaderEpochRequest { replica_id: -1, topics });
    only(only(response.topics).partitions)
}

#[test]
fn each_leader_epoch_ends_where_the_next_begins() {
    let mut cluster = Cluster::with(&[("auto.leader.rebalance.enable", "false")]);
    let topic = cluster.create_topic_on("events", &[1, 2, 3], &[]);
    cluster.connect(1).append(&topic, 0, &numbered(0..10));
    cluster.stop(1);
    let mut leader = cluster.connect_to_leader(&topic, 0);
    leader.append(&topic, 0, &numbered(10..20));

    let placement = cluster.await_leader(&topic, 0);
    assert_eq!(placement.leader_epoch, 1);
    let headers = headers_of(leader.fetch(&topic, 0, 0, 1 << 20).records.as_slice());
    assert_eq!(
        Vec::from_iter(headers.iter().map(|it| it.partition_leader_epoch())),
        [0, 1].map(LeaderEpoch)
    );
    for (epoch, expected) in [(0, (0, 10)), (1, (1, 20)), (6, (-1, -1))] {
        let end = end_of(&mut leader, &topic, epoch, 1);
        assert_eq!(
            (end.error_code, (end.leader_epoch, end.end_offset)),
            (ErrorCode::NONE, expected)
        );
    }
    assert_eq!(end_of(&mut leader, &topic, 0, 0).error_code, ErrorCode::FENCED_LEADER_EPOCH);
    assert_eq!(end_of(&mut leader, &topic, 0, 6).error_code, ErrorCode::UNKNOWN_LEADER_EPOCH);
    let mut follower = cluster.connect(5 - placement.leader);
    assert_eq!(end_of(&mut follower, &topic, 0, 1).error_code, ErrorCode::NOT_LEADER_OR_FOLLOWER);
}

#[test]
fn every_replica_describes_its_producers() {
    let cluster = Cluster::with(&[LONG_SESSION]);
    let topic = cluster.create_topic_on("events", &[1, 2], &[]);
    let mut leader = cluster.connect(1);
    let producer = leader.init_producer();
    leader.produce(&topic, 0, idempotent_batch(producer, &numbered(0..3))).unwrap();
    let describe = |id| {
        let topics = vec![TopicRequest { name: topic.name.clone(), partition_indexes: vec![0] }];
        only(only(cluster.connect(id).ask(&DescribeProducersRequest { topics }).topics).partitions)
    };
    eventually("the follower has the batch", || !describe(2).active_producers.is_empty());
    assert_eq!(only(describe(2).active_producers).producer_id, producer.id);
    assert_eq!(describe(2), describe(1));
    assert_eq!(describe(3).error_code, ErrorCode::NOT_LEADER_OR_FOLLOWER);
}

#[test]
fn a_follower_sends_producers_and_consumers_to_the_leader() {
    let mut cluster = Cluster::with(&[LONG_SESSION]);
    let topic = cluster.create_topic_on("events", &[1, 2], &[]);
    let port = i32::from(cluster.node(1).address().port());
    for mut other in [cluster.connect(2), cluster.connect(3)] {
        let response = other.ask(&write(&topic, 1, 1000, "lost"));
        assert_eq!(only(response.node_endpoints.clone()).port, port);
        let answer = only(produced(response));
        assert_eq!(answer.error_code, ErrorCode::NOT_LEADER_OR_FOLLOWER);
        assert_eq!((answer.current_leader.leader_id, answer.current_leader.leader_epoch), (1, 0));

        let response = other.ask(&topic.fetch_request([(0, 0)], 1000));
        assert_eq!(only(response.node_endpoints.clone()).port, port);
        let answer = only(fetched(response));
        assert_eq!(answer.error_code, ErrorCode::NOT_LEADER_OR_FOLLOWER);
        assert_eq!(answer.current_leader.leader_id, 1);
    }
}

#[test]
fn the_latest_offset_never_falls_across_a_failover() {
    let mut cluster = Cluster::start();
    let topic = cluster.create_topic_on("events", &[1, 2, 3], &[]);
    let (acknowledged, is_over) = (AtomicI64::new(0), AtomicBool::new(false));
    let mut connections = VOTERS.map(|id| cluster.connect(id));
    let mut writer = cluster.connect(1);
    thread::scope(|scope| {
        scope.spawn(|| {
            let request = write(&topic, -1, 30_000, "value");
            while !is_over.load(SeqCst)
                && let Ok(pending) = writer.try_send(9, &request)
                && let Ok(response) = writer.try_receive(pending)
            {
                let answer = only(produced(response));
                acknowledged.fetch_max(answer.base_offset + 1, SeqCst);
            }
        });
        let mut highest = 0;
        let mut ask = |connection: &mut Connection| {
            let least = highest.max(acknowledged.load(SeqCst));
            let answer = connection.list_offset(7, &topic, 0, LATEST_TIMESTAMP);
            match answer.error_code {
                ErrorCode::NONE => assert!(answer.offset >= least, "{} < {least}", answer.offset),
                ErrorCode::NOT_LEADER_OR_FOLLOWER | ErrorCode::OFFSET_NOT_AVAILABLE => {}
                other => panic!("ListOffsets gave {other}"),
            }
            highest = highest.max(answer.offset);
            answer.offset
        };
        eventually("records are written", || {
            connections.iter_mut().map(&mut ask).max() > Some(200)
        });
        cluster.kill(1);
        is_over.store(true, SeqCst);
        eventually("a new leader answers", || connections[1..].iter_mut().any(|it| ask(it) > 0));
    });
}

#[test]
fn without_a_majority_writes_time_out_and_appear_once_it_is_back() {
    let mut cluster = Cluster::start();
    let topic = cluster.create_topic_on("events", &[1, 2, 3], &[]);
    let mut leader = cluster.connect(1);
    assert_eq!(outcome(&mut leader, &write(&topic, -1, 30_000, "first")), ErrorCode::NONE);
    cluster.kill(2);
    cluster.kill(3);
    for _ in 0..3 {
        let late = write(&topic, -1, 1000, "late");
        assert_eq!(outcome(&mut leader, &late), ErrorCode::REQUEST_TIMED_OUT);
        assert_eq!(leader.offset_range(&topic, 0), (0, 1));
    }
    cluster.launch(&[2, 3]);
    let last = write(&topic, -1, 30_000, "last");
    eventually("all is replicated", || leader.list_offset(7, &topic, 0, -1).offset == 4);
    cluster.await_in_sync(&topic);
    assert_eq!(outcome(&mut leader, &last), ErrorCode::NONE);
    assert_eq!(values(&mut leader, &topic), ["first", "late", "late", "late", "last"]);
}

#[test]
fn consumers_wait_for_the_slowest_follower_and_acks_1_does_not() {
    let mut cluster = Cluster::with(&[LONG_SESSION, ("replica.lag.time.max.ms", "600000")]);
    let topic = cluster.create_topic_on("events", &[1, 2, 3], &[]);
    let (mut producer, mut consumer) = (cluster.connect(1), cluster.connect(1));
    cluster.pause(3);
    assert_eq!(outcome(&mut producer, &write(&topic, 1, 30_000, "one")), ErrorCode::NONE);
    let mut fetch = topic.fetch_request([(0, 0)], 1000);
    fetch.max_wait_ms = FOR_EVER_MS;
    let (fetching, writing) =
        (consumer.send(12, &fetch), producer.send(9, &write(&topic, -1, FOR_EVER_MS, "all")));
    consumer.assert_quiet();
    producer.assert_quiet();

    cluster.resume(3);
    assert_eq!(only(produced(producer.receive(writing))).base_offset, 1);
    assert!(!only(fetched(consumer.receive(fetching))).records.is_empty());
}

#[test]
fn a_lagging_follower_leaves_the_in_sync_set_and_returns() {
    let mut cluster = Cluster::with(&[LONG_SESSION, ("replica.lag.time.max.ms", "2000")]);
    let topic = cluster.create_topic_on("events", &[1, 2], &[("min.insync.replicas", "3")]);
    let mut leader = cluster.connect(1);
    cluster.pause(2);
    let codes = [(-1, "waiting"), (-1, "refused"), (1, "alone")]
        .map(|(acks, value)| outcome(&mut leader, &write(&topic, acks, FOR_EVER_MS, value)));
    let expected = [
        ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
        ErrorCode::NOT_ENOUGH_REPLICAS,
        ErrorCode::NONE,
    ];
    assert_eq!(codes, expected);
    assert_eq!(leader.offset_range(&topic, 0), (0, 0));

    cluster.resume(2);
    cluster.await_in_sync(&topic);
    assert_eq!(outcome(&mut leader, &write(&topic, -1, 30_000, "back")), ErrorCode::NONE);
    assert_eq!(values(&mut leader, &topic), ["waiting", "alone", "back"]);
}

#[test]
fn a_first_batch_that_found_too_few_replicas_is_not_overtaken_by_the_second() {
    let mut cluster = Cluster::start();
    let topic = cluster.create_topic_on("events", &[1, 2], &[]);
    let mut leader = cluster.connect(1);
    let producer = leader.init_producer();
    let sent = |sequence| {
        idempotent_batch(ProducerStamp { base_sequence: sequence, ..producer }, &numbered(0..1))
    };
    cluster.stop(2);
    // It is answered only once the leader knows that it is alone.
    assert!(leader.produce(&topic, 0, batch(&numbered(0..1))).is_err());
    assert_eq!(leader.produce(&topic, 0, sent(0)), Err(ErrorCode::NOT_ENOUGH_REPLICAS));
    cluster.launch(&[2]);
    cluster.await_in_sync(&topic);
    assert_eq!(leader.produce(&topic, 0, sent(1)), Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER));
    (0..2).for_each(|at| assert!(leader.produce(&topic, 0, sent(at)).is_ok()));
}

#[test]
fn a_new_leader_recognises_a_batch_that_the_old_one_acknowledged() {
    let mut cluster = Cluster::start();
    let topic = cluster.create_topic_on("events", &[1, 2, 3], &[("flush.messages", "1")]);
    let mut leader = cluster.connect(1);
    let producer = leader.init_producer();
    let sent = |sequence| {
        idempotent_batch(ProducerStamp { base_sequence: sequence, ..producer }, &numbered(0..1))
    };
    (0..2).for_each(|at| assert_eq!(leader.produce(&topic, 0, sent(at)), Ok(at.into())));
    cluster.kill(1);
    let mut leader = cluster.connect_to_leader(&topic, 0);
    assert_eq!(leader.produce(&topic, 0, sent(1)), Ok(1));
    assert_eq!(leader.produce(&topic, 0, sent(3)), Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER));
    assert_eq!(leader.produce(&topic, 0, sent(2)), Ok(2));
}
