//! The consumer protocol, request by request.

use ringlog_protocol::messages::consumer_group_heartbeat::{
    ConsumerGroupHeartbeatRequest as Heartbeat, TopicPartitions,
};
use ringlog_protocol::messages::create_partitions::*;

use super::*;

fn join_request(member_id: &str) -> Heartbeat {
    Heartbeat {
        group_id: "group".into(),
        member_id: member_id.into(),
        rebalance_timeout_ms: LONG_MS,
        subscribed_topic_names: Some(vec!["events".into()]),
        topic_partitions: Some(Vec::new()),
        ..Default::default()
    }
}

/// A member that takes whatever it is given at once, and says so in its next heartbeat.
#[derive(Clone, Debug)]
struct Consumer {
    next: Heartbeat,
    owned: Vec<TopicPartitions>,
    interval_ms: i32,
}

impl Consumer {
    #[track_caller]
    fn join(connection: &mut Connection, request: Heartbeat) -> Self {
        let mut consumer = Self { next: request, owned: Vec::new(), interval_ms: 0 };
        consumer.heartbeat(connection);
        consumer
    }

    /// Returns how many partitions it has afterwards.
    #[track_caller]
    fn heartbeat(&mut self, connection: &mut Connection) -> usize {
        let response = connection.ask(&self.next);
        assert_eq!(response.error_code, ErrorCode::NONE, "{:?}", response.error_message);
        let assigned = response.assignment.map(|assignment| assignment.topic_partitions);
        self.owned = assigned.clone().unwrap_or(self.owned.clone());
        self.interval_ms = response.heartbeat_interval_ms;
        self.next = Heartbeat {
            group_id: self.next.group_id.clone(),
            member_id: self.next.member_id.clone(),
            instance_id: self.next.instance_id.clone(),
            member_epoch: response.member_epoch,
            topic_partitions: assigned,
            ..Default::default()
        };
        self.owned.iter().map(|topic| topic.partitions.len()).sum()
    }

    fn member(&self) -> Member {
        Member {
            member_id: self.next.member_id.clone(),
            generation: self.next.member_epoch,
            ..non_member("group")
        }
    }
}

#[test]
fn a_partition_moves_only_after_its_owner_has_let_go_even_across_a_crash() {
    let (mut broker, mut connection) = start(&[]);
    let topic = connection.create_topic("events", 2, &[]);
    let mut first = Consumer::join(&mut connection, join_request("first"));
    assert_eq!((first.heartbeat(&mut connection), first.interval_ms), (2, 5000));
    let mut second = Consumer::join(&mut connection, join_request("second"));
    let in_first_epoch = first.member();
    assert_eq!(first.heartbeat(&mut connection), 1);
    let (kept, moving) = (first.owned[0].partitions[0], 1 - first.owned[0].partitions[0]);

    let described = connection.describe_consumer("group");
    assert_eq!((&*described.group_state, &*described.assignor_name), ("Reconciling", "uniform"));
    let mut connection = crash(&mut broker);
    assert_eq!(connection.describe_consumer("group"), described);
    assert_eq!((second.heartbeat(&mut connection), second.interval_ms), (0, 250));
    assert_eq!(connection.commit(&in_first_epoch, &topic, moving, 5), ErrorCode::NONE);

    assert_eq!(first.heartbeat(&mut connection), 1);
    assert_eq!((second.heartbeat(&mut connection), second.interval_ms), (1, 5000));
    assert_eq!(second.owned[0].partitions, [moving]);
    assert_eq!(connection.describe_consumer("group").group_state, "Stable");

    assert_eq!(connection.commit(&in_first_epoch, &topic, kept, 6), ErrorCode::NONE);
    assert_eq!(
        connection.commit(&in_first_epoch, &topic, moving, 6),
        ErrorCode::STALE_MEMBER_EPOCH
    );
    assert_eq!(
        connection.commit(&non_member("group"), &topic, kept, 6),
        ErrorCode::UNKNOWN_MEMBER_ID
    );
    let in_old_version = connection.call(8, &first.member().commit_request(&topic, kept, 6));
    assert_eq!(commit_outcome(in_old_version), ErrorCode::UNSUPPORTED_VERSION);
}

#[test]
fn a_lost_response_is_sent_again_and_any_other_epoch_is_fenced() {
    let (_broker, mut connection) = start(&[]);
    let mut consumer = Consumer::join(&mut connection, join_request("member"));
    connection.create_topic("events", 2, &[]);
    let mut retry = consumer.clone();
    assert_eq!(consumer.heartbeat(&mut connection), 2);
    assert_eq!(retry.heartbeat(&mut connection), 2);

    let ahead = Heartbeat { member_epoch: consumer.next.member_epoch + 1, ..consumer.next.clone() };
    assert_eq!(connection.ask(&ahead).error_code, ErrorCode::FENCED_MEMBER_EPOCH);
    assert_eq!(Consumer::join(&mut connection, join_request("member")).owned, consumer.owned);
}

