//! Scripted runs, for behaviour that takes too long or is too large to wait for over a socket.

use ringlog_coordinator::{Moment, RequestToken, StateMachine};
use ringlog_protocol::messages::consumer_group_heartbeat::*;
use ringlog_protocol::messages::consumer_protocol::ConsumerProtocolSubscription;
use ringlog_protocol::messages::heartbeat::HeartbeatRequest;
use ringlog_protocol::messages::join_group::*;
use ringlog_protocol::messages::leave_group::MemberIdentity;
use ringlog_protocol::messages::offset_commit::OffsetCommitRequest;
use ringlog_protocol::messages::sync_group::SyncGroupRequest;
use ringlog_protocol::{ErrorCode, Message};

use super::host::{Host, commit_request};
use crate::context::{Caller, Reply};
use crate::limits::MAX_GROUPS;

const CALLER: Caller =
    Caller { client_id: "client", client_host: "/127.0.0.1", version: 1, requester: None };

/// Offsets are kept for a minute. There are two topics, `read` and `unread`.
fn host() -> Host {
    let mut host = Host::new(
        0,
        &[("offsets.retention.minutes", "1"), ("offsets.retention.check.interval.ms", "500")],
    );
    host.set_topic("read", 1);
    host.set_topic("unread", 1);
    host
}

/// A new member asks to join a classic group, with a session of half an hour.
fn apply(host: &mut Host, group_id: &str, rebalance_timeout_ms: i32) {
    let subscription =
        ConsumerProtocolSubscription { topics: vec!["read".into()], ..Default::default() };
    let request = JoinGroupRequest {
        group_id: group_id.into(),
        session_timeout_ms: 1_800_000,
        rebalance_timeout_ms,
        protocol_type: "consumer".into(),
        protocols: vec![JoinGroupRequestProtocol {
            name: "range".into(),
            metadata: subscription.to_versioned_bytes(0),
        }],
        ..Default::default()
    };
    host.coordinator.join(host.now, CALLER, RequestToken(0), request);
}

fn joined(host: &mut Host) -> Vec<JoinGroupResponse> {
    let joined = host.flush().into_iter().filter_map(|(_, reply)| match reply {
        Reply::Join(response) => Some(response),
        Reply::Sync(_) => None,
    });
    joined.collect()
}

/// Makes a stable classic group of one member, and returns the member's id.
fn classic_member(host: &mut Host, group_id: &str) -> String {
    apply(host, group_id, 10_000);
    host.pass(3000);
    let member_id = joined(host).remove(0).member_id;
    let sync = SyncGroupRequest {
        group_id: group_id.into(),
        generation_id: 1,
        member_id: member_id.clone(),
        ..Default::default()
    };
    host.coordinator.sync(host.now, RequestToken(1), sync);
    member_id
}

fn commit_as(host: &mut Host, member_id: &str, epoch: i32, request: OffsetCommitRequest) {
    let request = OffsetCommitRequest {
        member_id: member_id.into(),
        generation_id_or_member_epoch: epoch,
        ..request
    };
    assert_eq!(host.commit(request), ErrorCode::NONE);
}

fn topics_with_offsets(host: &Host, group_id: &str) -> Vec<String> {
    host.offsets(group_id).into_keys().map(|(topic, _)| topic).collect()
}

fn consumer_join(member_id: &str, topics: Vec<String>) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest {
        group_id: "group".into(),
        member_id: member_id.into(),
        rebalance_timeout_ms: 10_000,
        subscribed_topic_names: Some(topics),
        topic_partitions: Some(Vec::new()),
        ..Default::default()
    }
}

#[test]
fn offsets_expire_after_a_standalone_commit_or_after_the_last_member_has_left() {
    for restarts in [false, true] {
        let mut host = host();
        let pass = |host: &mut Host, duration_ms| {
            if restarts {
                host.flush();
                host.restart();
            }
            host.pass(duration_ms);
        };
        let member_id = classic_member(&mut host, "live");
        commit_as(&mut host, &member_id, 1, commit_request("live", "read", 0, 3));
        commit_as(&mut host, &member_id, 1, commit_request("live", "unread", 0, 3));
        commit_as(&mut host, "", -1, commit_request("standalone", "read", 0, 3));

        pass(&mut host, 59_900);
        assert_eq!(topics_with_offsets(&host, "standalone"), ["read"]);
        assert_eq!(topics_with_offsets(&host, "live"), ["read", "unread"]);
        pass(&mut host, 600);
        assert!(host.offsets("standalone").is_empty());
        assert_eq!(topics_with_offsets(&host, "live"), ["read"]);

        let member = MemberIdentity { member_id, ..Default::default() };
        host.coordinator.leave(host.now, "live", vec![member]).unwrap();
        pass(&mut host, 59_900);
        assert_eq!(topics_with_offsets(&host, "live"), ["read"]);
        pass(&mut host, 600);
        assert!(host.offsets("live").is_empty());

        assert_eq!(host.coordinator.list().count(), 0);
        assert_eq!(host.coordinator.next_alarm(), Moment::NEVER);
        host.flush();
        host.compact(host.log.len(), false);
        assert_eq!(host.log, [], "every key has been deleted");
    }
}

#[test]
fn a_new_commit_puts_off_the_expiry_of_its_own_offset_only() {
    let mut host = host();
    commit_as(&mut host, "", -1, commit_request("group", "read", 0, 1));
    commit_as(&mut host, "", -1, commit_request("group", "unread", 0, 1));
    host.pass(30_000);
    commit_as(&mut host, "", -1, commit_request("group", "read", 0, 2));
    host.pass(59_000);
    assert_eq!(topics_with_offsets(&host, "group"), ["read"]);
    host.pass(1500);
    assert!(host.offsets("group").is_empty());
}

