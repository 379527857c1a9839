//! Files that responses and fetch sessions refer to while their readers have stopped reading.

use std::fs;

use ringlog_protocol::messages::alter_replica_log_dirs::*;
use ringlog_protocol::messages::fetch::FetchRequest;

use super::*;

const PARTITIONS: i32 = 50;
const RECORD_BYTES: usize = 200_000;

fn filled_topic(client: &mut Connection) -> Topic {
    let (topic, record) = (client.create_topic("t", PARTITIONS, &[]), noise(0, RECORD_BYTES));
    for partition in 0..PARTITIONS {
        client.append(&topic, partition, &[Record::of(record.clone())]);
    }
    topic
}

fn open_files(broker: &Broker) -> impl Iterator<Item = String> {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", broker.pid())).unwrap().flatten();
    let targets = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok());
    targets.map(|target| target.to_string_lossy().into_owned())
}

/// Asks for more than a socket's buffers hold, and returns once the response has begun.
fn stall(broker: &Broker, topic: &Topic) -> (Connection, Pending<FetchRequest>) {
    let mut reader = broker.connect();
    let request = topic.fetch_request((0..PARTITIONS).map(|partition| (partition, 0)), 1 << 20);
    let pending = reader.send(12, &request);
    reader.stream().peek(&mut [0]).unwrap();
    (reader, pending)
}

#[test]
fn far_more_unsent_ranges_than_descriptors_take_no_memory_and_leave_nobody_short() {
    let mut broker = Broker::unstarted(&[("shards", "16")]);
    broker.ulimit("-n 1024");
    broker.launch();
    let topic = filled_topic(&mut broker.connect());
    let before_kib = broker.statistic("status", "VmHWM:");
    let mut readers = Vec::from_iter((0..200).map(|_| stall(&broker, &topic)));
    let grown_kib = broker.statistic("status", "VmHWM:") - before_kib;
    assert!(grown_kib < 32 << 10, "{grown_kib} KiB");

    let (mut reader, pending) = readers.pop().unwrap();
    assert!(fetched(reader.receive(pending)).iter().all(|data| data.records.len() > RECORD_BYTES));
}

#[test]
fn a_reader_that_has_stopped_keeps_a_deleted_topics_files_only_for_a_while() {
    let broker = Broker::with(&[("log.segment.delete.delay.ms", "200")]);
    let mut client = broker.connect();
    let topic = filled_topic(&mut client);
    let (mut reader, pending) = stall(&broker, &topic);
    let open_segments = || open_files(&broker).filter(|it| it.contains("00000.log")).count();
    assert!(open_segments() >= PARTITIONS as usize);

    client.delete_topic(&topic);
    eventually("the files are closed", || open_segments() == 0);
    assert!(reader.try_receive(pending).is_err(), "the rest of the response cannot be sent");
    assert!(client.is_served());
}

/// A consumer pauses, two records are written and read ahead for it, and `replace` gives them other files. Returns how
/// many the consumer then gets of each partition.
fn resume_after(
    mut broker: Broker,
    settings: &[(&str, &str)],
    replace: impl FnOnce(&mut Connection, &Topic),
) -> Vec<usize> {
    broker.set("shards", "2");
    broker.set("log.segment.delete.delay.ms", "50");
    broker.launch();
    // Only another shard than the consumer's reads ahead, so each has a partition.
    let (broker, mut client, topic) = broker.with_topic(2, settings);
    let (mut consumer, request) =
        (broker.connect(), topic.fetch_request([(0, 0), (1, 0)], 1 << 20));
    let session_id = consumer.ask(&FetchRequest { session_epoch: 0, ..request }).session_id;
    let records = [0, 1].map(|seed| Record::keyed("k", noise(seed, 4000)));
    (0..2).for_each(|partition| _ = client.append(&topic, partition, &records));

    replace(&mut client, &topic);
    eventually("the old files are closed", || {
        !open_files(&broker).any(|file| file.ends_with(".log (deleted)"))
    });
    let response =
        consumer.ask(&FetchRequest { session_id, session_epoch: 1, ..Default::default() });
    fetched(response).iter().map(|data| records_of(data.records.as_slice()).len()).collect()
}

#[test]
fn what_was_read_ahead_does_not_outlast_a_compaction() {
    let settings = [("cleanup.policy", "compact"), ("segment.ms", "500")];
    let counts = resume_after(Broker::unstarted(EAGER_MAINTENANCE), &settings, |client, topic| {
        eventually("both are compacted", || (0..2).all(|it| client.read_all(topic, it).len() == 1));
    });
    assert_eq!(counts, [1, 1]);
}

#[test]
fn what_was_read_ahead_does_not_outlast_a_move() {
    let mut broker = Broker::unstarted(&[]);
    let dirs = ["first", "second"].map(|name| broker.data_dir().with_file_name(name));
    broker.set("log.dirs", &format!("{},{}", dirs[0].display(), dirs[1].display()));
    let counts = resume_after(broker, &[], |client, topic| {
        for (here, other) in [(&dirs[0], &dirs[1]), (&dirs[1], &dirs[0])] {
            let topics =
                vec![AlterReplicaLogDirTopic { name: topic.name.clone(), partitions: vec![0, 1] }];
            let dirs = vec![AlterReplicaLogDir { path: here.to_str().unwrap().into(), topics }];
            client.ask(&AlterReplicaLogDirsRequest { dirs });
            eventually("both have left", || subdirectories(other) == 0);
        }
    });
    assert_eq!(counts, [2, 2]);
}
