//! Partitions move between a node's shards while they are in use, and clients notice nothing.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use ringlog_protocol::batch::ProducerStamp;
use ringlog_protocol::messages::alter_replica_log_dirs::*;
use ringlog_protocol::messages::describe_log_dirs::DescribeLogDirsRequest;
use ringlog_protocol::messages::fetch::FetchRequest;
use ringlog_protocol::messages::produce::ProduceRequest;

use crate::metrics::{Endpoint, LISTENER};
use crate::support::*;
use crate::transactions::{Kind, Producer, values};

/// Every partition with traffic moves on every few milliseconds.
pub const SHUFFLED: &[(&str, &str)] = &[
    LISTENER,
    ("shards", "3"),
    ("shards.balance.shuffle", "true"),
    ("shards.balance.interval.ms", "10"),
    ("transaction.state.log.num.partitions", "3"),
];

/// Whatever a starved machine gives a shard counts as busy.
const EAGER: &[(&str, &str)] = &[
    LISTENER,
    ("shards", "2"),
    ("shards.balance.interval.ms", "50"),
    ("shards.balance.min.busy.percent", "0"),
];

const IN_FLIGHT: usize = 5;

#[derive(Clone, Copy, Debug)]
enum Writer {
    Idempotent,
    Plain { acks: i16 },
}

const WRITERS: [Writer; 4] = [
    Writer::Idempotent,
    Writer::Plain { acks: -1 },
    Writer::Plain { acks: 1 },
    Writer::Plain { acks: 0 },
];

pub fn hand_overs(endpoint: Endpoint) -> i64 {
    endpoint.scrape().sum("ringlog_shard_hand_overs_total")
}

pub fn called_off(endpoint: Endpoint) -> i64 {
    endpoint.scrape().sum("ringlog_shard_hand_overs_called_off_total")
}

fn replicas_by_shard(endpoint: Endpoint) -> [i64; 2] {
    let scrape = endpoint.scrape();
    [0, 1].map(|shard| scrape.sum(&format!("ringlog_shard_replicas{{shard=\"{shard}\"}}")))
}

/// Pipelines requests that give each partition the writer's next number, and returns how many. None may fail.
fn write(
    mut client: Connection,
    writer: Writer,
    (topic, partitions): (&Topic, &[i32]),
    is_done: &AtomicBool,
) -> i32 {
    let (stamp, mut pending, mut count) = (client.init_producer(), VecDeque::new(), 0);
    while !is_done.load(Relaxed) || !pending.is_empty() {
        if !is_done.load(Relaxed) {
            let records = [Record::keyed(format!("{writer:?}"), count.to_string())];
            let (bytes, acks) = match writer {
                Writer::Plain { acks } => (batch(&records), acks),
                Writer::Idempotent => (
                    idempotent_batch(ProducerStamp { base_sequence: count, ..stamp }, &records),
                    -1,
                ),
            };
            // Now and then a writer without answers waits for one, or it would outrun everybody.
            let acks = if acks == 0 && count % 4 == 0 { 1 } else { acks };
            let request = topic.produce_request(partitions.iter().map(|&it| (it, bytes.clone())));
            let sent = client.send(12, &ProduceRequest { acks, ..request });
            pending.extend((acks != 0).then_some(sent));
            count += 1;
        }
        if (pending.len() == IN_FLIGHT || is_done.load(Relaxed))
            && let Some(oldest) = pending.pop_front()
        {
            let answers = produced(client.receive(oldest));
            assert!(answers.iter().all(|it| it.error_code.is_ok()), "{writer:?}: {answers:?}");
        }
    }
    // Its answer comes after those that are never sent.
    client.topic_names();
    count
}

/// How many records of each writer a partition has had, all of them in order.
#[derive(Clone, Debug, Default, PartialEq)]
struct Tally {
    counts: BTreeMap<String, i32>,
    next_offset: i64,
}

