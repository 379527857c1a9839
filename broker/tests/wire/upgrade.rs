//! The data directories that the first release wrote. `tests/data/README.md` says what is in them.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use ringlog_protocol::messages::{
    describe_transactions::*, end_txn::*, list_groups::*, metadata::*,
};
use serde_json::{Value, json};

use crate::support::*;
use crate::transactions::values;

const FOR_EVER: &str = "2147483647";

/// The data grows older with every run, and nothing in it may expire for that.
const SETTINGS: &[(&str, &str)] = &[
    ("offsets.retention.minutes", FOR_EVER),
    ("transaction.abort.timed.out.transaction.cleanup.interval.ms", FOR_EVER),
    ("group.consumer.session.timeout.ms", "600000"),
    ("group.consumer.max.session.timeout.ms", "600000"),
    AUTHORIZER,
    ("super.users", "User:ANONYMOUS;User:mirror"),
    ("sasl.enabled.mechanisms", "SCRAM-SHA-256,SCRAM-SHA-512"),
    ("controller.listener.names", "CONTROLLER"),
    (
        "listener.security.protocol.map",
        "PLAINTEXT:PLAINTEXT,LOGIN:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
    ),
    ("inter.broker.listener.name", "PLAINTEXT"),
];

#[derive(Clone, Copy)]
struct Listeners {
    open: SocketAddr,
    login: SocketAddr,
    controller: SocketAddr,
}

/// Gives `broker` the stored directory of this name.
fn restore(broker: &mut Broker, name: &str) -> Listeners {
    let archive = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/format-2.tar.gz");
    fs::create_dir(broker.data_dir()).unwrap();
    let mut tar = Command::new("tar");
    tar.args(["--strip-components=1", "--no-same-owner", "--warning=no-timestamp", "-xzf"]);
    tar.arg(archive).arg("-C").arg(broker.data_dir()).arg(name).run().exits(0);

    let [open, login, controller] = free_addresses(broker.address().ip());
    let listeners = format!("PLAINTEXT://{open},LOGIN://{login},CONTROLLER://{controller}");
    broker.set("listeners", &listeners);
    Listeners { open, login, controller }
}

