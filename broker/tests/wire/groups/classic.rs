//! The classic protocol, request by request.

use std::time::{Duration, Instant};

use super::*;

fn static_member(instance_id: &str) -> Member {
    Member { instance_id: Some(instance_id.into()), ..non_member("group") }
}

/// Adds `new_member` to the group that `leader` is alone in, up to the end of the join phase.
fn pair_up(broker: &Broker, leader: &Member, new_member: &Member) -> (Member, Member) {
    let (mut first, mut second) = (broker.connect(), broker.connect());
    let pending = second.start_join(new_member.join_request(&["events"]));
    first.await_rebalance(leader);
    let led = first.join(leader.join_request(&["events"]));
    let followed = second.receive(pending);
    assert_eq!((&led.leader, &followed.leader), (&leader.member_id, &leader.member_id));
    assert_eq!((led.members.len(), followed.members.len()), (2, 0));
    (leader.joined(&led), new_member.joined(&followed))
}

#[test]
fn a_member_joins_syncs_commits_and_leaves_with_the_versions_of_each_kafka_release() {
    let (broker, mut connection) = start(&[]);
    let topic = connection.create_topic("events", 1, &[]);
    // FindCoordinator, JoinGroup, SyncGroup, Heartbeat, OffsetCommit and LeaveGroup.
    for (release, [find, join, sync, beat, commit, leave]) in [
        ("0.9", [0, 0, 0, 0, 1, 0]),
        ("1.0", [1, 2, 1, 1, 3, 1]),
        ("2.1", [2, 3, 2, 2, 6, 2]),
        ("2.2", [2, 4, 2, 2, 6, 2]),
        ("2.3", [2, 5, 3, 3, 7, 2]),
        ("2.4", [3, 6, 4, 4, 8, 4]),
        ("2.8", [3, 7, 5, 4, 8, 4]),
        ("3.6", [4, 9, 5, 4, 8, 5]),
        ("4.4", [6, 9, 5, 4, 10, 5]),
    ] {
        let request = FindCoordinatorRequest {
            key: release.into(),
            key_type: 0,
            coordinator_keys: vec![release.into()],
        };
        let found = connection.call(find, &request);
        let (host, port) =
            found.coordinators.first().map_or((&found.host, found.port), |at| (&at.host, at.port));
        assert_eq!(format!("{host}:{port}"), broker.address().to_string());

        let mut request = non_member(release).join_request(&["events"]);
        if join >= 4 {
            let invitation = connection.call(join, &request);
            assert_eq!(invitation.error_code, ErrorCode::MEMBER_ID_REQUIRED);
            request.member_id = invitation.member_id;
        }
        let joined = connection.call(join, &request);
        let member = non_member(release).joined(&joined);
        assert!(member.member_id.starts_with(CLIENT_ID));
        assert_eq!((member.generation, joined.protocol_name.as_deref()), (1, Some("range")));
        assert_eq!(only(joined.members).metadata, request.protocols[0].metadata);

        let synced = connection.call(sync, &member.sync_request(&[(&member.member_id, b"mine")]));
        assert_eq!(synced.assignment, "mine");
        assert_eq!(connection.call(beat, &member.heartbeat_request()).error_code, ErrorCode::NONE);
        assert_eq!(
            commit_outcome(connection.call(commit, &member.commit_request(&topic, 0, 7))),
            ErrorCode::NONE
        );
        assert_eq!(connection.call(leave, &member.leave_request()).error_code, ErrorCode::NONE);
        assert_eq!(connection.describe_classic(release).group_state, "Empty");
        assert_eq!(connection.committed(release, &topic, 0), 7);

        let again = connection.call(leave, &member.leave_request());
        let code = again.members.first().map_or(again.error_code, |member| member.error_code);
        assert_eq!(code, ErrorCode::UNKNOWN_MEMBER_ID);
    }
}

#[test]
fn a_join_is_held_past_its_own_session_until_a_quiet_member_is_removed() {
    let (broker, mut connection) = start(&[]);
    let new_member = non_member("group");
    let request = JoinGroupRequest { rebalance_timeout_ms: 1500, ..new_member.join_request(&[]) };
    let quiet = new_member.joined(&connection.call(3, &request));
    // On a machine that stalls for the rebalance timeout just here, it has gone already.
    let is_in = connection.ask(&quiet.sync_request(&[])).error_code.is_ok();

    let began = Instant::now();
    let joined = broker.connect().call(3, &JoinGroupRequest { session_timeout_ms: 300, ..request });
    assert!(!is_in || began.elapsed() >= Duration::from_millis(1490));
    assert_eq!((joined.error_code, &joined.leader), (ErrorCode::NONE, &joined.member_id));
    assert_eq!(only(joined.members).member_id, joined.member_id);
    assert_eq!(connection.heartbeat(&quiet), ErrorCode::UNKNOWN_MEMBER_ID);
}

