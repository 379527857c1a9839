//! Nodes whose disks hang or fill, whose own files are damaged, or that are restored from a copy.

mod full;
mod hung;
mod journal;
mod moves;
mod one_of_two;
mod pinned;
mod replay;

use std::fs::{self, File};
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crate::metrics::{Endpoint, LISTENER};
use crate::support::*;

/// How long a disk that hangs or is full may hold up writes.
const FAILOVER_LIMIT: Duration = Duration::from_secs(10);

/// The same however often they are made.
fn records(offsets: std::ops::Range<i64>) -> Vec<Record> {
    static START_MS: LazyLock<i64> = LazyLock::new(now_ms);
    numbered(offsets).into_iter().map(|record| record.at(*START_MS)).collect()
}

fn use_disk(broker: &mut Broker, disk: &LoopDisk) {
    broker.set("log.dirs", disk.path().join("data").to_str().unwrap());
    broker.set(LISTENER.0, LISTENER.1);
}

fn add_disk(broker: &mut Broker, disk: &LoopDisk) {
    let dirs = [broker.data_dir(), disk.path().join("data")];
    broker.set("log.dirs", &format!("{},{}", dirs[0].display(), dirs[1].display()));
}

/// Node `id` stores on `disks[id - 1]`, if there are so many.
fn cluster_on(disks: &[LoopDisk]) -> Cluster {
    let mut cluster = Cluster::unstarted(&[]);
    VOTERS.into_iter().zip(disks).for_each(|(id, disk)| use_disk(cluster.node(id), disk));
    cluster.launch(&VOTERS);
    cluster.await_brokers(&VOTERS);
    cluster
}

#[track_caller]
fn await_status(broker: &Broker, phrase: &str) -> String {
    let status = wait_for(&format!("the status says {phrase:?}"), || {
        Some(broker.run("cluster status")).filter(|status| status.text.contains(phrase))
    });
    assert!(!status.is_success(), "{}", status.text);
    status.text
}

#[track_caller]
fn await_health(broker: &Broker) {
    eventually("the status is healthy", || broker.run("cluster status").is_success());
}

/// The status and the body of `/health`.
fn health(broker: &Broker) -> (u16, String) {
    Endpoint::of(broker).get("/health")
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
    assert!(since.elapsed() < FAILOVER_LIMIT);
}

/// The broker's threads of this name, as directories within its own in `/proc`.
fn threads_named(broker: &Broker, name: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{}/task", broker.pid())).unwrap().flatten();
    let named = threads
        .filter(|it| fs::read_to_string(it.path().join("comm")).is_ok_and(|it| it.trim() == name));
    named.map(|it| format!("task/{}", it.file_name().display())).collect()
}

/// Whoever opens it to read waits until it is [released](release).
fn make_pipe(path: &Path) {
    nix::unistd::mkfifo(path, nix::sys::stat::Mode::S_IRWXU).unwrap();
}

fn release(pipe: &Path) {
    let _writer = File::options().read(true).write(true).open(pipe).unwrap();
    fs::remove_file(pipe).unwrap();
}

#[track_caller]
fn await_threads_at_pipes(broker: &Broker, name: &str, count: usize) {
    let is_waiting = |thread: &String| {
        let function = fs::read_to_string(format!("/proc/{}/{thread}/wchan", broker.pid()));
        function.is_ok_and(|it| ["wait_for_partner", "fifo_open"].contains(&&*it))
    };
    eventually("they wait to open the pipes", || {
        threads_named(broker, name).into_iter().filter(is_waiting).count() >= count
    });
}