#[track_caller]
fn shown(server: SocketAddr, line: &str) -> Value {
    let output = ringlog_at(server, &format!("{line} --json")).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// These fields of each object in `list`.
fn columns(list: &Value, fields: &[&str]) -> Value {
    let row = |object: &Value| Value::from_iter(fields.iter().map(|&field| object[field].clone()));
    list.as_array().unwrap().iter().map(row).collect()
}

fn connect_to(server: SocketAddr, node_id: i32) -> Option<Connection> {
    let brokers = Connection::open(server).unwrap().ask(&metadata_request(&[])).brokers;
    let broker = brokers.into_iter().find(|broker| broker.node_id == node_id)?;
    Connection::open(format!("{}:{}", broker.host, broker.port).parse().unwrap()).ok()
}

/// The leader of the topic's first partition, once all replicas are in sync and the first of them leads.
#[track_caller]
fn leader(server: SocketAddr, name: &str) -> (Connection, Topic) {
    wait_for(&format!("{name} is served"), || {
        let listed = only(Connection::open(server).unwrap().ask(&metadata_request(&[name])).topics);
        let topic = Topic { name: name.into(), id: listed.topic_id };
        let is_settled = |it: &MetadataResponsePartition| {
            it.leader_id == it.replica_nodes[0] && it.isr_nodes.len() == it.replica_nodes.len()
        };
        listed.partitions.iter().all(is_settled).then_some(())?;
        let mut leader = connect_to(server, listed.partitions[0].leader_id)?;
        leader.list_offset(7, &topic, 0, -1).error_code.is_ok().then_some((leader, topic))
    })
}

fn check_topics(server: SocketAddr, replicas: i32) {
    let topics =
        [("accounts", 1), ("all.clicks", 1), ("events", 3), ("orders", 1), ("payments", 1)];
    assert_eq!(
        columns(&shown(server, "topic list"), &["name", "partitions", "replication_factor"]),
        Value::from_iter(topics.map(|(name, partitions)| json!([name, partitions, replicas])))
    );

    let (mut client, events) = leader(server, "events");
    let described = &shown(server, "topic describe events")[0];
    assert_eq!(described["settings"]["max.message.bytes"]["value"], "500000");
    let ranges = columns(&described["partitions"], &["start_offset", "end_offset"]);
    assert_eq!(ranges, json!([[1, 6], [0, 1], [0, 0]]));
    let records = client.read_all(&events, 0);
    let codecs = ["none", "gzip", "snappy", "lz4", "zstd"];
    assert_eq!(values(&records), codecs.map(|codec| codec.repeat(40)));
    assert_eq!(records[4].headers, [(b"codec".to_vec(), Some(b"zstd".to_vec()))]);
    assert_eq!(client.offset_at(&events, 0, records[3].timestamp), 4);
    assert_eq!(client.append(&events, 0, &numbered(6..7)), 6);

    let (mut client, accounts) = leader(server, "accounts");
    let text = |bytes: Option<Vec<u8>>| bytes.map(|bytes| String::from_utf8(bytes).unwrap());
    let row = |record: Record| json!([record.offset, text(record.key), text(record.value)]);
    assert_eq!(
        Value::from_iter(client.read_all(&accounts, 0).into_iter().map(row)),
        json!([[2, "cy", "1"], [3, "ada", "2"], [4, "bob", null], [5, "di", "1"]])
    );
    assert_eq!(client.append(&accounts, 0, &[Record::keyed("ed", "1")]), 6);

    let mut node = connect_to(server, 1).unwrap();
    assert_eq!(node.setting(BROKER_RESOURCE, "1", "log.segment.bytes"), "50000000");
}

fn check_groups(server: SocketAddr, node_ids: &[i32]) {
    let groups = shown(server, "group describe");
    assert_eq!(
        columns(&groups, &["name", "state"]),
        json!([
            ["audit", "Empty"],
            ["billing", "Stable"],
            ["fraud", "Stable"],
            ["shipping", "Empty"]
        ])
    );
    let offsets = [0, 1, 2, 3].map(|index| &groups[index]["partitions"][0]["offset"]);
    assert_eq!(offsets, [3, 2, 5, 1]);
    for (index, client_id) in [(1, "billing-1"), (2, "fraud-1")] {
        let members = columns(&groups[index]["members"], &["client_id", "assignment"]);
        assert_eq!(members, json!([[client_id, {"events": [0, 1, 2]}]]));
    }
    eventually("each group has its protocol", || {
        let list = |&id| connect_to(server, id).unwrap().ask(&ListGroupsRequest::default()).groups;
        let listed = node_ids.iter().flat_map(list);
        let kinds: BTreeSet<_> =
            listed.map(|it| format!("{} {}", it.group_id, it.group_type)).collect();
        let kinds: BTreeSet<_> = kinds.iter().map(|kind| kind.to_lowercase()).collect();
        kinds.contains("billing classic") && kinds.contains("fraud consumer")
    });
}

/// Commits the open transaction, as its producer would.
fn check_transactions(server: SocketAddr) {
    let (mut client, payments) = leader(server, "payments");
    let all: Vec<_> = client.read_all(&payments, 0).into_iter().step_by(2).collect();
    assert_eq!(values(&all), ["paid", "void", "settled", "pending"]);
    assert_eq!(values(&client.read_committed(&payments, 0)), ["paid", "settled"]);

    let describe = DescribeTransactionsRequest { transactional_ids: vec!["teller".into()] };
    eventually("the open transaction is committed", || {
        let node_id = client.coordinator(TRANSACTION_KEY, "teller");
        let Some(mut coordinator) = connect_to(server, node_id) else { return false };
        let open = only(coordinator.ask(&describe).transaction_states);
        let end = EndTxnRequest {
            transactional_id: open.transactional_id,
            producer_id: open.producer_id,
            producer_epoch: open.producer_epoch,
            committed: true,
        };
        // A clock that is behind the data's makes this connection seem old, and then it has to ask twice.
        open.error_code.is_ok() && (0..2).any(|_| coordinator.call(3, &end).error_code.is_ok())
    });
    eventually("its record and its offset count", || {
        values(&client.read_committed(&payments, 0)) == ["paid", "settled", "pending"]
            && shown(server, "group describe audit")[0]["partitions"][0]["offset"] == 4
    });
}

fn check_security(Listeners { open, login, .. }: Listeners) {
    let fields = ["principal", "name", "pattern_type", "permission", "operation", "host"];
    let acls = json!([
        ["User:alice", "ev", "Prefixed", "Allow", "Read", "*"],
        ["User:alice", "ev", "Prefixed", "Allow", "Describe", "*"],
        ["User:alice", "payments", "Literal", "Deny", "All", "10.1.2.3"],
    ]);
    assert_eq!(columns(&shown(open, "acl list"), &fields), acls);
    let quotas = json!([
        [{"user": null, "client-id": "batch"}, {"producer_byte_rate": 3e6}],
        [{"user": "alice"}, {"producer_byte_rate": 1e6, "consumer_byte_rate": 2e6}],
    ]);
    assert_eq!(columns(&shown(open, "user quota list"), &["entity", "limits"]), quotas);

    for mechanism in ["SCRAM-SHA-256", "SCRAM-SHA-512"] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let settings = format!(
            "security.protocol=SASL_PLAINTEXT\nsasl.mechanism={mechanism}\n\
             sasl.username=alice\nsasl.password=alice-secret\n"
        );
        fs::write(&file, settings).unwrap();
        let line = format!("topic list --command-config={}", file.path().display());
        assert_eq!(columns(&shown(login, &line), &["name"]), json!([["events"]]));
    }
}

