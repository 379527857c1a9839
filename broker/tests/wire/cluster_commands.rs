//! `ringlog cluster`, against real nodes.

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use ringlog_protocol::messages::create_topics::CreateTopicsRequest;
use ringlog_protocol::messages::describe_configs::{
    DescribeConfigsRequest, DescribeConfigsResource,
};

use crate::support::*;

#[track_caller]
fn expect(server: SocketAddr, arguments: &str, code: i32, phrase: &str) {
    ringlog_at(server, &format!("cluster {arguments}")).run().exits(code).says(phrase);
}

#[test]
fn a_new_cluster_has_the_latest_feature_level_at_once() {
    let mut cluster = Cluster::start();
    for id in VOTERS {
        cluster.node(id).run("cluster status").says("at feature level 1");
    }
}

#[test]
fn rebalance_fills_a_new_node_and_drain_empties_it_again() {
    let mut cluster = Cluster::start();
    let server = cluster.node(1).address();
    let topic = cluster.create_topic("t", 4, &[]);
    for index in 0..4 {
        cluster.connect_to_leader(&topic, index).append(&topic, index, &numbered(0..10));
    }
    expect(server, "drain 3", 1, "needs 3 nodes");
    cluster.add_broker(4);
    cluster.launch(&[4]);
    cluster.await_brokers(&[1, 2, 3, 4]);

    let before = cluster.await_in_sync(&topic);
    expect(server, "rebalance --dry-run", 0, " -> ");
    assert_eq!(cluster.await_in_sync(&topic), before);
    expect(server, "rebalance --throttle 10M", 0, "Balanced.");
    let after = cluster.await_in_sync(&topic);
    for id in 1..=4 {
        assert_eq!(after.iter().filter(|it| it.replicas.contains(&id)).count(), 3, "{after:?}");
    }
    assert!(after.iter().all(|it| it.leader == it.replicas[0]), "{after:?}");
    expect(server, "rebalance", 0, "Partitions to change: 0.");
    let resources = [(2, "t"), (4, "1")].map(|(resource_type, name)| DescribeConfigsResource {
        resource_type,
        resource_name: name.to_owned(),
        ..Default::default()
    });
    let described = cluster
        .connect(1)
        .ask(&DescribeConfigsRequest { resources: resources.into(), ..Default::default() });
    let mut settings = described.results.iter().flat_map(|result| &result.configs);
    assert!(
        settings.all(|it| !it.name.contains("throttled") || it.config_source == 5),
        "{described:?}"
    );

    expect(server, "drain 4", 0, "stop it and run this again");
    cluster.stop(4);
    cluster.await_brokers(&VOTERS);
    expect(server, "status", 2, "down");
    expect(server, "drain 4", 0, "no longer");
    expect(
        server,
        "status",
        0,
        "Partitions: 4, of which 0 offline, 0 under-replicated and 0 moving",
    );
    for index in 0..4 {
        assert_eq!(cluster.connect_to_leader(&topic, index).read_all(&topic, index).len(), 10);
    }
}

#[test]
fn the_replication_factor_is_lowered_only_with_consent() {
    let mut cluster = Cluster::start();
    let server = cluster.node(1).address();
    let topic = cluster.create_topic_on("shrunk", &[1, 2, 3], &[]);
    let command = "rebalance --topic shrunk --replication-factor 1";
    expect(server, command, 1, "shrunk: 1 partition, from 3 replicas to 1");
    assert_eq!(cluster.await_in_sync(&topic)[0].isr, VOTERS);
    expect(server, &format!("{command} --yes"), 0, "Balanced.");
    assert_eq!(cluster.await_in_sync(&topic)[0].isr.len(), 1);
}

#[test]
fn the_replication_factor_can_be_raised_and_status_tells_what_a_partition_waits_for() {
    let mut cluster = Cluster::start();
    let server = cluster.node(1).address();
    let (grown, _) =
        (cluster.create_topic_on("grown", &[3], &[]), cluster.create_topic_on("lone", &[3], &[]));
    expect(server, "rebalance --topic missing", 1, "does not exist");
    expect(server, "rebalance --throttle fast", 2, "such as 500K");
    expect(server, "rebalance --topic grown --replication-factor 3", 0, "Balanced.");
    assert_eq!(cluster.await_in_sync(&grown)[0].isr, VOTERS);

    cluster.stop(3);
    cluster.await_brokers(&[1, 2]);
    expect(server, "status", 2, "lone-0 is offline until one of these nodes is back: 3");
    expect(server, "status", 2, "but not on 3");
    expect(server, "rebalance", 1, "node 3 is down");
    expect(cluster.node(3).address(), "status", 1, "refused");
    cluster.kill(2);
    let said = wait_for("it says so", || {
        let said = ringlog_at(server, "cluster status").run().text;
        said.contains("No active controller").then_some(said)
    });
    assert!(said.lines().any(|row| row.starts_with("2     silent")), "{said}");
}

#[test]
fn the_only_node_cannot_be_drained() {
    let broker = Broker::start();
    broker.connect().create_topic("t", 1, &[]);
    expect(broker.address(), "drain 1", 1, "no other node can take the topic \"t\"");
}

/// Asks the command to stop, and with it its nodes, also if the test fails.
struct Local(Child);

impl Drop for Local {
    fn drop(&mut self) {
        kill(Pid::from_raw(self.0.id().cast_signed()), Signal::SIGINT).unwrap();
        let status = self.0.wait().unwrap();
        assert!(status.success() || std::thread::panicking(), "{status}");
    }
}

#[test]
fn one_command_runs_three_nodes_until_it_is_interrupted() {
    let reserved = Broker::unstarted(&[]);
    let (host, ports) = (reserved.address().ip(), 19_092..19_095);
    let mut command = ringlog(&format!("cluster local --port=19092 --host={host} --dir"));
    let mut local = Local(command.arg(reserved.data_dir()).stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(local.0.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().starts_with("Ready")));

    let server = SocketAddr::new(host, ports.start);
    let mut topics = vec![creatable("t", 1, &[])];
    topics[0].replication_factor = -1;
    let created = Connection::open(server)
        .unwrap()
        .ask(&CreateTopicsRequest { topics, ..Default::default() });
    assert_eq!(only(created.topics).replication_factor, 3);
    eventually("all is well", || ringlog_at(server, "cluster status").run().is_success());
    let second = command.output().unwrap();
    assert!(String::from_utf8_lossy(&second.stderr).contains("with --port"), "{second:?}");

    drop(local);
    assert!(ports.into_iter().all(|port| TcpStream::connect((host, port)).is_err()));
}
