use ringlog_metadata::records::{Record, TopicRecord};
use ringlog_metadata::{OFFSETS_TOPIC, Scope, records};
use ringlog_protocol::NodeId;

use super::*;
use crate::defaults::FORMING_WAIT;

/// Starts brokers whose files say nothing of replicas.
fn join(rig: &mut Rig, ids: &[i32]) {
    for &id in ids {
        rig.start(id, |it| (it.min_insync_replicas, it.min_insync_replicas_is_unset) = (1, true));
    }
}

fn formed(ids: &[i32]) -> Rig {
    let mut rig = Rig::new(0);
    join(&mut rig, ids);
    rig.wait(FORMING_WAIT, &[]);
    rig
}

/// The replicas and `min.insync.replicas` of a topic, which is created with the defaults if there is none.
fn shape(rig: &mut Rig, name: &str) -> (usize, i32) {
    let partition = &rig.controller.ensure_topic(name).unwrap().partitions[0];
    (partition.replicas.len(), partition.min_isr)
}

#[test]
fn a_topic_has_three_replicas_or_one_on_each_broker_and_needs_two_wherever_it_has_two() {
    for (ids, expected) in
        [(&[1][..], (1, 1)), (&[1, 2], (2, 2)), (&[1, 2, 3], (3, 2)), (&[1, 2, 3, 4], (3, 2))]
    {
        let mut rig = formed(ids);
        assert_eq!([shape(&mut rig, "t"), shape(&mut rig, OFFSETS_TOPIC)], [expected; 2]);
    }
}

#[test]
fn brokers_that_are_down_or_still_starting_cost_a_topic_no_replica() {
    let mut rig = Rig::new(0);
    join(&mut rig, &[1, 2]);
    assert_eq!(code(rig.controller.ensure_topic("t")), ErrorCode::LEADER_NOT_AVAILABLE);
    join(&mut rig, &[3]);
    rig.wait(FORMING_WAIT, &[3]);
    assert!(!rig.image().is_active(NodeId(3)));
    assert_eq!(shape(&mut rig, "t"), (3, 2));
}

#[test]
fn a_topic_that_was_short_of_brokers_gains_replicas_unless_somebody_has_chosen_them() {
    let mut rig = formed(&[1]);
    let short = rig.controller.ensure_topic("short").unwrap();
    rig.controller.add_partitions("short", 2, None).unwrap();
    let placed = rig.controller.ensure_topic("placed").unwrap().key(0);
    rig.controller.reassign(placed, &[NodeId(1)]).unwrap();
    let single = rig.controller.create_topic(spread("single", 1, 1)).unwrap().key(0);
    join(&mut rig, &[2, 3, 4]);
    let replicas = [short.key(0), short.key(1), placed, single]
        .map(|key| NodeId::to_wire(&rig.state(key).replicas));
    assert_eq!(replicas, [&[1, 2, 3][..], &[1, 2, 3], &[1], &[1]]);
    assert_eq!(rig.state(short.key(0)).min_isr, 1, "writes go on while the others fill");
    rig.set_isr(short.key(0), &[1, 2, 3]);
    assert_eq!(shape(&mut rig, "short"), (3, 2));
}

#[test]
fn a_minimum_of_one_holds_if_every_broker_asks_for_it() {
    let mut rig = formed(&[1, 2]);
    rig.start(1, |registration| registration.min_insync_replicas = 1);
    assert_eq!(shape(&mut rig, "t"), (2, 2));
    rig.start(2, |registration| registration.min_insync_replicas = 1);
    assert_eq!(shape(&mut rig, "t"), (2, 1));
}

#[test]
fn a_topic_of_format_2_keeps_a_minimum_of_one_until_the_cluster_is_given_another() {
    let mut rig = formed(&[1, 2, 3]);
    shape(&mut rig, "old");
    shape(&mut rig, "new");
    let mut snapshot = rig.image().snapshot();
    for record in &mut snapshot {
        if let Record::Topic(topic) = record
            && topic.name == "old"
        {
            topic.default_min_isr = TopicRecord::default().default_min_isr;
            topic.partitions[0].min_isr = 1;
        }
    }
    let mut image = empty_image(&[]);
    let stored = records::decode(&records::encode(&snapshot)).unwrap();
    stored.iter().for_each(|record| image.apply(record).unwrap());
    rig.controller.revert_to(image);
    join(&mut rig, &[3]);
    assert_eq!([shape(&mut rig, "old"), shape(&mut rig, "new")], [(3, 1), (3, 2)]);
    let cluster = ConfigResource::Brokers(Scope::Cluster);
    rig.controller.edit_settings(&cluster, set("min.insync.replicas", 2)).unwrap();
    assert_eq!(shape(&mut rig, "old"), (3, 2));
}

#[test]
fn a_retention_of_zero_is_for_single_topics_and_one_below_minus_one_for_brokers() {
    let mut rig = formed(&[1]);
    shape(&mut rig, "t");
    let (topic, cluster) =
        (ConfigResource::Topic("t".into()), ConfigResource::Brokers(Scope::Cluster));
    let mut edit = |of, name, value| code(rig.controller.edit_settings(of, set(name, value)));
    assert_eq!(edit(&cluster, "log.retention.ms", 0), ErrorCode::INVALID_CONFIG);
    assert_eq!(edit(&cluster, "log.retention.ms", -2), ErrorCode::NONE);
    assert_eq!(edit(&topic, "retention.ms", 0), ErrorCode::NONE);
    assert_eq!(edit(&topic, "retention.ms", -2), ErrorCode::INVALID_CONFIG);
}
