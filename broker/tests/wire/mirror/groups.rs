//! Group offsets follow, within the copy and never over a group's own.

use ringlog_protocol::NodeId;
use ringlog_protocol::messages::consumer_group_heartbeat::*;
use ringlog_protocol::messages::mirror::{GroupOffsets, MirrorOffsetsRequest};

use super::*;

pub(super) fn heartbeat(server: SocketAddr, member_epoch: i32) {
    let request = ConsumerGroupHeartbeatRequest {
        group_id: "g".into(),
        member_id: "member".into(),
        member_epoch,
        rebalance_timeout_ms: 60_000,
        subscribed_topic_names: Some(vec!["orders".into()]),
        topic_partitions: Some(Vec::new()),
        ..Default::default()
    };
    eventually("the member is heard", || {
        connect_to_coordinator(server, "g")
            .is_some_and(|mut it| it.ask(&request).error_code.is_ok())
    });
}

#[test]
fn offsets_of_matching_groups_follow_both_ways_without_leader_epochs() {
    let (source, mut destination) = (start(&[]), start(&[]));
    let (from, to) = (source.address(), destination.address());
    let topic = source.connect().create_topic("orders", 2, &[]);
    source.connect().append(&topic, 1, &numbered(0..10));
    commit(from, "g", &topic, 1, 6);
    commit(from, "g2", &topic, 1, 6);
    Link::add("a", from, to, "--topics orders --groups g --prefix a.");
    await_committed(to, "g", "a.orders", 1, 6);
    let offset = committed(to, "g", "a.orders", 1);
    assert_eq!((offset.committed_leader_epoch, offset.metadata), (-1, Some("at 6".into())));

    destination.crash();
    commit(from, "g", &topic, 1, 2);
    await_committed(to, "g", "a.orders", 1, 2);
    assert_eq!(committed(to, "g2", "a.orders", 1).committed_offset, -1);
}

#[test]
fn an_offset_beyond_the_copy_stops_at_its_end_and_goes_on_with_it() {
    let (source, destination) = (start(&[]), start(&[]));
    let (from, to) = (source.address(), destination.address());
    let mut writer = source.connect();
    let topic = writer.create_topic("orders", 1, &[]);
    writer.append(&topic, 0, &numbered(0..10));
    commit(from, "g", &topic, 0, 500);
    let link = Link::add("a", from, to, "--topics orders --groups g");
    await_committed(to, "g", "orders", 0, 10);

    link.succeed("alter --throttle 1");
    for seed in 0..49 {
        writer.append(&topic, 0, &vec![Record::of(noise(seed, 10_000)); 10]);
    }
    link.status();
    let offset = committed(to, "g", "orders", 0).committed_offset;
    let copy = await_topic(&mut destination.connect(), "orders");
    let (_, copied) = destination.connect().offset_range(&copy, 0);
    assert!(offset <= copied && copied < 500, "the group is at {offset} of {copied}");

    link.succeed("alter --throttle 0");
    await_committed(to, "g", "orders", 0, 500);
}

#[test]
fn offsets_are_taken_only_from_the_node_that_plans() {
    let destination = start(&[]);
    let groups = vec![GroupOffsets { group_id: "g".into(), ..Default::default() }];
    let request = MirrorOffsetsRequest { planner_id: NodeId(2), groups, ..Default::default() };
    assert_eq!(destination.connect().ask(&request).error_codes, [ErrorCode::STALE_BROKER_EPOCH]);
}

#[test]
fn a_group_that_is_active_here_is_left_alone_and_its_own_offsets_never_go_back() {
    let (source, destination) = (start(&[]), start(&[]));
    let (from, to) = (source.address(), destination.address());
    let topic = source.connect().create_topic("orders", 1, &[]);
    source.connect().append(&topic, 0, &numbered(0..10));
    commit(from, "g", &topic, 0, 2);
    let link = Link::add("a", from, to, "--topics orders --groups g|lone");
    await_committed(to, "g", "orders", 0, 2);

    heartbeat(to, 0);
    commit(from, "g", &topic, 0, 4);
    assert!(link.await_problem("group")["detail"].as_str().unwrap().contains("\"g\""));
    assert_eq!(committed(to, "g", "orders", 0).committed_offset, 2);
    heartbeat(to, -1);
    await_committed(to, "g", "orders", 0, 4);

    let copy = await_topic(&mut destination.connect(), "orders");
    commit(to, "g", &copy, 0, 8);
    commit(from, "g", &topic, 0, 5);
    commit(to, "lone", &copy, 0, 1);
    commit(from, "lone", &topic, 0, 9);
    assert!(link.await_problem("group")["detail"].as_str().unwrap().contains("\"lone\""));
    assert_eq!(committed(to, "g", "orders", 0).committed_offset, 8);
}
