use std::collections::{BTreeMap, BTreeSet};

use ringlog_protocol::NodeId;

use super::*;

/// A broker for each letter, in the rack of that name.
fn racked(racks: &str) -> Rig {
    let mut rig = Rig::new(0);
    for (id, rack) in (1..).zip(racks.chars()) {
        rig.start(id, |registration| registration.rack = Some(rack.into()));
    }
    rig
}

fn place(rig: &mut Rig, name: &str, partitions: i32, replicas: i16) -> Vec<PartitionState> {
    let topic = rig.controller.create_topic(spread(name, partitions, replicas)).unwrap();
    topic.partitions.iter().cloned().collect()
}

fn tally(nodes: impl Iterator<Item = NodeId>) -> Vec<usize> {
    let mut counts = BTreeMap::new();
    nodes.for_each(|id| *counts.entry(id).or_default() += 1);
    counts.into_values().collect()
}

#[test]
fn replicas_and_leaders_are_even_and_so_are_the_next_leaders_of_each_broker() {
    for (mut rig, continuations) in [(Rig::new(6), 5), (racked("aabbcc"), 2)] {
        let all = place(&mut rig, "t", 60, 3);
        assert_eq!(tally(all.iter().map(|it| it.leader)), [10; 6]);
        assert_eq!(tally(all.iter().flat_map(|it| it.replicas.clone())), [30; 6]);
        let of_first =
            tally(all.iter().filter(|it| it.leader == NodeId(1)).map(|it| it.replicas[1]));
        assert!(of_first.len() >= continuations, "{of_first:?}");
    }
}

#[test]
fn small_topics_take_turns() {
    let mut rig = Rig::new(3);
    let leaders = (0..9).map(|number| place(&mut rig, &number.to_string(), 1, 1)[0].leader);
    assert_eq!(tally(leaders), [3; 3]);
}

#[test]
fn a_partition_uses_as_many_racks_as_it_can_and_no_broker_twice() {
    for (racks, rack_count) in [("aaaab", 2), ("abcabca", 3), ("aaa", 1)] {
        let mut rig = racked(racks);
        for replicas in 1..=racks.len() {
            for partition in place(&mut rig, &replicas.to_string(), 11, replicas as i16) {
                let nodes = BTreeSet::from_iter(partition.replicas);
                let used: BTreeSet<_> =
                    nodes.iter().map(|&id| racks.as_bytes()[id.0 as usize - 1]).collect();
                assert_eq!(
                    (nodes.len(), used.len()),
                    (replicas, replicas.min(rack_count)),
                    "{racks}"
                );
            }
        }
    }
}

#[test]
fn a_broker_that_is_down_gets_replicas_only_if_it_must_and_leads_none() {
    let mut rig = Rig::new(3);
    rig.lose(&[2]);
    assert!(place(&mut rig, "two", 4, 2).iter().all(|it| !it.replicas.contains(&NodeId(2))));
    assert!(
        place(&mut rig, "three", 4, 3)
            .iter()
            .all(|it| it.replicas[2] == NodeId(2) && !it.isr.contains(&NodeId(2)))
    );
    assert_eq!(
        code(rig.controller.create_topic(spread("four", 1, 4))),
        ErrorCode::INVALID_REPLICATION_FACTOR
    );
}