impl Tally {
    fn add(&mut self, records: Vec<Record>) {
        for Record { offset, key, value, .. } in records {
            let [writer, number] = [key, value].map(|it| String::from_utf8(it.unwrap()).unwrap());
            let count = self.counts.entry(writer.clone()).or_default();
            assert_eq!((offset, number), (self.next_offset, count.to_string()), "{writer}");
            (*count, self.next_offset) = (*count + 1, offset + 1);
        }
    }
}

/// Follows the partitions in one session, up to a record without a key in each. Its fetches never time out, so a wake
/// that is lost stops it.
fn follow(mut client: Connection, (topic, partitions): (&Topic, &[i32])) -> Vec<Tally> {
    let mut tallies: BTreeMap<_, _> = partitions.iter().map(|&it| (it, Tally::default())).collect();
    let (mut advanced, mut unfinished) = (partitions.to_vec(), partitions.len());
    let (mut session_id, mut session_epoch) = (0, 0);
    while unfinished > 0 {
        let positions = advanced.drain(..).map(|it| (it, tallies[&it].next_offset));
        let request = topic.fetch_request(positions, 1 << 20);
        let response = client.ask(&FetchRequest {
            session_id,
            session_epoch,
            max_wait_ms: FOR_EVER_MS,
            ..request
        });
        (session_id, session_epoch) = (response.session_id, session_epoch + 1);
        for data in fetched(response) {
            assert_eq!(data.error_code, ErrorCode::NONE);
            let (tally, mut records) = (
                tallies.get_mut(&data.partition_index).unwrap(),
                records_of(data.records.as_slice()),
            );
            let ends = usize::from(records.pop_if(|last| last.key.is_none()).is_some());
            tally.add(records);
            tally.next_offset += ends as i64;
            unfinished -= ends;
            advanced.push(data.partition_index);
        }
    }
    tallies.into_values().collect()
}

/// Runs every kind of writer and a consumer until `meanwhile` returns, and checks that the consumer has got exactly what
/// was written. Returns what that is for each partition.
fn under_load(
    connect: impl Fn() -> Connection,
    to: (&Topic, &[i32]),
    meanwhile: impl FnOnce(),
) -> Tally {
    let is_done = &AtomicBool::new(false);
    // It is left behind if the test fails, since nothing would end its wait.
    let (client, topic, partitions) = (connect(), to.0.clone(), to.1.to_vec());
    let consumer = thread::spawn(move || follow(client, (&topic, &partitions)));
    let counts: BTreeMap<_, _> = thread::scope(|scope| {
        let stop = SetOnDrop(is_done);
        let writers = WRITERS.map(|writer| {
            let client = connect();
            scope.spawn(move || (format!("{writer:?}"), write(client, writer, to, is_done)))
        });
        meanwhile();
        drop(stop);
        writers.map(|writer| writer.join().unwrap()).into()
    });
    for &partition in to.1 {
        connect().append(to.0, partition, &[Record::of("end")]);
    }
    let written = Tally { next_offset: i64::from(counts.values().sum::<i32>()) + 1, counts };
    assert_eq!(consumer.join().unwrap(), vec![written.clone(); to.1.len()]);
    written
}

#[track_caller]
fn assert_holds(mut client: Connection, topic: &Topic, partition: i32, written: &Tally) {
    let (mut records, mut stored) = (client.read_all(topic, partition), Tally::default());
    assert_eq!(records.pop().map(|end| end.offset + 1), Some(written.next_offset));
    stored.add(records);
    assert_eq!(stored.counts, written.counts);
}

fn search_by_time(client: &mut Connection, topic: &Topic, partition: i32) -> ErrorCode {
    client.list_offset(7, topic, partition, 0).error_code
}

