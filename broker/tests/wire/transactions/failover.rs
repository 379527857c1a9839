//! Transactions whose coordinator and partitions are on different nodes, some of which die.

use super::*;

/// The node that coordinates `key`, once all that are live name the same one, and it is live.
fn coordinator(cluster: &Cluster, key_type: i8, key: &str) -> i32 {
    wait_for("the nodes agree on a coordinator", || {
        let live = cluster.live();
        let mut named = live.iter().map(|&id| cluster.connect(id).coordinator(key_type, key));
        named.next().filter(|first| live.contains(first) && named.all(|other| other == *first))
    })
}

/// Writes `value` to each partition at its leader, and `offset` for the first at the group's
/// coordinator.
fn fill(cluster: &Cluster, producer: &mut Producer, topic: &Topic, value: &str, offset: i64) {
    let mut home = cluster.connect(coordinator(cluster, TRANSACTION_KEY, &producer.name));
    for partition in 0..3 {
        if producer.kind == Kind::Old {
            assert_eq!(producer.add(&mut home, topic, partition), Ok(()));
        }
        let mut leader = cluster.connect_to_leader(topic, partition);
        producer.produce(&mut leader, (topic, partition), &Record::of(value)).unwrap();
    }
    if producer.kind == Kind::Old {
        assert_eq!(producer.add_offsets(&mut home, "group"), Ok(()));
    }
    let request = producer.offset_request("group", (topic, 0), offset);
    let mut group = cluster.connect(coordinator(cluster, GROUP_KEY, "group"));
    assert_eq!(group.commit_in_transaction(producer.version(3, 6), &request), Ok(()));
}

fn assert_outcome(cluster: &Cluster, topic: &Topic, expected: &[&str], offset: i64) {
    for partition in 0..3 {
        let mut leader = cluster.connect_to_leader(topic, partition);
        assert_eq!(values(&leader.read_committed(topic, partition)), expected);
    }
    let mut group = cluster.connect(coordinator(cluster, GROUP_KEY, "group"));
    assert_eq!(group.group_offset("group", (topic, 0), true), Ok(offset));
}

fn survives_the_death_of_its_coordinator(kind: Kind) {
    let mut cluster =
        Cluster::with(&[SMALL, &[("auto.leader.rebalance.enable", "false")]].concat());
    let topic = cluster.create_topic("spread", 3, &[]);
    cluster.await_in_sync(&topic);
    let home = |cluster: &Cluster| coordinator(cluster, TRANSACTION_KEY, "payer");
    let first = home(&cluster);
    let mut producer = Producer::start(&mut cluster.connect(first), "payer", kind);
    let elsewhere = cluster.connect(first % 3 + 1).ask(&producer.end_request(true));
    assert_eq!(elsewhere.error_code, ErrorCode::NOT_COORDINATOR);
    fill(&cluster, &mut producer, &topic, "aborted", 1);
    assert_eq!(producer.end(&mut cluster.connect(first), false), Ok(()));

    // The coordinator dies with a transaction open, which its successor commits.
    fill(&cluster, &mut producer, &topic, "open", 2);
    cluster.kill(first);
    let second = home(&cluster);
    producer.finish(&mut cluster.connect(second), true);
    assert_outcome(&cluster, &topic, &["open"], 2);

    // It dies just after it has decided, and the client repeats its request to the next.
    cluster.launch(&[first]);
    cluster.await_in_sync(&topic);
    for name in ["__transaction_state", "__consumer_offsets"] {
        let found = only(cluster.connect(second).ask(&metadata_request(&[name])).topics);
        cluster.await_in_sync(&Topic { name: name.into(), id: found.topic_id });
    }
    fill(&cluster, &mut producer, &topic, "decided", 3);
    assert_eq!(producer.clone().end(&mut cluster.connect(second), true), Ok(()));
    cluster.kill(second);
    producer.finish(&mut cluster.connect(home(&cluster)), true);
    assert_outcome(&cluster, &topic, &["open", "decided"], 3);
}

#[test]
fn an_old_clients_transaction_survives_the_death_of_its_coordinator() {
    survives_the_death_of_its_coordinator(Kind::Old);
}

#[test]
fn a_new_clients_transaction_survives_the_death_of_its_coordinator() {
    survives_the_death_of_its_coordinator(Kind::New);
}
