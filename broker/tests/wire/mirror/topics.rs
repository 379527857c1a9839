//! Which topics a link takes, and how their partitions and settings follow.

use ringlog_protocol::messages::alter_configs::*;

use super::*;

#[test]
fn new_topics_and_partitions_follow_if_the_whole_name_matches_and_internal_topics_never_do() {
    let (source, destination) = (start(&[]), start(&[]));
    let (mut writer, mut reader) = (source.connect(), destination.connect());
    let unwanted = writer.create_topic("orders-old", 1, &[]);
    commit(source.address(), "g", &unwanted, 0, 0);
    let link =
        Link::add("a", source.address(), destination.address(), "--topics orders|_.* --prefix a");

    let original = writer.create_topic("orders", 1, &[]);
    let copy = await_topic(&mut reader, "aorders");
    assert_eq!(reader.create_partitions("aorders", 2, false), ErrorCode::INVALID_REQUEST);
    assert_eq!(writer.create_partitions("orders", 3, false), ErrorCode::NONE);
    writer.append(&original, 2, &numbered(0..4));
    link.await_status("it has grown", |it| it["partitions"][2]["copied_offset"] == 4);
    assert_eq!(reader.read_all(&copy, 2), writer.read_all(&original, 2));
    assert_eq!(reader.topic_names(), ["aorders"]);
}

#[test]
fn settings_follow_with_the_sources_defaults_unless_they_were_changed_here() {
    let source = start(&[("log.retention.hours", "1000")]);
    let destination = start(&[("log.retention.ms", "1000"), ("log.cleanup.policy", "compact")]);
    let (mut writer, mut reader) = (source.connect(), destination.connect());
    let original = writer.create_topic("t", 1, &[("segment.ms", "9000"), ("flush.messages", "1")]);
    Link::add("a", source.address(), destination.address(), "--topics t");
    let copy = await_topic(&mut reader, "t");
    assert_eq!(reader.setting(TOPIC_RESOURCE, "t", "retention.ms"), "3600000000");
    assert_eq!(reader.setting(TOPIC_RESOURCE, "t", "cleanup.policy"), "delete");
    assert_eq!(reader.setting(TOPIC_RESOURCE, "t", "segment.ms"), "9000");
    assert_ne!(reader.setting(TOPIC_RESOURCE, "t", "flush.messages"), "1");

    reader.alter_topic(&copy, "retention.ms", "-1");
    writer.alter_topic(&original, "retention.ms", "7777777");
    writer.alter_topic(&original, "segment.ms", "8000");
    eventually("the change follows", || {
        reader.setting(TOPIC_RESOURCE, "t", "segment.ms") == "8000"
    });
    assert_eq!(reader.setting(TOPIC_RESOURCE, "t", "retention.ms"), "-1");

    let resources = vec![AlterConfigsResource {
        resource_type: TOPIC_RESOURCE,
        resource_name: "t".into(),
        configs: Vec::new(),
    }];
    reader.ask(&AlterConfigsRequest { resources, validate_only: false });
    assert_eq!(
        reader.setting(TOPIC_RESOURCE, "t", "retention.ms"),
        "7777777",
        "never the default here"
    );
}

#[test]
fn a_topic_that_is_here_is_never_written_and_only_merging_links_share_one() {
    let (first, second, destination) = (start(&[]), start(&[]), start(&[]));
    let mut reader = destination.connect();
    let own = reader.create_topic("own", 1, &[]);
    for (source, partitions) in [(&first, 1), (&second, 2)] {
        for name in ["own", "shared"] {
            let topic = source.connect().create_topic(name, partitions, &[]);
            source.connect().append(&topic, partitions - 1, &numbered(0..3));
        }
    }
    let to = destination.address();
    let a = Link::add("a", first.address(), to, "--topics own|shared --merge");
    let exact = Link::add("exact", second.address(), to, "--topics own|shared");
    let twin = Link::add("twin", first.address(), to, "--topics shared --merge");
    let b = Link::add("b", second.address(), to, "--topics shared --merge --groups g");
    assert_eq!(a.await_problem("exists")["topic"], "own");
    assert_eq!(problems(&exact.status(), "exists").len(), 2);
    assert_eq!(twin.await_problem("exists")["topic"], "shared");
    assert!(b.await_problem("group")["detail"].as_str().unwrap().contains("cannot follow"));
    twin.succeed("remove");

    let shared = await_topic(&mut reader, "shared");
    let write = |reader: &mut Connection| reader.produce(&shared, 0, batch(&numbered(0..1)));
    a.succeed("promote");
    assert_eq!(write(&mut reader), Err(ErrorCode::POLICY_VIOLATION));
    b.await_caught_up();
    b.succeed("remove");
    assert_eq!([0, 1].map(|partition| reader.read_all(&shared, partition).len()), [3, 3]);
    assert_eq!(write(&mut reader), Ok(3));
    assert_eq!(reader.offset_range(&own, 0), (0, 0));
}

#[test]
fn a_recreated_topic_is_reported_and_its_old_copy_left_alone_until_somebody_deletes_that() {
    let (source, mut destination) = (start(&[]), start(&[]));
    let mut writer = source.connect();
    let original = writer.create_topic("orders", 1, &[]);
    writer.append(&original, 0, &numbered(0..10));
    let link =
        Link::add("a", source.address(), destination.address(), "--topics orders --groups g");
    link.await_caught_up();
    let records = writer.read_all(&original, 0);

    writer.delete_topic(&original);
    assert_eq!(link.await_problem("gone")["topic"], "orders");
    let successor = writer.create_topic("orders", 2, &[("retention.ms", "600000")]);
    writer.append(&successor, 0, &numbered(100..130));
    commit(source.address(), "g", &successor, 0, 5);
    let problem = link.await_problem("recreated");
    assert_eq!((&problem["topic"], &problem["first_offset"]), (&"orders".into(), &10.into()));

    let mut reader = destination.crash();
    assert!(link.succeed("status").contains("recreated: orders"));
    let copy = await_topic(&mut reader, "orders");
    assert_eq!(reader.read_all(&copy, 0), records);
    assert_eq!(reader.setting(TOPIC_RESOURCE, "orders", "retention.ms"), "604800000");
    assert_eq!(committed(destination.address(), "g", "orders", 0).committed_offset, -1);

    reader.delete_topic(&copy);
    let copy = await_topic(&mut reader, "orders");
    link.await_caught_up();
    assert_eq!(reader.read_all(&copy, 0), writer.read_all(&successor, 0));
}