#[test]
fn a_group_on_the_consumer_protocol_keeps_subscribed_offsets_and_then_leaves_no_trace() {
    let mut host = host();
    let join = ConsumerGroupHeartbeatRequest {
        subscribed_topic_regex: Some("re.*".into()),
        ..consumer_join("member", Vec::new())
    };
    let epoch = host.coordinator.consumer_heartbeat(host.now, CALLER, join.clone()).member_epoch;
    commit_as(&mut host, "member", epoch, commit_request("group", "read", 0, 3));
    commit_as(&mut host, "member", epoch, commit_request("group", "unread", 0, 3));
    for _ in 0..10 {
        host.pass(30_000);
        let stay = ConsumerGroupHeartbeatRequest { member_epoch: epoch, ..join.clone() };
        assert_eq!(
            host.coordinator.consumer_heartbeat(host.now, CALLER, stay).error_code,
            ErrorCode::NONE
        );
    }
    assert_eq!(topics_with_offsets(&host, "group"), ["read"]);

    host.pass(46_000);
    assert_eq!(host.coordinator.list().count(), 0);
    host.flush();
    host.compact(host.log.len(), false);
    assert_eq!(host.log, []);
}

#[test]
fn setting_the_wall_clock_evicts_nobody() {
    let mut host = host();
    let member_id = classic_member(&mut host, "group");
    host.now.wall_ms += 86_400_000;
    host.pass(20_000);
    let beat = HeartbeatRequest {
        group_id: "group".into(),
        generation_id: 1,
        member_id,
        ..Default::default()
    };
    assert_eq!(host.coordinator.heartbeat(host.now, &beat), Ok(()));
}

#[test]
fn the_first_rebalance_waits_for_more_members_but_no_longer_than_the_rebalance_timeout() {
    let mut host = host();
    for _ in 0..4 {
        apply(&mut host, "group", 10_000);
        host.pass(2400);
        assert_eq!(joined(&mut host), []);
    }
    host.pass(400);
    let generations: Vec<_> = joined(&mut host).iter().map(|joined| joined.generation_id).collect();
    assert_eq!(generations, [1; 4]);
}

#[test]
fn a_leader_that_sends_heartbeats_but_no_assignment_is_removed() {
    let mut host = host();
    apply(&mut host, "group", 10_000);
    host.pass(3000);
    let member_id = joined(&mut host).remove(0).member_id;
    let beat = HeartbeatRequest {
        group_id: "group".into(),
        generation_id: 1,
        member_id,
        ..Default::default()
    };
    host.pass(9900);
    assert_eq!(host.coordinator.heartbeat(host.now, &beat), Ok(()));
    host.pass(200);
    assert_eq!(host.coordinator.heartbeat(host.now, &beat), Err(ErrorCode::UNKNOWN_MEMBER_ID));
}

#[test]
fn offsets_of_a_topic_replaced_while_the_coordinator_was_down_are_gone() {
    let mut host = host();
    commit_as(&mut host, "", -1, commit_request("group", "read", 0, 3));
    commit_as(&mut host, "", -1, commit_request("group", "unread", 0, 3));
    host.flush();
    host.delete_topic("read");
    host.set_topic("read", 1);
    host.restart();
    assert_eq!(topics_with_offsets(&host, "group"), ["unread"]);
}

#[test]
fn a_full_coordinator_refuses_new_groups_and_serves_the_old() {
    let mut host = host();
    for number in 0..MAX_GROUPS {
        commit_as(&mut host, "", -1, commit_request(&number.to_string(), "read", 0, 1));
    }
    assert_eq!(host.commit(commit_request("new", "read", 0, 1)), ErrorCode::POLICY_VIOLATION);
    assert_eq!(host.commit(commit_request("0", "read", 0, 2)), ErrorCode::NONE);
    let batches = host.coordinator.take_output(host.now).batches;
    assert!(batches.len() > 1 && batches.iter().all(|batch| batch.len() < 1 << 20));
}

#[test]
fn a_hundred_members_share_a_thousand_partitions_within_three_rounds_of_heartbeats() {
    let mut host = host();
    let topics: Vec<String> = (0..10).map(|number| format!("topic-{number}")).collect();
    topics.iter().for_each(|name| host.set_topic(name, 100));
    let mut members: Vec<_> =
        (0..100).map(|number| consumer_join(&number.to_string(), topics.clone())).collect();
    // They join; give up what they are to lose; say so; and receive the rest.
    for _ in 0..4 {
        for request in &mut members {
            let response = host.coordinator.consumer_heartbeat(host.now, CALLER, request.clone());
            request.member_epoch = response.member_epoch;
            request.topic_partitions = Some(response.assignment.unwrap().topic_partitions);
        }
        host.pass(100);
    }
    assert_eq!(host.coordinator.describe_consumer("group").group_state, "Stable");
    for request in members {
        let owned = request.topic_partitions.unwrap();
        assert_eq!(owned.iter().map(|topic| topic.partitions.len()).sum::<usize>(), 10);
    }
}

#[test]
fn an_offset_is_stored_as_kafka_stores_it() {
    let mut host = host();
    commit_as(&mut host, "", -1, commit_request("g", "read", 0, 3));
    host.flush();
    let key = b"\0\x01\0\x01g\0\x04read\0\0\0\0".to_vec();
    let value: [&[u8]; 7] = [
        &4_i16.to_be_bytes(),
        &3_i64.to_be_bytes(),
        &(-1_i32).to_be_bytes(),
        b"\x01",
        &host.now.wall_ms.to_be_bytes(),
        b"\x01\x00\x10",
        host.catalog.0["read"].0.as_bytes(),
    ];
    assert_eq!(host.log, [(key, Some(value.concat()))]);
}
