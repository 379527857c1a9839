//! How real nodes form a cluster, join it, leave it, and are kept out of it.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use nix::sys::signal::Signal;
use ringlog_protocol::messages::describe_quorum::*;

use crate::support::*;

fn quorum(mut client: Connection) -> QuorumPartition {
    let topics = vec![QuorumRequestTopic {
        topic_name: "__cluster_metadata".to_owned(),
        partitions: vec![QuorumRequestPartition { partition_index: 0 }],
    }];
    let (request, mut found) = (DescribeQuorumRequest { topics }, Vec::new());
    eventually("the quorum has a leader", || {
        found = client.ask(&request).topics;
        !found.is_empty()
    });
    only(only(found).partitions)
}

fn ids(replicas: &[QuorumReplica]) -> Vec<i32> {
    replicas.iter().map(|replica| replica.replica_id).collect()
}

/// A node with a controller listener, and that listener's address.
fn controller(id: i32, roles: &str) -> (Broker, SocketAddr) {
    let mut node = Broker::unstarted(&[("node.id", &id.to_string()), ("process.roles", roles)]);
    let [address] = free_addresses(node.address().ip());
    let clients = SocketAddr::new(address.ip(), 0);
    let listeners = match roles {
        "controller" => format!("CONTROLLER://{address}"),
        _ => format!("PLAINTEXT://{clients},CONTROLLER://{address}"),
    };
    node.set("listeners", &listeners);
    node.set("controller.quorum.voters", &format!("{id}@{address}"));
    (node, address)
}

fn broker_of(id: i32, voters: &str) -> Broker {
    Broker::unstarted(&[
        ("node.id", &id.to_string()),
        ("process.roles", "broker"),
        ("controller.quorum.voters", voters),
    ])
}

/// A cluster of one that lets brokers join, and its `controller.quorum.voters`.
fn host(settings: &[(&str, &str)]) -> (Broker, String) {
    let (mut node, address) = controller(1, "broker,controller");
    node.set("controller.accept.brokers", "true");
    settings.iter().for_each(|(name, value)| node.set(name, value));
    node.launch();
    (node, format!("1@{address}"))
}

