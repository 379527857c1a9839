//! Nodes whose disks hang or fill, whose own files are damaged, or that are restored from a copy.

mod full;
mod hung;
mod journal;
mod one_of_two;
mod pinned;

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
