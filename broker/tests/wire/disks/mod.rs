//! Nodes whose disks hang or fill, whose own files are damaged, or that are restored from a copy.

mod full;
mod hung;
mod journal;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use ringlog_testkit::LoopDisk;

use crate::metrics::LISTENER;
use crate::support::*;

/// What a sick disk may cost.
const PROMISE: Duration = Duration::from_secs(10);

/// The same however often they are made.
fn records(offsets: std::ops::Range<i64>) -> Vec<Record> {
    static START_MS: LazyLock<i64> = LazyLock::new(now_ms);
    numbered(offsets).into_iter().map(|record| record.at(*START_MS)).collect()
}

fn use_disk(broker: &mut Broker, disk: &LoopDisk) {
    broker.set("log.dirs", disk.path().join("data").to_str().unwrap());
    broker.set(LISTENER.0, LISTENER.1);
}

/// Node `id` stores on `disks[id - 1]`, if there are so many.
fn cluster_on(disks: &[LoopDisk]) -> Cluster {
    let mut cluster = Cluster::unstarted(&[]);
    VOTERS.into_iter().zip(disks).for_each(|(id, disk)| use_disk(cluster.node(id), disk));
    cluster.launch(&VOTERS);
    cluster.await_brokers(&VOTERS);
    cluster
}

/// Whether it exits with 0, and all that it says.
fn ringlog(arguments: &[&str]) -> (bool, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_ringlog")).args(arguments).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn status(broker: &Broker) -> (bool, String) {
    ringlog(&["cluster", "status", "-b", &broker.address().to_string()])
}

#[track_caller]
fn await_status(broker: &Broker, phrase: &str) -> String {
    let mut said = (true, String::new());
    eventually(&format!("the status says {phrase:?}"), || {
        said = status(broker);
        said.1.contains(phrase)
    });
    assert!(!said.0, "{}", said.1);
    said.1
}

#[track_caller]
fn await_health(broker: &Broker) {
    eventually("the status is healthy", || status(broker).0);
}

/// The whole response of `/health`.
fn health(broker: &Broker) -> String {
    let log = broker.log();
    let (_, rest) = log.rsplit_once("serving metrics on http://").unwrap();
    let (mut stream, mut response) =
        (TcpStream::connect(rest.split_once('/').unwrap().0).unwrap(), String::new());
    stream.write_all(b"GET /health HTTP/1.1\r\n\r\n").unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

/// The leader and the in-sync set of each partition, as one node has them.
fn placements(cluster: &Cluster, id: i32, topic: &Topic) -> Vec<(i32, Vec<i32>)> {
    let mut partitions =
        only(cluster.connect(id).ask(&metadata_request(&[&topic.name])).topics).partitions;
    partitions.sort_by_key(|partition| partition.partition_index);
    partitions.into_iter().map(|partition| (partition.leader_id, partition.isr_nodes)).collect()
}

/// Waits until the topic does without node 1, and writes offset `offset` of each partition with `acks=all`.
#[track_caller]
fn write_without_the_first(cluster: &Cluster, topic: &Topic, offset: i64, since: Instant) {
    eventually("node 1 is in no in-sync set", || {
        [2, 3]
            .iter()
            .flat_map(|&id| placements(cluster, id, topic))
            .all(|(_, isr)| !isr.contains(&1))
    });
    for (index, (leader, _)) in (0..).zip(placements(cluster, 2, topic)) {
        assert_eq!(
            cluster.connect(leader).append(topic, index, &records(offset..offset + 1)),
            offset
        );
    }
    eprintln!("writes resumed after {:?}", since.elapsed());
    assert!(since.elapsed() < PROMISE);
}
