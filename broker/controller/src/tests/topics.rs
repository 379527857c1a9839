use std::collections::HashSet;

use ringlog_metadata::{OFFSETS_TOPIC, Scope, records};
use ringlog_protocol::NodeId;

use super::*;

const ALONE: ControllerConfig = ControllerConfig { session_timeout: SESSION, voters: 1 };

fn controller(settings: &[(&str, &str)]) -> Controller {
    let mut controller = Controller::new(empty_image(settings), ALONE, 0);
    let registration = Registration { node_id: NodeId(1), ..Registration::default() };
    controller.register(&registration, Instant::now()).unwrap();
    controller
}

fn spread(name: &str, partitions: i32) -> NewTopic {
    let layout = Layout::Spread { partitions: Some(partitions), replicas: None };
    NewTopic { name: name.to_owned(), layout, settings: Vec::new() }
}

#[test]
fn names_that_could_escape_a_directory_or_be_confused_are_refused() {
    let mut controller = controller(&[]);
    let taken = controller.ensure_topic("a.b").unwrap();
    for name in
        ["", ".", "..", "../x", "a b", "é", "a\0", &"x".repeat(250), "a_b", "__consumer.offsets"]
    {
        assert_eq!(
            code(controller.ensure_topic(name)),
            ErrorCode::INVALID_TOPIC_EXCEPTION,
            "{name}"
        );
    }
    controller.ensure_topic(&"x".repeat(249)).unwrap();
    controller.delete_topic(&taken).unwrap();
    controller.ensure_topic("a_b").unwrap();
}

#[test]
fn the_limit_on_partitions_holds_for_creating_and_growing_and_is_freed_by_deleting() {
    let mut controller = controller(&[("max.partitions", "10")]);
    let first = controller.create_topic(spread("first", 6)).unwrap();
    assert_eq!(
        code(controller.create_topic(spread("huge", i32::MAX))),
        ErrorCode::INVALID_PARTITIONS
    );
    assert_eq!(code(controller.create_topic(spread("second", 5))), ErrorCode::POLICY_VIOLATION);
    assert_eq!(code(controller.add_partitions("first", 11, None)), ErrorCode::POLICY_VIOLATION);
    controller.add_partitions("first", 10, None).unwrap();
    controller.delete_topic(&first).unwrap();
    controller.create_topic(spread("second", 10)).unwrap();
}

#[test]
fn the_offsets_topic_can_always_be_created_and_never_deleted_or_grown() {
    let mut controller =
        controller(&[("max.partitions", "1"), ("default.replication.factor", "3")]);
    let topic = controller.ensure_topic(OFFSETS_TOPIC).unwrap();
    assert_eq!((topic.partitions.len(), topic.partitions[0].replicas.len()), (50, 1));
    assert_eq!(topic.config.log.cleanup_policy, ringlog_storage::CleanupPolicy::COMPACT);
    assert_eq!(code(controller.delete_topic(&topic)), ErrorCode::INVALID_REQUEST);
    assert_eq!(
        code(controller.add_partitions(OFFSETS_TOPIC, 51, None)),
        ErrorCode::INVALID_REQUEST
    );
}

#[test]
fn assignments_must_name_each_node_once_and_only_nodes_that_exist() {
    let mut controller = controller(&[]);
    let mut create = |nodes: Vec<Vec<i32>>| {
        let nodes = nodes.iter().map(|ids| NodeId::from_wire(ids)).collect();
        code(
            controller.create_topic(NewTopic { layout: Layout::Assigned(nodes), ..spread("t", 1) }),
        )
    };
    for nodes in [vec![vec![]], vec![vec![2]], vec![vec![1, 1]], vec![vec![1], vec![]]] {
        assert_eq!(create(nodes), ErrorCode::INVALID_REPLICA_ASSIGNMENT);
    }
    assert_eq!(create(vec![vec![1], vec![1]]), ErrorCode::NONE);
}

