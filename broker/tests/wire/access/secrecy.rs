//! What a client with some permissions may learn and do, and how soon it loses that.

use std::io::Write as _;

use ringlog_protocol::frame;
use ringlog_protocol::messages::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
use ringlog_protocol::messages::create_topics::CreateTopicsRequest;
use ringlog_protocol::messages::delete_topics::{DeleteTopicState, DeleteTopicsRequest};
use ringlog_protocol::messages::fetch::FetchRequest;
use ringlog_protocol::messages::metadata::{MetadataRequest, MetadataRequestTopic};
use ringlog_protocol::messages::offset_fetch::OffsetFetchRequest;

use super::*;

const DENIED: ErrorCode = ErrorCode::TOPIC_AUTHORIZATION_FAILED;

#[test]
fn a_topic_that_is_forbidden_looks_the_same_as_one_that_is_missing_too() {
    let mut env = TestEnv::start(&[]);
    env.grant(&[(Read, On::Group("g"))]);
    env.admin.await_coordinators();
    let (mut alice, topic) = (env.alice(), Topic { name: "secret".into(), ..Topic::missing() });
    let mut probe = || {
        let delete = some!(DeleteTopicsRequest { topic_names: vec![topic.name.clone()] });
        let answers: [&dyn Debug; 7] = [
            &alice.ask(&metadata_request(&["secret"])),
            &alice.call(12, &topic.produce_request([(0, batch(&numbered(0..1))), (9, vec![])])),
            &alice.call(12, &topic.fetch_request([(0, 0), (9, 0)], 1024)),
            &alice.call(9, &commit("g", &[&topic])),
            &alice.ask(&describe_configs(TOPIC_RESOURCE, "secret", None)),
            &alice.ask(&some!(CreateTopicsRequest { topics: vec![creatable("secret", 1, &[])] })),
            &alice.call(5, &delete),
        ];
        assert_eq!(errors_in(&answers), [DENIED]);
        format!("{answers:?}")
    };
    let while_missing = probe();
    let topic_id = env.admin.create_topic("secret", 1, &[]).id;
    assert_eq!(probe(), while_missing);

    let topics = Some(vec![MetadataRequestTopic { topic_id, name: None }]);
    let described = alice.ask(&MetadataRequest { topics, ..Default::default() });
    let topics = vec![DeleteTopicState { name: None, topic_id }];
    let deleted = alice.ask(&DeleteTopicsRequest { topics, ..Default::default() });
    assert_eq!(errors_in(&described), [DENIED]);
    assert_eq!(errors_in(&deleted), [DENIED]);
    assert!(!format!("{described:?} {deleted:?}").contains("secret"), "an id gave the name away");
}

#[test]
fn the_allowed_part_of_a_request_is_served_and_the_rest_is_not() {
    let mut env = TestEnv::start(&[]);
    let [theirs, ours] = ["theirs", "ours"].map(|name| env.admin.create_topic(name, 1, &[]));
    let prefixed =
        AclCreation { resource_pattern_type: PREFIXED, ..allow((All, On::Topic("our"))) };
    env.set_acls([prefixed, allow((Read, On::Group("g")))]);
    env.admin.await_coordinators();
    let mut alice = env.alice();

    let mut produce = theirs.produce_request([(0, batch(&numbered(0..2)))]);
    produce.topic_data.extend(ours.produce_request([(0, batch(&numbered(0..2)))]).topic_data);
    let codes = produced(alice.ask(&produce)).into_iter().map(|it| it.error_code);
    assert_eq!(Vec::from_iter(codes), [DENIED, ErrorCode::NONE]);
    assert_eq!([&theirs, &ours].map(|it| env.admin.offset_range(it, 0).1), [0, 2]);

    let committed = alice.ask(&commit("g", &[&theirs, &ours])).topics;
    let codes = committed.iter().map(|topic| topic.partitions[0].error_code);
    assert_eq!(Vec::from_iter(codes), [DENIED, ErrorCode::NONE]);
    let with_offsets = |client: &mut Connection| {
        let topics = client.call(7, &some!(OffsetFetchRequest { group_id: "g".into() })).topics;
        Vec::from_iter(topics.into_iter().map(|topic| topic.name))
    };
    assert_eq!(with_offsets(&mut env.admin), ["ours"]);
    env.admin.ask(&commit("g", &[&theirs]));
    assert_eq!(with_offsets(&mut alice), ["ours"]);

    let topics = vec![creatable("yours", 1, &[]), creatable("our-new", 1, &[])];
    assert_eq!(
        errors_in(&alice.ask(&CreateTopicsRequest { topics, ..Default::default() })),
        [DENIED]
    );
    assert_eq!(alice.topic_names(), ["our-new", "ours"]);
    assert!(!env.admin.topic_names().contains(&"yours".into()));
}

