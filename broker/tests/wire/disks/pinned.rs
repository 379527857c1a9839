//! Files that responses refer to while their readers have stopped reading.

use std::fs;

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
    let open_segments = || {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", broker.pid())).unwrap().flatten();
        let targets = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok());
        targets.filter(|target| target.to_string_lossy().contains("00000.log")).count()
    };
    assert!(open_segments() >= PARTITIONS as usize);

    client.delete_topic(&topic);
    eventually("the files are closed", || open_segments() == 0);
    assert!(reader.try_receive(pending).is_err(), "the rest of the response cannot be sent");
    assert!(client.is_served());
}
