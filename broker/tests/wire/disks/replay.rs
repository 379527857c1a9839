//! Consumers that replay old logs beside a producer whose writes are synced.

use std::thread;

use super::*;

const CONSUMERS: i32 = 32;

/// More than a shard checks itself.
const RECORD_BYTES: usize = 300_000;

/// How much the broker's threads of this name have read, if it has any.
fn bytes_read_by(broker: &Broker, name: &str) -> Option<u64> {
    let io_files = threads_named(broker, name).into_iter().map(|thread| format!("{thread}/io"));
    io_files.map(|file| broker.statistic(&file, "rchar:")).reduce(|sum, bytes| sum + bytes)
}

#[test]
fn a_replay_is_read_by_other_threads_than_those_that_sync() {
    let (mut broker, mut client, old) = Broker::start().with_topic(CONSUMERS, &[]);
    let record = [Record::of(noise(0, RECORD_BYTES))];
    (0..CONSUMERS).for_each(|partition| assert_eq!(client.append(&old, partition, &record), 0));
    client = broker.restart();
    let synced = client.create_topic("synced", 1, &[("flush.messages", "1")]);

    thread::scope(|scope| {
        for partition in 0..CONSUMERS {
            let (mut consumer, old) = (broker.connect(), &old);
            scope.spawn(move || assert_eq!(consumer.read_all(old, partition).len(), 1));
            assert_eq!(client.append(&synced, 0, &records(0..1)), i64::from(partition));
        }
    });
    let replayed_bytes = CONSUMERS as u64 * RECORD_BYTES as u64;
    assert!(bytes_read_by(&broker, "disk-read").unwrap() >= replayed_bytes);
    assert!(bytes_read_by(&broker, "disk-sync").unwrap() < RECORD_BYTES as u64);
}