#[test]
fn a_member_that_falls_silent_or_will_not_let_go_is_removed() {
    let (_broker, mut connection) = start(&[]);
    connection.create_topic("events", 2, &[]);
    let mut stubborn = Consumer::join(
        &mut connection,
        Heartbeat { rebalance_timeout_ms: 50, ..join_request("stubborn") },
    );
    let mut other = Consumer::join(&mut connection, join_request("other"));
    assert_eq!(stubborn.heartbeat(&mut connection), 1);
    eventually("the other member has everything", || other.heartbeat(&mut connection) == 2);
    assert_eq!(connection.ask(&stubborn.next).error_code, ErrorCode::UNKNOWN_MEMBER_ID);

    let (_broker, mut connection) = start(&[
        ("group.consumer.session.timeout.ms", "100"),
        ("group.consumer.heartbeat.interval.ms", "50"),
    ]);
    Consumer::join(&mut connection, join_request("silent"));
    eventually("the group is empty", || {
        connection.describe_consumer("group").group_state == "Empty"
    });
}

#[test]
fn a_pattern_follows_topics_as_they_are_created_grown_and_deleted() {
    let (_broker, mut connection) = start(&[]);
    let first = connection.create_topic("orders-1", 1, &[]);
    connection.create_topic("old-orders-1", 8, &[]);
    let by_pattern = Heartbeat {
        subscribed_topic_names: None,
        subscribed_topic_regex: Some(r"orders-\d".into()),
        ..join_request("member")
    };
    let mut consumer = Consumer::join(&mut connection, by_pattern);
    assert_eq!(consumer.heartbeat(&mut connection), 1);
    connection.create_topic("orders-2", 2, &[]);
    assert_eq!(consumer.heartbeat(&mut connection), 3);

    let topics =
        vec![CreatePartitionsTopic { name: "orders-2".into(), count: 4, assignments: None }];
    connection.ask(&CreatePartitionsRequest { topics, ..Default::default() });
    assert_eq!(consumer.heartbeat(&mut connection), 5);
    connection.delete_topic(&first);
    assert_eq!(consumer.heartbeat(&mut connection), 4);
    consumer.heartbeat(&mut connection);

    let epoch = consumer.next.member_epoch;
    connection.create_topic("unrelated", 1, &[]);
    assert_eq!((consumer.heartbeat(&mut connection), consumer.next.member_epoch), (4, epoch));
    consumer.next.subscribed_topic_regex = Some(String::new());
    assert_eq!(consumer.heartbeat(&mut connection), 0);
}

#[test]
fn a_static_member_gets_its_partitions_back_without_a_new_epoch() {
    let (mut broker, mut connection) = start(&[]);
    connection.create_topic("events", 2, &[]);
    let as_instance = |member_id| Heartbeat {
        instance_id: Some("one".into()),
        server_assignor: Some("range".into()),
        ..join_request(member_id)
    };
    let former = Consumer::join(&mut connection, as_instance("former"));
    assert_eq!(connection.ask(&as_instance("next")).error_code, ErrorCode::UNRELEASED_INSTANCE_ID);
    assert_eq!(
        connection.ask(&Heartbeat { member_epoch: -2, ..former.next.clone() }).member_epoch,
        -2
    );

    let mut connection = crash(&mut broker);
    let next = Consumer::join(&mut connection, as_instance("next"));
    assert_eq!((&next.owned, next.next.member_epoch), (&former.owned, former.next.member_epoch));
    assert_eq!(connection.ask(&former.next).error_code, ErrorCode::FENCED_INSTANCE_ID);
    assert_eq!(connection.describe_consumer("group").assignor_name, "range");

    assert_eq!(
        connection.leave(&Member { instance_id: Some("one".into()), ..non_member("group") }),
        ErrorCode::NONE
    );
    assert_eq!(connection.describe_consumer("group").group_state, "Empty");
}

#[test]
fn in_version_0_the_coordinator_names_the_member() {
    let (_broker, mut connection) = start(&[]);
    let member_id = connection.call(0, &join_request("")).member_id;
    let member = only(connection.describe_consumer("group").members);
    assert_eq!(Some(member.member_id), member_id);
    assert_eq!((&*member.client_id, member.member_type), (CLIENT_ID, 1));
    assert!(member.client_host.starts_with("/127."));
}