#[test]
fn every_node_takes_admin_requests_and_shows_their_result_at_once() {
    let mut cluster = Cluster::start();
    cluster.add_broker(4).launch();
    let mut producer_ids = BTreeSet::new();
    for id in 1..=4 {
        let mut client = cluster.connect(id);
        let topic = client.create_topic(&format!("t{id}"), 1, &[]);
        assert!(client.topic_names().contains(&topic.name));
        assert!(producer_ids.insert(client.init_producer().id));
        let found = quorum(client);
        assert_eq!((ids(&found.current_voters), ids(&found.observers)), (VOTERS.to_vec(), vec![4]));
    }
    let other = cluster.connect(1).ask(&DescribeQuorumRequest::default());
    assert_eq!(other.error_code, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    cluster.stop(4);
    cluster.await_brokers(&VOTERS);
}

#[test]
fn a_stopping_controller_sees_its_successor_in_and_returns_knowing_what_it_missed() {
    let mut cluster = Cluster::start();
    let old = cluster.create_topic("old", 1, &[]);
    let leader = quorum(cluster.connect(1)).leader_id;
    let earlier = cluster.node(leader).log().len();
    cluster.stop(leader);
    assert!(cluster.node(leader).log()[earlier..].contains("is the active controller"));

    let mut client = cluster.connect(cluster.live()[0]);
    client.delete_topic(&old);
    client.create_topic("new", 1, &[]);
    cluster.launch(&[leader]);
    assert_eq!(cluster.connect(leader).topic_names(), ["new"]);
    assert!(!cluster.node(leader).data_dir().join("old-0").exists());
}

#[test]
fn a_voter_that_lost_its_disk_is_replaced_and_then_counts_again() {
    let mut cluster = Cluster::start();
    let topic = cluster.create_topic("t", 1, &[]);
    let disk =
        |cluster: &Cluster| quorum(cluster.connect(3)).current_voters[0].replica_directory_id;
    let old_disk = disk(&cluster);
    cluster.kill(1);
    cluster.wipe(1);
    cluster.launch(&[1]);
    assert_ne!(disk(&cluster), old_disk);
    cluster.await_in_sync(&topic);

    cluster.kill(2);
    cluster.await_brokers(&[1, 3]);
    assert_eq!(ids(&quorum(cluster.connect(1)).current_voters), VOTERS);
}

#[test]
fn a_single_node_grows_into_a_cluster_and_cannot_then_run_alone() {
    let mut nodes = VOTERS.map(|id| controller(id, "broker,controller"));
    let voters = VOTERS.map(|id| format!("{id}@{}", nodes[id as usize - 1].1)).join(",");
    let [(first, _), (second, _), (old, old_address)] = &mut nodes;
    old.launch();
    assert!(TcpStream::connect(*old_address).is_err(), "a single node opened its controller port");
    let topic = old.connect().create_topic("t", 1, &[]);
    old.connect().append(&topic, 0, &[Record::of("kept")]);
    old.stop();

    for node in [&mut *first, &mut *second, &mut *old] {
        node.set("controller.quorum.voters", &voters);
    }
    let announced = [first.spawn(), second.spawn()];
    first.await_log(&format!("No answer from 3@{old_address}"));
    old.launch();
    assert!(first.await_listening(&announced[0]) && second.await_listening(&announced[1]));
    assert_eq!(first.connect().topic_names(), ["t"]);
    assert_eq!(old.connect().read_all(&topic, 0).len(), 1);
    assert_eq!(ids(&quorum(second.connect()).current_voters), VOTERS);

    old.stop();
    old.set("controller.quorum.voters", "");
    assert!(old.launch_refused().contains("controllers are the nodes [1, 2, 3]"));
}

#[test]
fn a_node_that_is_only_a_controller_runs_the_cluster_and_holds_nothing() {
    let (mut only_controller, address) = controller(9, "controller");
    let _announced = only_controller.spawn();
    let mut broker = broker_of(1, &format!("9@{address}"));
    broker.launch();
    let mut client = broker.connect();
    let topic = client.create_topic("t", 2, &[]);
    assert_eq!(client.append(&topic, 1, &[Record::of("a")]), 0);
    assert_eq!(only(client.ask(&metadata_request(&["t"])).brokers).node_id, 1);
    assert_eq!(quorum(client).leader_id, 9);
    assert!(!only_controller.data_dir().join("t-0").exists());
    broker.stop();
    only_controller.stop();
}

#[test]
fn a_node_of_another_cluster_is_refused_and_keeps_its_data() {
    let mut cluster = Cluster::start();
    let mut stranger = Broker::with(&[("node.id", "3")]);
    stranger.connect().create_topic("theirs", 1, &[]);
    stranger.stop();

    cluster.stop(3);
    let own_dir = cluster.node(3).data_dir();
    cluster.node(3).set("log.dirs", stranger.data_dir().to_str().unwrap());
    // It is a quorum by itself, so on a slow machine it may serve for a moment before it hears the others.
    let _announced = cluster.node(3).spawn();
    assert_eq!(cluster.node(3).wait().code(), Some(1));
    assert!(cluster.node(3).log().contains("belong to another cluster"));

    cluster.node(3).set("log.dirs", own_dir.to_str().unwrap());
    cluster.launch(&[3]);
    assert_eq!(cluster.connect(3).topic_names(), [""; 0]);
    stranger.launch();
    assert_eq!(stranger.connect().topic_names(), ["theirs"]);
}

#[test]
fn a_second_node_with_the_same_id_is_refused_even_on_a_copy_of_the_disk() {
    let (host, voters) = host(&[]);
    let mut first = broker_of(2, &voters);
    first.launch();
    let (mut empty, mut copy) = (broker_of(2, &voters), broker_of(2, &voters));
    copy_dir(&first.data_dir(), &copy.data_dir());
    std::thread::scope(|scope| {
        for twin in [&mut empty, &mut copy] {
            scope.spawn(|| {
                assert!(twin.launch_refused().contains("already running with node.id=2"))
            });
        }
    });
    let listed = host.connect().ask(&metadata_request(&[])).brokers;
    assert!(listed.iter().any(|broker| broker.port == i32::from(first.address().port())));
}

#[test]
fn a_node_that_finds_no_controller_can_be_stopped_or_gives_up() {
    let (_never_started, address) = controller(1, "controller");
    let mut broker = broker_of(2, &format!("1@{address}"));
    let _announced = broker.spawn();
    eventually("it has started", || broker.data_dir().exists());
    broker.signal(Signal::SIGTERM);
    broker.wait();
    assert!(broker.log().contains("stopped before the node had joined"));

    broker.set("initial.broker.registration.timeout.ms", "200");
    assert!(broker.launch_refused().contains("no active controller admitted this node"));
}

#[test]
fn idle_peers_from_one_address_get_only_a_few_connections_to_the_controller_listener() {
    let (host, voters) = host(&[]);
    let address = voters.split_once('@').unwrap().1;
    eventually("one is refused", || {
        let _silent: Vec<_> = (0..40).map(|_| TcpStream::connect(address).unwrap()).collect();
        let mut last = TcpStream::connect(address).unwrap();
        last.set_read_timeout(Some(TIMEOUT)).unwrap();
        let _ = last.read_to_end(&mut Vec::new());
        host.log().contains("have not said who they are")
    });
    broker_of(2, &voters).launch();
}

#[test]
fn rubbish_on_the_controller_listener_closes_only_its_own_connection() {
    let (host, voters) = host(&[]);
    let address = voters.split_once('@').unwrap().1;
    let framed = |size: u32, body: &[u8]| [b"ringlog\x01", &size.to_be_bytes()[..], body].concat();
    for (bytes, complaint) in [
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "not a Ringlog node"),
        (framed(u32::MAX, b""), "a frame announces"),
        (framed(3, b"abc"), "ends before"),
    ] {
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.write_all(&bytes).unwrap();
        let _ = stream.read_to_end(&mut Vec::new());
        host.await_log(complaint);
    }
    broker_of(2, &voters).launch();
}