#[test]
fn a_revoked_permission_ends_a_fetch_session_and_a_wait_that_are_under_way() {
    let mut env = TestEnv::start(&[]);
    let topic = env.admin.create_topic("t", 1, &[]);
    env.admin.append(&topic, 0, &numbered(0..1));
    env.grant(&[(Read, On::Topic("t"))]);
    let mut alice = env.alice();
    let opened =
        alice.ask(&FetchRequest { session_epoch: 0, ..topic.fetch_request([(0, 1)], 1024) });
    assert_eq!(errors_in(&opened), []);
    let next = |session_epoch| FetchRequest {
        session_id: opened.session_id,
        session_epoch,
        min_bytes: 1,
        max_wait_ms: FOR_EVER_MS,
        ..Default::default()
    };
    let waiting = alice.send(18, &next(1));
    alice.assert_quiet();

    env.grant(&[]);
    env.admin.append(&topic, 0, &numbered(1..2));
    for response in [alice.receive(waiting), alice.ask(&next(2))] {
        let data = only(fetched(response));
        assert_eq!((data.error_code, data.records.is_empty()), (DENIED, true));
    }
    env.grant(&[(Read, On::Topic("t"))]);
    assert_eq!(offsets(&records_of(only(fetched(alice.ask(&next(3)))).records.as_slice())), [1]);
}

#[test]
fn a_regular_expression_matches_only_what_the_member_may_describe_now() {
    let mut env = TestEnv::start(&[]);
    let [one, two] = ["t1", "t2"].map(|name| env.admin.create_topic(name, 1, &[]).id);
    let member = (Read, On::Group("g"));
    env.grant(&[member, (Read, On::Topic("t1"))]);
    env.admin.await_coordinators();
    let mut alice = env.alice();
    let mut request = subscribe("g", None, Some("t.*"));
    let mut assigned = |request: &mut ConsumerGroupHeartbeatRequest| {
        let response = alice.ask(request);
        assert_eq!(errors_in(&response), []);
        request.member_epoch = response.member_epoch;
        let topics = response.assignment.expect("the request is a full one").topic_partitions;
        Vec::from_iter(topics.iter().map(|topic| topic.topic_id))
    };
    assert_eq!(assigned(&mut request), [one]);
    env.grant(&[member, (Read, On::Topic("t2"))]);
    eventually("the member has only the other topic", || assigned(&mut request) == [two]);
}

#[test]
fn authorized_operations_are_those_that_the_acls_give() {
    let mut env = TestEnv::start(&[]);
    env.admin.create_topic("t", 1, &[]);
    let mut alice = env.alice();
    let request = MetadataRequest {
        include_cluster_authorized_operations: true,
        include_topic_authorized_operations: true,
        ..metadata_request(&["t"])
    };
    let mut operations_with = |permissions: &[Permission]| {
        env.grant(permissions);
        let response = alice.call(10, &request);
        (response.cluster_authorized_operations, only(response.topics).topic_authorized_operations)
    };
    let bits = |operations: &[Operation]| operations.iter().map(|&it| 1 << it as i32).sum::<i32>();
    assert_eq!(
        operations_with(&[(Create, On::Cluster), (Write, On::Topic("t"))]),
        (0, bits(&[Write, Describe]))
    );
    assert_eq!(operations_with(&[(Alter, On::Cluster)]), (bits(&[Alter, Describe]), 0));
}

#[test]
fn a_followers_client_id_gets_its_allowance_of_memory_only_with_cluster_action() {
    let limits = ["queued.max.request.bytes", "socket.request.max.bytes"].map(|it| (it, "50000"));
    // Otherwise the requests would gather in the kernel, and be read as soon as they are whole.
    let small_buffers = ("socket.receive.buffer.bytes", "4096");
    let mut env = TestEnv::start(&[limits[0], limits[1], small_buffers, ("shards", "1")]);
    let send = |client: &Connection, name_bytes| {
        let (mut bytes, request) = (Vec::new(), metadata_request(&[&"x".repeat(name_bytes)]));
        frame::encode_request(&mut bytes, 1, "follower-2-0", 12, &request);
        client.stream().write_all(&bytes).unwrap();
    };
    let introduce = |env: &mut TestEnv, permissions: &[Permission]| {
        env.grant(permissions);
        let mut client = env.alice();
        send(&client, 1);
        client.receive_frame().unwrap();
        client
    };
    let mut follower = introduce(&mut env, &[(ClusterAction, On::Cluster)]);
    let impostor = introduce(&mut env, &[(Alter, On::Cluster)]);

    let hogs = [(); 2].map(|()| env.alice());
    let unfinished = [&49_000_u32.to_be_bytes()[..], &[0; 30_000]].concat();
    hogs.iter().for_each(|hog| hog.stream().write_all(&unfinished).unwrap());
    // The one shard has read from them by the time that it has answered a few others.
    (0..10).for_each(|_| drop(env.admin.topic_names()));
    send(&impostor, 20_000);
    send(&follower, 20_000);
    follower.receive_frame().unwrap();
    impostor.assert_quiet();
}