#[test]
fn a_member_that_falls_silent_is_removed_when_its_session_ends() {
    let (_broker, mut connection) = start(&[]);
    let request =
        JoinGroupRequest { session_timeout_ms: 100, ..non_member("group").join_request(&[]) };
    assert_eq!(connection.call(3, &request).error_code, ErrorCode::NONE);
    eventually("the group is empty", || {
        connection.describe_classic("group").group_state == "Empty"
    });
}

#[test]
fn a_follower_waits_for_the_assignment_which_then_survives_a_crash() {
    let (mut broker, mut connection) = start(&[]);
    let topic = connection.create_topic("events", 1, &[]);
    let first = connection.join_alone(&non_member("group"), &["events"]);
    let (leader, follower) = pair_up(&broker, &first, &non_member("group"));
    assert_eq!(connection.commit(&leader, &topic, 0, 1), ErrorCode::REBALANCE_IN_PROGRESS);
    assert_eq!(connection.commit(&first, &topic, 0, 1), ErrorCode::ILLEGAL_GENERATION);

    let mut waiting = broker.connect();
    let pending = waiting.send(5, &follower.sync_request(&[]));
    waiting.assert_quiet();
    // More than a topic's usual limit for one batch.
    let large = noise(1, 2 << 20);
    let synced = connection.ask(&leader.sync_request(&[(&follower.member_id, &large)]));
    assert_eq!((synced.error_code, synced.assignment.len()), (ErrorCode::NONE, 0));
    assert!(waiting.receive(pending).assignment == large);

    let mut connection = crash(&mut broker);
    assert_eq!(connection.heartbeat(&leader), ErrorCode::NONE);
    assert!(connection.ask(&follower.sync_request(&[])).assignment == large);
    assert_eq!(connection.commit(&follower, &topic, 0, 1), ErrorCode::NONE);
    assert_eq!(connection.commit(&non_member("group"), &topic, 0, 1), ErrorCode::UNKNOWN_MEMBER_ID);
}

#[test]
fn a_waiting_follower_is_released_when_the_leader_leaves() {
    let (broker, mut connection) = start(&[]);
    let first = connection.join_alone(&non_member("group"), &["events"]);
    let (leader, follower) = pair_up(&broker, &first, &non_member("group"));
    let mut waiting = broker.connect();
    let pending = waiting.send(5, &follower.sync_request(&[]));
    assert_eq!(connection.leave(&leader), ErrorCode::NONE);
    assert_eq!(waiting.receive(pending).error_code, ErrorCode::REBALANCE_IN_PROGRESS);
    assert_eq!(waiting.join(follower.join_request(&["events"])).leader, follower.member_id);
}

#[test]
fn a_static_member_that_restarts_keeps_its_generation_and_fences_its_former_self() {
    let (mut broker, mut connection) = start(&[]);
    let instance = static_member("one");
    let former = instance.joined(&connection.join(instance.join_request(&["events"])));
    connection.ask(&former.sync_request(&[(&former.member_id, b"kept")]));

    let joined = connection.join(instance.join_request(&["events"]));
    let current = instance.joined(&joined);
    assert!(joined.skip_assignment && joined.leader == current.member_id);
    assert_ne!(current.member_id, former.member_id);
    assert_eq!(current.generation, former.generation);
    assert_eq!(connection.ask(&current.sync_request(&[])).assignment, "kept");
    for _ in 0..2 {
        assert_eq!(connection.heartbeat(&current), ErrorCode::NONE);
        assert_eq!(connection.heartbeat(&former), ErrorCode::FENCED_INSTANCE_ID);
        assert_eq!(
            connection.join(former.join_request(&["events"])).error_code,
            ErrorCode::FENCED_INSTANCE_ID
        );
        assert_eq!(connection.leave(&former), ErrorCode::FENCED_INSTANCE_ID);
        connection = crash(&mut broker);
    }

    let in_old_version = connection.call(5, &instance.join_request(&["events"]));
    assert_eq!((in_old_version.leader, in_old_version.members.len()), (current.member_id, 0));
    let with_other_topics = connection.join(instance.join_request(&["other"]));
    assert_eq!(with_other_topics.generation_id, current.generation + 1);

    assert_eq!(connection.leave(&instance), ErrorCode::NONE);
    assert_eq!(connection.describe_classic("group").group_state, "Empty");
}

