//! Planned changes of leader and of replicas lose nothing.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, io, thread};

use ringlog_protocol::messages::produce::ProduceRequest;

use crate::support::*;

/// Writes flat out with `acks=1` at whichever node takes it. Returns each value that was acknowledged, with its offset.
fn write(addresses: &[SocketAddr], topic: &Topic, is_finishing: &AtomicBool) -> Vec<(i64, String)> {
    let (mut acknowledged, mut sent) = (Vec::new(), 0);
    let mut visit = |address| -> io::Result<()> {
        let mut client = Connection::open(address)?;
        while !is_finishing.load(Relaxed) {
            sent += 1;
            let request = topic.produce_request([(0, batch(&[Record::of(sent.to_string())]))]);
            let pending = client.try_send(9, &ProduceRequest { acks: 1, ..request })?;
            let answer = only(produced(client.try_receive(pending)?));
            if answer.error_code.is_error() {
                break;
            }
            acknowledged.push((answer.base_offset, sent.to_string()));
        }
        Ok(())
    };
    for &address in addresses.iter().cycle().take_while(|_| !is_finishing.load(Relaxed)) {
        let _node_is_down = visit(address);
        thread::sleep(Duration::from_millis(5));
    }
    acknowledged
}

#[test]
fn a_rolling_restart_loses_no_write_that_only_the_leader_had() {
    let mut cluster = Cluster::with(&[("leader.imbalance.check.interval.seconds", "1")]);
    let topic = cluster.create_topic_on("t", &VOTERS, &[]);
    let (addresses, is_finishing) =
        (VOTERS.map(|id| cluster.node(id).address()), AtomicBool::new(false));
    let acknowledged = thread::scope(|scope| {
        let writer = scope.spawn(|| write(&addresses, &topic, &is_finishing));
        let finish = SetOnDrop(&is_finishing);
        for id in [1, 2, 3, 1, 1] {
            thread::sleep(Duration::from_millis(200));
            cluster.stop(id);
            cluster.launch(&[id]);
            cluster.await_placements(&topic, "node 1 leads again", |it| {
                it[0].leader == 1 && it[0].isr == VOTERS
            });
        }
        drop(finish);
        writer.join().unwrap()
    });
    let mut leader = cluster.connect_to_leader(&topic, 0);
    leader.append(&topic, 0, &numbered(0..1));
    let records = leader.read_all(&topic, 0);
    let is_kept = |(offset, value): &&(i64, String)| {
        records
            .get(*offset as usize)
            .is_some_and(|it| it.value.as_deref() == Some(value.as_bytes()))
    };
    assert!(acknowledged.len() > 100);
    assert_eq!(acknowledged.iter().filter(is_kept).count(), acknowledged.len());
}

#[test]
fn a_drained_replica_goes_only_once_its_successor_has_synced() {
    let mut cluster = Cluster::with(&[
        ("log.flush.background.interval.ms", "-1"),
        ("log.scrubber.io.max.bytes.per.second", "-1"),
    ]);
    let topic = cluster.create_topic_on("t", &[1], &[]);
    (0..60).for_each(|at| {
        _ = cluster.connect(1).append(&topic, 0, &numbered(at * 100..at * 100 + 100))
    });
    cluster.node(2).run("cluster drain 1").exits(0);
    let heir = cluster.await_leader(&topic, 0).leader;
    let mark =
        fs::read(only(cluster.node(heir).partition_files("t", 0, "ringlog.synced"))).unwrap();
    assert_eq!(mark[..8], 6000_i64.to_le_bytes());
}