#[test]
fn two_hot_partitions_on_one_shard_are_separated() {
    let (broker, _, topic) = Broker::with(EAGER).with_topic(4, &[]);
    let (endpoint, is_done) = (Endpoint::of(&broker), AtomicBool::new(false));
    assert_eq!(replicas_by_shard(endpoint), [2, 2]);
    thread::scope(|scope| {
        let _stop = SetOnDrop(&is_done);
        for partitions in [&[0], &[2]] {
            let (client, to, is_done) = (broker.connect(), (&topic, &partitions[..]), &is_done);
            scope.spawn(move || write(client, Writer::Idempotent, to, is_done));
        }
        eventually("one of them has moved", || replicas_by_shard(endpoint) == [1, 3]);
    });
    assert_eq!(hand_overs(endpoint), 1);
}

#[test]
fn nothing_moves_when_balancing_is_off() {
    let off = [SHUFFLED, &[("shards.balance.enable", "false")]].concat();
    let (fixed, mut to_fixed, fixed_topic) = Broker::with(&off).with_topic(1, &[]);
    let (moving, mut to_moving, moving_topic) = Broker::with(SHUFFLED).with_topic(1, &[]);
    eventually("a broker that has it on has moved its partition often", || {
        to_fixed.append(&fixed_topic, 0, &numbered(0..1));
        to_moving.append(&moving_topic, 0, &numbered(0..1));
        hand_overs(Endpoint::of(&moving)) >= 10
    });
    assert_eq!(hand_overs(Endpoint::of(&fixed)), 0);
}

#[test]
fn constant_hand_overs_lose_repeat_and_reorder_nothing() {
    let rolling = [("segment.bytes", "1048576")];
    let cases: [(&[i32], &[_]); 3] =
        [(&[0, 1, 2, 3], &rolling), (&[1], &[]), (&[0, 1], &[("flush.messages", "1")])];
    for (partitions, settings) in cases {
        let (mut broker, _, topic) = Broker::with(SHUFFLED).with_topic(4, settings);
        let written = under_load(
            || broker.connect(),
            (&topic, partitions),
            || {
                let mut client = broker.connect();
                eventually("there have been many", || {
                    client.offset_range(&topic, 1);
                    assert_eq!(search_by_time(&mut client, &topic, 1), ErrorCode::NONE);
                    hand_overs(Endpoint::of(&broker)) >= 100
                });
            },
        );
        assert_holds(broker.restart(), &topic, 1, &written);
    }
}

#[test]
fn leaders_and_followers_go_on_replicating_through_hand_overs() {
    let mut cluster = Cluster::with(SHUFFLED);
    let topic = cluster.create_topic_on("t", &VOTERS, &[]);
    let endpoints = VOTERS.map(|id| Endpoint::of(cluster.node(id)));
    let written = under_load(
        || cluster.connect(1),
        (&topic, &[0]),
        || {
            eventually("each node has had many", || {
                endpoints.iter().all(|&it| hand_overs(it) >= 30)
            })
        },
    );
    cluster.kill(1);
    assert_holds(cluster.connect_to_leader(&topic, 0), &topic, 0, &written);
}

#[test]
fn transactions_commit_and_abort_through_hand_overs() {
    let (broker, mut client, topic) = Broker::with(SHUFFLED).with_topic(1, &[]);
    client.coordinator(TRANSACTION_KEY, "any");
    let mut producers =
        [Kind::Old, Kind::New].map(|kind| Producer::start(&mut client, &format!("{kind:?}"), kind));
    let (mut committed, mut number) = (Vec::new(), 0);
    eventually("there have been many", || {
        for producer in &mut producers {
            number += 1;
            let (written, commits) =
                (['a', 'b', 'c'].map(|it| format!("{number}{it}")), number % 3 > 0);
            producer.write_pipelined(&mut client, &topic, &written);
            producer.finish(&mut client, commits);
            committed.extend(written.into_iter().filter(|_| commits));
        }
        hand_overs(Endpoint::of(&broker)) >= 50
    });
    assert_eq!(values(&client.read_committed(&topic, 0)), committed);
}