#[test]
fn a_heartbeat_that_makes_no_sense_is_refused_with_the_reason() {
    let (_broker, mut connection) = start(&[("group.consumer.max.size", "1")]);
    Consumer::join(&mut connection, join_request("member"));
    let good = join_request("other");
    let pattern =
        |text: &str| Heartbeat { subscribed_topic_regex: Some(text.into()), ..good.clone() };
    let invalid = ErrorCode::INVALID_REQUEST;
    #[rustfmt::skip]
    let cases = [
        (Heartbeat { group_id: " ".into(), ..good.clone() }, invalid, "GroupId"),
        (Heartbeat { member_id: String::new(), ..good.clone() }, invalid, "MemberId"),
        (Heartbeat { member_id: "x".repeat(1025), ..good.clone() }, invalid, "MemberId"),
        (Heartbeat { member_epoch: -2, ..good.clone() }, invalid, "InstanceId"),
        (Heartbeat { member_epoch: -3, ..good.clone() }, invalid, "MemberEpoch"),
        (Heartbeat { rebalance_timeout_ms: -1, ..good.clone() }, invalid, "RebalanceTimeoutMs"),
        (Heartbeat { topic_partitions: None, ..good.clone() }, invalid, "TopicPartitions"),
        (Heartbeat { subscribed_topic_names: None, ..good.clone() }, invalid, "SubscribedTopicNames"),
        (Heartbeat { server_assignor: Some("sticky".into()), ..good.clone() }, ErrorCode::UNSUPPORTED_ASSIGNOR, "uniform, range"),
        (pattern("["), ErrorCode::INVALID_REGULAR_EXPRESSION, "unclosed"),
        (pattern("((a{99}){99}){99}"), ErrorCode::INVALID_REGULAR_EXPRESSION, "size limit"),
        (Heartbeat { member_epoch: 1, ..good.clone() }, ErrorCode::UNKNOWN_MEMBER_ID, "no such member"),
        (Heartbeat { group_id: "nowhere".into(), member_epoch: 1, ..good.clone() }, ErrorCode::GROUP_ID_NOT_FOUND, "not found"),
        (good.clone(), ErrorCode::GROUP_MAX_SIZE_REACHED, "1 members"),
    ];
    for (request, code, words) in cases {
        let response = connection.ask(&request);
        assert_eq!(response.error_code, code, "{words}");
        assert!(response.error_message.as_ref().unwrap().contains(words), "{response:?}");
    }
    assert_eq!(connection.list_groups(&["Stable"], &[]), ["group"]);
}

#[test]
fn a_classic_member_can_commit_throughout_a_move_to_the_consumer_protocol_and_back() {
    let (mut broker, mut connection) = start(&[]);
    let topic = connection.create_topic("events", 2, &[]);
    let classic = connection.join_alone(&non_member("group"), &["events"]);
    let consumer = Consumer::join(&mut connection, join_request("newcomer"));
    assert_eq!(connection.describe_classic("group").error_code, ErrorCode::GROUP_ID_NOT_FOUND);
    assert_eq!(connection.heartbeat(&classic), ErrorCode::REBALANCE_IN_PROGRESS);
    assert_eq!(connection.commit(&classic, &topic, 0, 1), ErrorCode::NONE);
    let classic = connection.join_alone(&classic, &["events"]);

    assert_eq!(
        connection.ask(&Heartbeat { member_epoch: -1, ..consumer.next }).error_code,
        ErrorCode::NONE
    );
    // The partitions of the member that left need a rebalance, and a crash must not lose that.
    let mut connection = crash(&mut broker);
    assert_eq!(connection.list_groups(&[], &["classic"]), ["group"]);
    assert_eq!(connection.heartbeat(&classic), ErrorCode::REBALANCE_IN_PROGRESS);
    assert_eq!(connection.commit(&classic, &topic, 0, 2), ErrorCode::NONE);
}

#[test]
fn a_group_stays_classic_if_the_policy_says_so_or_its_members_are_not_consumers() {
    for (policy, protocol_type, words) in [
        ("disabled", "consumer", "migration.policy"),
        ("bidirectional", "connect", "not consumers"),
    ] {
        let (_broker, mut connection) = start(&[("group.consumer.migration.policy", policy)]);
        let request = JoinGroupRequest {
            protocol_type: protocol_type.into(),
            ..non_member("group").join_request(&[])
        };
        let member = non_member("group").joined(&connection.join(request));
        let refused = connection.ask(&join_request("newcomer"));
        assert_eq!(refused.error_code, ErrorCode::GROUP_ID_NOT_FOUND);
        assert!(refused.error_message.unwrap().contains(words));
        assert_eq!(connection.heartbeat(&member), ErrorCode::NONE);

        connection.leave(&member);
        Consumer::join(&mut connection, join_request("newcomer"));
    }
}
