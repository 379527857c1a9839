//! Finding, listing, describing and deleting groups.

use ringlog_protocol::messages::describe_groups::DescribeGroupsRequest;

use super::*;

#[test]
fn the_offsets_topic_is_created_by_the_first_search_for_a_coordinator() {
    let broker = Broker::with(&[
        ("auto.create.topics.enable", "false"),
        ("offsets.topic.num.partitions", "3"),
    ]);
    let mut connection = broker.connect();
    assert_eq!(connection.list_groups(&[], &[]), [""; 0]);
    assert_eq!(connection.heartbeat(&non_member("group")), ErrorCode::NOT_COORDINATOR);
    let in_version_1 = connection.call(1, &fetch_request("group", &Topic::missing(), 0));
    assert_eq!(only(only(in_version_1.topics).partitions).error_code, ErrorCode::NOT_COORDINATOR);

    let mut request = FindCoordinatorRequest {
        key_type: 2,
        coordinator_keys: vec!["a".into(), "b".into()],
        ..Default::default()
    };
    assert_eq!(connection.ask(&request).coordinators[0].error_code, ErrorCode::INVALID_REQUEST);
    assert_eq!(connection.topic_names(), [""; 0]);

    request.key_type = 0;
    let found = connection
        .ask(&request)
        .coordinators
        .into_iter()
        .map(|found| (found.key, found.error_code));
    assert_eq!(
        Vec::from_iter(found),
        [("a".into(), ErrorCode::NONE), ("b".into(), ErrorCode::NONE)]
    );
    let topic = only(connection.ask(&metadata_request(&["__consumer_offsets"])).topics);
    assert_eq!((topic.is_internal, topic.partitions.len()), (true, 3));
    assert_eq!(connection.heartbeat(&non_member("group")), ErrorCode::UNKNOWN_MEMBER_ID);
}

#[test]
fn only_an_empty_group_can_be_deleted_and_it_stays_deleted() {
    let (mut broker, mut connection) = start(&[]);
    let topic = connection.create_topic("events", 1, &[]);
    let member = connection.join_alone(&non_member("first"), &["events"]);
    connection.commit(&member, &topic, 0, 3);
    connection.commit(&non_member("second"), &topic, 0, 2);
    assert_eq!(connection.delete_group("first"), ErrorCode::NON_EMPTY_GROUP);
    assert_eq!(connection.committed("first", &topic, 0), 3);
    connection.leave(&member);
    assert_eq!(connection.delete_group("first"), ErrorCode::NONE);

    let mut connection = crash(&mut broker);
    assert_eq!(connection.committed("first", &topic, 0), -1);
    assert_eq!(connection.list_groups(&[], &[]), ["second"]);
    assert_eq!(connection.committed("second", &topic, 0), 2);
    assert_eq!(connection.delete_group("first"), ErrorCode::GROUP_ID_NOT_FOUND);
}

#[test]
fn groups_of_all_shards_are_listed_and_described() {
    let (_broker, mut connection) = start(&[]);
    let topic = connection.create_topic("events", 1, &[]);
    let ids: Vec<_> = (0..300).map(|number| format!("group-{number:03}")).collect();
    ids.iter().for_each(|id| {
        assert_eq!(connection.commit(&non_member(id), &topic, 0, 1), ErrorCode::NONE)
    });
    let member = connection.join_alone(&non_member("live"), &["events"]);
    assert_eq!(connection.list_groups(&["EMPTY"], &["Classic"]), ids);
    assert_eq!(connection.list_groups(&["stable", "Dead"], &[]), ["live"]);
    assert_eq!(connection.list_groups(&[], &["consumer"]), [""; 0]);
    let described =
        connection.ask(&DescribeGroupsRequest { groups: ids.clone(), ..Default::default() }).groups;
    assert!(described.iter().map(|group| &group.group_id).eq(&ids));

    for version in 0..=6 {
        let request = DescribeGroupsRequest {
            groups: vec!["live".into(), "nowhere".into()],
            include_authorized_operations: false,
        };
        let [live, nowhere] = connection.call(version, &request).groups.try_into().unwrap();
        assert_eq!(
            (&*live.group_state, &*live.protocol_type, &*live.protocol_data),
            ("Stable", "consumer", "range")
        );
        let described = only(live.members);
        assert_eq!((&described.member_id, &*described.client_id), (&member.member_id, CLIENT_ID));
        assert_eq!(
            described.member_metadata,
            member.join_request(&["events"]).protocols[0].metadata
        );
        let code = if version < 6 { ErrorCode::NONE } else { ErrorCode::GROUP_ID_NOT_FOUND };
        assert_eq!((&*nowhere.group_state, nowhere.error_code), ("Dead", code));
    }
    assert_eq!(connection.describe_consumer("live").error_code, ErrorCode::GROUP_ID_NOT_FOUND);
}
