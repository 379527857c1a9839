//! How many connections a broker takes, and how fast.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use crate::support::*;

/// The connection, if the broker serves it.
fn served(address: SocketAddr) -> Option<Connection> {
    let mut connection = Connection::open(address).ok()?;
    connection.is_served().then_some(connection)
}

/// Takes all the connection slots, of which there must be `count`.
#[track_caller]
fn fill(address: SocketAddr, count: usize) -> Vec<Connection> {
    let taken: Vec<_> = (0..=count).map_while(|_| served(address)).collect();
    assert_eq!(taken.len(), count);
    taken
}

#[test]
fn an_address_gets_its_own_number_of_connections_and_a_closed_one_frees_its_place() {
    for (overrides, count) in [("10.0.0.7:5", 1), ("10.0.0.7:5, localhost : 3, [::1]:3", 3)] {
        let broker = Broker::with(&[
            ("max.connections.per.ip", "1"),
            ("max.connections.per.ip.overrides", overrides),
        ]);
        fill(broker.address(), count).pop();
        eventually("a place is free", || served(broker.address()).is_some());
        assert!(broker.log().contains("max.connections.per.ip"));
    }
}

#[test]
fn the_listener_between_brokers_is_held_only_to_its_own_limit() {
    let mut broker = Broker::unstarted(&[
        ("listener.security.protocol.map", "PLAINTEXT:PLAINTEXT,BROKERS:PLAINTEXT"),
        ("inter.broker.listener.name", "BROKERS"),
        ("max.connections", "2"),
        ("max.connections.per.ip", "3"),
        ("listener.name.brokers.max.connections", "4"),
    ]);
    let [brokers] = free_addresses(broker.address().ip());
    broker.set("listeners", &format!("BROKERS://{brokers},PLAINTEXT://{}", broker.address()));
    broker.launch();
    let _clients = fill(broker.address(), 2);
    fill(brokers, 4);
}

#[test]
fn connections_beyond_the_creation_rate_wait_their_turn() {
    for shards in ["1", "2"] {
        let broker = Broker::with(&[("max.connection.creation.rate", "20"), ("shards", shards)]);
        let began = Instant::now();
        assert!((0..30).all(|_| served(broker.address()).is_some()));
        assert!(began.elapsed() >= Duration::from_millis(500));
    }
}

#[test]
fn a_lone_shard_accepts_without_a_thread_keeps_the_limits_and_lets_go_of_its_port() {
    let mut broker = Broker::with(&[("shards", "1"), ("max.connections", "2")]);
    let threads = std::fs::read_dir(format!("/proc/{}/task", broker.pid())).unwrap();
    let mut names = threads.flat_map(|it| std::fs::read_to_string(it.unwrap().path().join("comm")));
    assert!(names.all(|name| name.trim() != "acceptor"));
    drop(fill(broker.address(), 2));
    assert!(broker.restart().is_served() && broker.crash().is_served());
}

#[test]
fn limits_that_cannot_be_meant_stop_the_start() {
    for (name, value, cause) in [
        ("max.connections.per.ip", "0", "lets somebody in"),
        ("max.connections.per.ip.overrides", "10.0.0.7=5", "host:count"),
    ] {
        let said = Broker::unstarted(&[(name, value)]).launch_refused();
        assert!(said.contains(cause), "{said}");
    }
}