#[test]
fn a_partition_that_has_moved_is_maintained_and_deleted_where_it_is() {
    let (broker, mut client, topic) =
        Broker::with(&[SHUFFLED, EAGER_MAINTENANCE].concat()).with_topic(1, &[]);
    let endpoint = Endpoint::of(&broker);
    let at_home = || endpoint.scrape().sum("ringlog_shard_replicas{shard=\"0\"}") == 1;
    assert!(at_home());
    let end_offset = wait_for("it has moved", || {
        let end_offset = client.append(&topic, 0, &numbered(0..1)) + 1;
        (!at_home()).then_some(end_offset)
    });
    client.alter_topic(&topic, "retention.ms", "1");
    eventually("all has expired", || client.offset_range(&topic, 0) == (end_offset, end_offset));
    client.delete_topic(&topic);
    assert_eq!(endpoint.scrape().sum("ringlog_shard_replicas"), 0);
}

#[test]
fn a_partition_moves_between_disks_and_between_shards_by_turns() {
    let mut broker = Broker::unstarted(SHUFFLED);
    let dirs = ["first", "second"].map(|name| broker.data_dir().with_file_name(name));
    let dirs = dirs.map(|dir| dir.display().to_string());
    broker.set("log.dirs", &dirs.join(","));
    broker.launch();
    let (mut client, endpoint) = (broker.connect(), Endpoint::of(&broker));
    let topic = client.create_topic("t", 1, &[]);
    let move_to = |path: &String| {
        let topics = vec![AlterReplicaLogDirTopic { name: "t".into(), partitions: vec![0] }];
        let dirs = vec![AlterReplicaLogDir { path: path.clone(), topics }];
        let answer =
            only(only(client.ask(&AlterReplicaLogDirsRequest { dirs }).results).partitions);
        assert_eq!(answer.error_code, ErrorCode::NONE);
        eventually("it is on the other disk", || {
            let mut dirs = client.ask(&DescribeLogDirsRequest { topics: None }).results;
            dirs.retain(|dir| !dir.topics.is_empty());
            assert!(!dirs.is_empty());
            dirs.iter().all(|dir| dir.log_dir == *path)
        });
        let before = hand_overs(endpoint);
        eventually("it goes on moving between shards", || hand_overs(endpoint) > before + 2);
    };
    let there_and_back = || dirs.iter().cycle().skip(1).take(4).for_each(move_to);
    let written = under_load(|| broker.connect(), (&topic, &[0]), there_and_back);
    assert_holds(broker.crash(), &topic, 0, &written);
}

#[test]
fn a_hand_over_is_called_off_and_not_tried_again_while_a_write_waits_for_a_follower() {
    let mut cluster = Cluster::with(SHUFFLED);
    let topic = cluster.create_topic_on("t", &VOTERS, &[]);
    let (mut waiting, mut other) = (cluster.connect_to_leader(&topic, 0), cluster.connect(1));
    let (endpoint, mut offsets) = (Endpoint::of(cluster.node(1)), 0..);
    let request = topic.produce_request([(0, batch(&numbered(0..1)))]);
    // A starved shard may first look at the partition when the write has already waited too long.
    eventually("one has been called off", || {
        let before = called_off(endpoint);
        cluster.pause(3);
        let (pending, first_offset) = (waiting.send(12, &request), offsets.next().unwrap());
        waiting.assert_quiet();
        let counts = [(); 3].map(|()| {
            let answer = only(produced(other.ask(&ProduceRequest { acks: 1, ..request.clone() })));
            assert_eq!(answer.error_code, ErrorCode::NONE);
            assert_eq!(Some(answer.base_offset), offsets.next());
            waiting.assert_quiet();
            called_off(endpoint)
        });
        assert_eq!(counts, [counts[0]; 3]);
        cluster.resume(3);
        let answer = only(produced(waiting.receive(pending)));
        assert_eq!((answer.error_code, answer.base_offset), (ErrorCode::NONE, first_offset));
        counts[0] > before
    });
}