#[test]
fn the_nearest_layer_decides_a_topics_setting() {
    let mut controller = controller(&[("log.retention.minutes", "1")]);
    controller.ensure_topic("t").unwrap();
    let retention =
        |controller: &Controller| controller.topic_named("t").unwrap().config.log.retention_ms;
    let layers = [
        (ConfigResource::Brokers(Scope::Cluster), "log.retention.ms"),
        (ConfigResource::Brokers(Scope::Node(NodeId(1))), "log.retention.ms"),
        (ConfigResource::Topic("t".to_owned()), "retention.ms"),
    ];
    for ((resource, name), value) in layers.iter().zip(1..) {
        controller.edit_settings(resource, set(name, value)).unwrap();
        assert_eq!(retention(&controller), Some(value));
    }
    for ((resource, name), beneath) in layers.iter().rev().zip([2, 1, 60_000]) {
        controller.edit_settings(resource, vec![(name.to_string(), ConfigEdit::Delete)]).unwrap();
        assert_eq!(retention(&controller), Some(beneath));
    }
}

/// Everything that an image holds, in an order that does not depend on its hashing.
fn contents(image: &Image) -> Vec<String> {
    let mut lines: Vec<_> =
        image.topics().map(|topic| format!("{:?}", image.topic(&topic.name))).collect();
    lines.sort();
    lines.extend(
        [Scope::Cluster, Scope::Node(NodeId(1))]
            .map(|scope| format!("{:?}", image.dynamic_settings(scope))),
    );
    lines.push(format!(
        "{:?}",
        (image.partition_count(), image.next_ordinal(), image.producer_id_limit())
    ));
    lines
}

fn run_random_command(
    controller: &mut Controller,
    random: &mut fastrand::Rng,
) -> Result<(), ControllerError> {
    let name = random.choice(["a", "b", "c.d", "c_d", "e/"]).unwrap();
    let scope =
        random.choice([Scope::Cluster, Scope::Node(NodeId(1)), Scope::Node(NodeId(2))]).unwrap();
    match random.u8(..5) {
        0 => controller.create_topic(spread(name, random.i32(-1..9))).map(drop),
        1 => controller.add_partitions(name, random.i32(0..15), None),
        2 => controller.topic_named(name).and_then(|topic| controller.delete_topic(&topic)),
        3 => controller.edit_settings(
            &ConfigResource::Topic(name.into()),
            set("retention.ms", random.i32(-3..9)),
        ),
        _ => controller.replace_settings(
            &ConfigResource::Brokers(scope),
            set("log.roll.ms", random.i32(-3..9)),
        ),
    }
}

#[test]
fn replaying_records_or_a_snapshot_gives_the_live_image_and_no_producer_id_twice() {
    let settings = [("max.partitions", "20")];
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut live, mut stored, mut producer_ids) =
            (controller(&settings), Vec::new(), HashSet::new());
        stored.extend(records::encode(&live.take_records()));
        for _ in 0..200 {
            let (before, validate_only) = (live.image().clone(), random.u8(..5) == 0);
            let outcome =
                live.unless_validating(validate_only, |live| run_random_command(live, &mut random));
            if outcome.is_err() || validate_only {
                assert_eq!(live.take_records(), [], "seed {seed}");
                assert_eq!(contents(live.image()), contents(&before), "seed {seed}");
            }
            let producer_id = live.allocate_producer_ids().start;
            if random.u8(..5) == 0 {
                // The disk is full: the records are lost, and nobody is told the id.
                live.take_records();
                live.revert_to(before);
                continue;
            }
            assert!(producer_ids.insert(producer_id), "seed {seed}");
            stored.extend(records::encode(&live.take_records()));

            if random.u8(..20) == 0 {
                stored = records::encode(&live.image().snapshot());
            }
            if random.u8(..10) == 0 {
                let mut replayed = empty_image(&settings);
                records::decode(&stored)
                    .unwrap()
                    .iter()
                    .for_each(|record| replayed.apply(record).unwrap());
                assert_eq!(contents(&replayed), contents(live.image()), "seed {seed}");
                live = Controller::new(replayed, ALONE, random.u64(..));
            }
        }
    }
}
