//! Coordinators on three nodes, which follow the leadership of their partitions.

use super::*;

/// Waits until a live node coordinates the group, and has loaded it.
fn coordinator(cluster: &Cluster, topic: &Topic) -> (i32, Connection) {
    let find = find_coordinator(GROUP_KEY, "group");
    let (live, mut node_id) = (cluster.live(), -1);
    eventually("a coordinator serves", || {
        node_id = only(cluster.connect(live[0]).ask(&find).coordinators).node_id;
        let fetch = fetch_request("group", topic, 0);
        live.contains(&node_id)
            && only(cluster.connect(node_id).ask(&fetch).groups).error_code.is_ok()
    });
    (node_id, cluster.connect(node_id))
}

#[test]
fn members_and_offsets_outlive_their_coordinator() {
    let mut cluster = Cluster::with(&[("group.initial.rebalance.delay.ms", "0")]);
    let topic = cluster.create_topic("events", 1, &[]);
    let (first, mut connection) = coordinator(&cluster, &topic);
    let member = connection.join_alone(&non_member("group"), &["events"]);
    assert_eq!(connection.commit(&member, &topic, 0, 7), ErrorCode::NONE);
    assert_eq!(cluster.connect(first % 3 + 1).heartbeat(&member), ErrorCode::NOT_COORDINATOR);

    cluster.kill(first);
    let (_, mut connection) = coordinator(&cluster, &topic);
    assert_eq!(connection.committed("group", &topic, 0), 7);
    assert_eq!(connection.heartbeat(&member), ErrorCode::NONE);
}

#[test]
fn a_commit_that_no_follower_has_is_never_acknowledged() {
    let mut cluster = Cluster::start();
    let topic = cluster.create_topic("events", 1, &[]);
    let (first, mut connection) = coordinator(&cluster, &topic);
    assert_eq!(connection.commit(&non_member("group"), &topic, 0, 1), ErrorCode::NONE);
    VOTERS.into_iter().filter(|&id| id != first).for_each(|id| cluster.kill(id));
    let code = connection.commit(&non_member("group"), &topic, 0, 2);
    let retriable = [ErrorCode::NOT_COORDINATOR, ErrorCode::COORDINATOR_NOT_AVAILABLE];
    assert!(retriable.contains(&code), "the commit gave {code}");
    assert!(!only(connection.ask(&fetch_request("group", &topic, 0)).groups).error_code.is_ok());
}