#[test]
fn a_static_member_that_restarts_halfway_through_a_cooperative_handover_starts_its_second_half() {
    let (_broker, mut connection) = start(&[]);
    let instance = static_member("one");
    let mut request = instance.join_request(&["events"]);
    let owned_partitions = vec![TopicPartition { topic: "events".into(), partitions: vec![0] }];
    let subscription = ConsumerProtocolSubscription {
        topics: vec!["events".into()],
        owned_partitions,
        ..Default::default()
    };
    request.protocols[0].metadata = subscription.to_versioned_bytes(1);
    let former = instance.joined(&connection.join(request));
    let nothing = ConsumerProtocolAssignment::default().to_versioned_bytes(1);
    connection.ask(&former.sync_request(&[(&former.member_id, &nothing)]));

    let joined = connection.join(instance.join_request(&["events"]));
    assert_eq!((joined.generation_id, joined.skip_assignment), (former.generation + 1, false));
}

#[test]
fn a_join_that_does_not_fit_is_refused_and_disturbs_nobody() {
    let (_broker, mut connection) =
        start(&[("group.max.size", "1"), ("group.min.session.timeout.ms", "6000")]);
    let member = connection.join_alone(&non_member("group"), &["events"]);
    let good = non_member("group").join_request(&["events"]);
    let offer = |name: &str| JoinGroupRequestProtocol { name: name.into(), metadata: Bytes::new() };
    let long = "x".repeat(1025);
    #[rustfmt::skip]
    let cases = [
        (JoinGroupRequest { group_id: String::new(), ..good.clone() }, ErrorCode::INVALID_GROUP_ID),
        (JoinGroupRequest { group_id: long.clone(), ..good.clone() }, ErrorCode::INVALID_GROUP_ID),
        (JoinGroupRequest { session_timeout_ms: 5999, ..good.clone() }, ErrorCode::INVALID_SESSION_TIMEOUT),
        (JoinGroupRequest { session_timeout_ms: i32::MAX, ..good.clone() }, ErrorCode::INVALID_SESSION_TIMEOUT),
        (JoinGroupRequest { member_id: "stranger".into(), ..good.clone() }, ErrorCode::UNKNOWN_MEMBER_ID),
        (JoinGroupRequest { protocol_type: "connect".into(), ..good.clone() }, ErrorCode::INCONSISTENT_GROUP_PROTOCOL),
        (JoinGroupRequest { protocols: vec![], ..good.clone() }, ErrorCode::INCONSISTENT_GROUP_PROTOCOL),
        (JoinGroupRequest { protocols: vec![offer("sticky")], ..good.clone() }, ErrorCode::INCONSISTENT_GROUP_PROTOCOL),
        (JoinGroupRequest { protocols: vec![offer("range"); 33], ..good.clone() }, ErrorCode::INVALID_REQUEST),
        (JoinGroupRequest { group_instance_id: Some(long), ..good.clone() }, ErrorCode::INVALID_REQUEST),
        (good, ErrorCode::GROUP_MAX_SIZE_REACHED),
    ];
    for (number, (request, code)) in cases.into_iter().enumerate() {
        assert_eq!(connection.ask(&request).error_code, code, "case {number}");
        assert_eq!(connection.heartbeat(&member), ErrorCode::NONE);
    }
    assert_eq!(connection.list_groups(&[], &[]), ["group"]);
}

#[test]
fn the_group_uses_the_protocol_that_all_members_support() {
    let (broker, mut connection) = start(&[]);
    let offering = |member: &Member, names: &[&str]| {
        let offer = |&name: &&str| JoinGroupRequestProtocol {
            name: name.into(),
            metadata: name.to_owned().into(),
        };
        JoinGroupRequest {
            protocols: names.iter().map(offer).collect(),
            ..member.join_request(&[])
        }
    };
    let new_member = non_member("group");
    let first = new_member.joined(&connection.join(offering(&new_member, &["sticky", "range"])));
    assert_eq!(connection.ask(&first.sync_request(&[])).protocol_name.as_deref(), Some("sticky"));

    let mut other = broker.connect();
    let pending = other.start_join(offering(&new_member, &["roundrobin", "range"]));
    connection.await_rebalance(&first);
    let led = connection.join(offering(&first, &["sticky", "range"]));
    assert_eq!(other.receive(pending).protocol_name.as_deref(), Some("range"));
    assert!(led.members.iter().all(|member| member.metadata == "range"));
}
