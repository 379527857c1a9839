//! Tests of how nodes agree on a feature level. An older program is played by a node whose messages state no level.

use ringlog_protocol::NodeId;

use super::rig::Rig;

const ALL: &[i32] = &[1, 2, 3];

fn has_journal(rig: &mut Rig, id: i32) -> bool {
    rig.at(id).image.as_ref().expect("it serves").agreed_features().has_journal()
}

fn upgrade(rig: &mut Rig, id: i32) {
    rig.kill(id);
    rig.outdated.remove(&id);
    rig.start(id, ALL);
    rig.run(5000);
}

/// Three voters and the broker 4, of which node 1 leads.
fn with_outdated(ids: &[i32]) -> Rig {
    let mut rig = Rig::default();
    rig.outdated.extend(ids);
    (1..=4).for_each(|id| rig.start(id, ALL));
    rig.run(5000);
    rig
}

#[test]
fn a_new_cluster_has_the_level_in_its_first_image() {
    for voters in [&[1], ALL] {
        let mut rig = Rig::default();
        voters.iter().for_each(|&id| rig.start(id, voters));
        rig.run(5000);
        assert!(voters.iter().all(|&id| rig.at(id).has_journal_at_first));
    }
}

#[test]
fn the_level_waits_for_the_last_node_even_while_that_is_down() {
    let mut rig = with_outdated(&[3, 4]);
    upgrade(&mut rig, 3);
    rig.kill(4);
    rig.run(600_000);
    assert!(!has_journal(&mut rig, 1));
    rig.outdated.clear();
    rig.start(4, ALL);
    rig.run(5000);
    assert!((1..=4).all(|id| has_journal(&mut rig, id)));
}

#[test]
fn a_new_controller_knows_the_level_of_a_node_that_it_has_never_heard() {
    let mut rig = with_outdated(&[3]);
    assert!(!has_journal(&mut rig, 1));
    (1..=4).for_each(|id| rig.kill(id));
    rig.outdated.clear();
    ALL.iter().for_each(|&id| rig.start(id, ALL));
    rig.run(8000);
    assert!(has_journal(&mut rig, 1));
}

#[test]
fn an_outdated_node_neither_registers_nor_votes_once_the_level_is_agreed() {
    let mut rig = Rig::formed();
    rig.kill(3);
    rig.disks.remove(&3);
    rig.outdated.extend([3, 4]);
    [3, 4].into_iter().for_each(|id| rig.start(id, ALL));
    rig.run(20_000);
    assert_eq!(rig.at(1).node.voters(), [1, 2].map(NodeId));
    let image = rig.at(1).image.clone().unwrap();
    assert!(!image.is_active(NodeId(3)) && image.broker(NodeId(4)).is_none());
}