/// Only the source's address is changed, so `exact` logs in with the password that it has stored.
fn check_links(server: SocketAddr) {
    let mut source = Broker::unstarted(SETTINGS);
    let at = restore(&mut source, "source");
    source.launch();
    let fields = ["name", "mode", "state", "topics", "groups", "prefix"];
    let links = json!([
        ["exact", "exact", "running", "orders", "shipping", ""],
        ["merged", "merge", "running", "clicks", null, "all."],
    ]);
    for (link, from) in [("exact", at.login), ("merged", at.open)] {
        shown(server, &format!("mirror alter {link} --from {from}"));
    }
    assert_eq!(columns(&shown(server, "mirror status"), &fields), links);

    for (name, copy) in [("orders", "orders"), ("clicks", "all.clicks")] {
        let (mut writer, topic) = leader(source.address(), name);
        writer.append(&topic, 0, &[Record::of(format!("{name} 2"))]);
        let (mut reader, copy) = leader(server, copy);
        eventually("the link goes on", || reader.offset_range(&copy, 0).1 >= 3);
        assert_eq!(values(&reader.read_all(&copy, 0)), [0, 1, 2].map(|n| format!("{name} {n}")));
        assert_eq!(
            reader.produce(&copy, 0, batch(&numbered(3..4))),
            Err(ErrorCode::POLICY_VIOLATION)
        );
    }
}

fn check_contents(listeners: Listeners, node_ids: &[i32]) {
    check_topics(listeners.open, node_ids.len() as i32);
    check_groups(listeners.open, node_ids);
    check_transactions(listeners.open);
    check_security(listeners);
    check_links(listeners.open);
    eventually("the cluster is healthy, and has agreed on the journal", || {
        let status = ringlog_at(listeners.open, "cluster status").output().unwrap();
        status.status.success()
            && String::from_utf8_lossy(&status.stdout).contains("feature level 1")
    });
}

fn check_node(broker: &Broker) {
    assert!(!broker.log().contains("ERROR"), "{}", broker.log());
    assert!(!any_file_contains(&broker.data_dir(), "mirror-secret"));
    let stamp = fs::read_to_string(broker.data_dir().join("ringlog.properties")).unwrap();
    assert!(stamp.contains("format.version=4\n"), "{stamp}");
}

#[test]
fn a_single_node_of_format_2_opens_whole() {
    let mut broker = Broker::unstarted(SETTINGS);
    let listeners = restore(&mut broker, "node");
    assert!(
        any_file_contains(&broker.data_dir(), "mirror-secret"),
        "the release stored it in clear"
    );
    broker.launch();
    let caching = "topic create cached --config write.caching=true";
    ringlog_at(listeners.open, caching).run().exits(0);
    ringlog_at(listeners.open, "topic delete cached --yes").run().exits(0);
    // What the first start has converted must open too.
    broker.restart();
    check_contents(listeners, &[1]);
    check_node(&broker);
}

#[test]
fn a_backup_of_format_2_wins_over_what_an_upgrade_has_left_beside_it() {
    let [mut upgraded, mut broker] = [(); 2].map(|()| Broker::unstarted(SETTINGS));
    restore(&mut upgraded, "node");
    upgraded.launch();
    upgraded.connect().create_topic("tried", 1, &[]);
    upgraded.stop();
    let listeners = restore(&mut broker, "node");
    let [left, twin] = [&upgraded, &broker].map(|it| it.data_dir().join("metadata.twin"));
    fs::copy(left, twin).unwrap();
    broker.launch();
    assert!(!ringlog_at(listeners.open, "topic describe tried").run().is_success());
    check_contents(listeners, &[1]);
}

#[test]
fn a_cluster_of_format_2_opens_whole() {
    let mut cluster = Cluster::unstarted(SETTINGS);
    let listeners = VOTERS.map(|id| restore(cluster.node(id), &format!("node-{id}")));
    let voters = VOTERS.map(|id| format!("{id}@{}", listeners[id as usize - 1].controller));
    for id in VOTERS {
        cluster.node(id).set("controller.quorum.voters", &voters.join(","));
        cluster.node(id).set("leader.imbalance.check.interval.seconds", "1");
    }
    cluster.launch(&VOTERS);
    cluster.await_brokers(&VOTERS);
    check_contents(listeners[0], &VOTERS);
    VOTERS.into_iter().for_each(|id| check_node(cluster.node(id)));
}
