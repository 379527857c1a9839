//! Tests of how nodes react to timeouts, closed connections, slow disks and lost disks.

use ringlog_controller::ControllerError;
use ringlog_datadir::DiskState;
use ringlog_protocol::NodeId;

use super::Change;
use super::rig::Rig;
use crate::FatalError;
use crate::node::JournalSpace;

const ALL: &[i32] = &[1, 2, 3];

/// Longer than any timeout.
const LONG_MS: u64 = 30_000;

fn active_brokers(rig: &mut Rig, id: i32) -> Vec<i32> {
    let image = rig.at(id).image.clone().unwrap();
    image.brokers().filter(|broker| broker.is_active()).map(|broker| broker.id.0).collect()
}

#[test]
fn the_death_of_the_active_controller_is_dealt_with_in_a_second_and_a_half() {
    let mut rig = Rig::formed();
    rig.kill(1);
    rig.run(1500);
    assert_eq!(active_brokers(&mut rig, 3), [2, 3]);
}

#[test]
fn a_silent_controller_is_replaced_and_serves_again_when_it_wakes() {
    let mut rig = Rig::formed();
    rig.at(1).is_paused = true;
    rig.run(1500);
    assert_eq!(rig.at(2).node.leader(), Some(NodeId(1)));
    rig.run(7000);
    assert_eq!(active_brokers(&mut rig, 3), [2, 3]);
    rig.at(1).is_paused = false;
    rig.run(1000);
    assert_eq!(active_brokers(&mut rig, 1), ALL);
}

#[test]
fn a_closed_connection_a_stalled_disk_or_a_frozen_machine_raises_no_alarm() {
    let mut rig = Rig::formed();
    ALL.iter().for_each(|&id| rig.at(id).changes.clear());
    let term = rig.disks[&1].hard_state.term;
    rig.at(1).node.connection_closed(NodeId(2));
    rig.at(2).node.connection_closed(NodeId(1));
    rig.run(LONG_MS);

    ALL.iter().for_each(|&id| rig.at(id).is_paused = true);
    rig.run(LONG_MS);
    ALL.iter().for_each(|&id| rig.at(id).is_paused = false);
    ALL.iter().for_each(|&id| rig.at(id).is_disk_stalled = true);
    rig.submit(2, &Change::create("t", 1));
    rig.run(10_000);
    assert_eq!(rig.at(2).replies, []);

    ALL.iter().for_each(|&id| rig.at(id).is_disk_stalled = false);
    rig.run(1000);
    assert_eq!(rig.at(2).replies, [Ok(())]);
    assert_eq!(rig.disks[&2].hard_state.term, term);
    assert!(rig.at(3).changes.iter().all(|changes| !changes.brokers));
}

#[test]
fn a_decision_that_was_never_committed_is_not_reported_as_made() {
    let mut rig = Rig::formed();
    rig.start(4, ALL);
    rig.run(1000);
    ALL.iter().for_each(|&id| rig.at(id).is_disk_stalled = true);
    rig.submit(4, &Change::create("t", 1));
    ALL.iter().for_each(|&id| rig.kill(id));
    ALL.iter().for_each(|&id| rig.start(id, ALL));
    rig.run(5000);
    assert_eq!(rig.at(4).replies, [Err(ControllerError::Busy)]);
    assert_eq!(rig.topics(4), [""; 0]);
}

#[test]
fn empty_voters_wait_for_the_one_that_has_data_whatever_its_id() {
    for old in 1..=3 {
        let mut rig = Rig::default();
        rig.start(old, &[old]);
        rig.run(1000);
        rig.submit(old, &Change::create("t", 1));
        rig.kill(old);

        ALL.iter().filter(|&&id| id != old).for_each(|&id| rig.start(id, ALL));
        rig.run(LONG_MS);
        assert!(ALL.iter().all(|id| *id == old || rig.disks[id].snapshot.index == 0));
        rig.start(old, ALL);
        rig.run(2000);
        for &id in ALL {
            assert_eq!(rig.topics(id), ["t"]);
            assert_eq!(rig.at(id).node.voters(), NodeId::from_wire(ALL));
        }
    }
}

#[test]
fn a_voter_on_a_new_disk_cannot_help_to_lose_what_its_old_disk_held() {
    let mut rig = Rig::formed();
    rig.kill(3);
    rig.submit(1, &Change::create("t", 1));
    assert_eq!(rig.at(1).replies, [Ok(())]);
    rig.kill(1);
    rig.kill(2);
    rig.disks.remove(&2);

    rig.start(2, ALL);
    rig.start(3, ALL);
    rig.run(LONG_MS);
    assert_eq!(rig.at(3).node.leader(), None);
    rig.start(1, ALL);
    rig.run(10_000);
    rig.kill(1);
    rig.run(2000);
    rig.submit(2, &Change::create("u", 1));
    assert_eq!(rig.topics(3), ["t", "u"]);
}

#[test]
fn a_learner_gets_no_vote_until_it_has_stored_the_log() {
    let mut rig = Rig::formed();
    rig.kill(3);
    rig.disks.remove(&3);
    rig.start(3, ALL);
    rig.at(3).is_disk_stalled = true;
    rig.run(LONG_MS);
    assert_eq!(rig.at(1).node.voters(), [1, 2].map(NodeId));
    rig.at(3).is_disk_stalled = false;
    rig.run(2000);
    assert_eq!(rig.at(1).node.voters(), NodeId::from_wire(ALL));
}

#[test]
fn a_disk_that_has_gone_back_in_time_rejoins_as_a_new_member() {
    let mut rig = Rig::formed();
    let backup = rig.disks[&2].clone();
    rig.submit(1, &Change::create("t", 1));
    rig.kill(2);
    rig.disks.insert(2, backup.clone());
    rig.start(2, ALL);
    rig.run(6000);
    assert_eq!(
        (rig.topics(2), rig.at(2).node.voters()),
        (vec!["t".to_owned()], NodeId::from_wire(ALL))
    );
    assert_ne!(rig.disks[&2].member(), backup.member());
}

#[test]
fn a_snapshot_of_a_broker_from_a_time_without_changes_is_known_to_be_old() {
    let mut rig = Rig::formed();
    rig.start(4, ALL);
    rig.run(2000);
    let backup = rig.disks[&4].clone();
    rig.run(6000);
    rig.kill(4);
    rig.disks.insert(4, backup.clone());
    rig.start(4, ALL);
    rig.run(8000);
    assert_eq!(active_brokers(&mut rig, 4), [1, 2, 3, 4]);
    assert_ne!(rig.disks[&4].member(), backup.member());
}

#[test]
fn files_that_were_only_moved_keep_their_vote_once_every_voter_has_answered() {
    let mut rig = Rig::formed();
    ALL.iter().for_each(|&id| rig.kill(id));
    let member = rig.disks[&2].member();
    rig.disks.values_mut().for_each(|stored| stored.is_copy = true);
    [1, 2].into_iter().for_each(|id| rig.start(id, ALL));
    rig.run(LONG_MS);
    assert_eq!(rig.at(1).node.leader(), None);
    rig.start(3, ALL);
    rig.run(3000);
    assert_eq!(active_brokers(&mut rig, 2), ALL);
    assert_eq!((rig.disks[&2].member(), rig.disks[&2].is_copy), (member, false));
}

#[test]
fn a_copy_does_not_wait_for_an_absent_voter_while_the_others_have_a_majority() {
    let (mut rig, five) = (Rig::default(), &[1, 2, 3, 4, 5]);
    five.iter().for_each(|&id| rig.start(id, five));
    rig.run(3000);
    [4, 5].into_iter().for_each(|id| rig.kill(id));
    rig.disks.get_mut(&4).unwrap().is_copy = true;
    rig.start(4, five);
    rig.run(12_000);
    assert_eq!(active_brokers(&mut rig, 4), [1, 2, 3, 4]);
}

#[test]
fn a_node_that_holds_what_the_others_have_lost_says_so_and_keeps_it() {
    let mut rig = Rig::formed();
    rig.kill(3);
    let backup = rig.disks[&2].clone();
    for name in ["t", "u"] {
        rig.submit(1, &Change::create(name, 1));
    }
    [1, 2].into_iter().for_each(|id| rig.kill(id));
    rig.disks.insert(2, backup);
    [2, 3].into_iter().for_each(|id| rig.start(id, ALL));
    rig.run(10_000);
    rig.start(1, ALL);
    rig.run(2000);
    assert_eq!(rig.at(1).fatal, Some(FatalError::Diverged));
}

#[test]
fn a_disk_that_keeps_stalling_is_kept_out_for_longer_each_time() {
    let mut rig = Rig::formed();
    let absences = [(); 4].map(|()| {
        rig.at(3).node.set_disk(DiskState::Hung);
        rig.run(500);
        assert_eq!(active_brokers(&mut rig, 1), [1, 2]);
        rig.at(3).node.set_disk(DiskState::Healthy);
        (1..).find(|_| {
            rig.run(1000);
            active_brokers(&mut rig, 1) == ALL
        })
    });
    assert!(absences[0] <= Some(2) && absences[3] >= Some(8), "{absences:?}");
}

#[test]
fn disks_that_stall_together_cost_no_broker_its_place() {
    let mut rig = Rig::formed();
    rig.at(3).changes.clear();
    for state in [DiskState::Hung, DiskState::Healthy] {
        for &id in ALL {
            rig.at(id).is_disk_stalled = state == DiskState::Hung;
            rig.at(id).node.set_disk(state);
        }
        rig.run(LONG_MS);
    }
    assert!(rig.at(3).changes.iter().all(|changes| !changes.brokers));
}

#[test]
fn a_snapshot_deletes_a_topic_before_it_creates_one_of_the_same_name() {
    let mut rig = Rig::formed();
    rig.submit(1, &Change::create("t", 1));
    let old = rig.at(3).image.as_ref().unwrap().topic("t").unwrap().id;
    let disk_of_three = rig.disks[&3].snapshot.index;
    rig.at(3).changes.clear();
    // More entries than the leader sends without an answer.
    rig.at(3).is_paused = true;
    (0..100).for_each(|round| rig.submit(1, &Change::note("t", round.to_string())));
    for change in [Change::delete("t"), Change::create("t", 2), Change::create("u", 1)] {
        rig.at(1).node.connection_closed(NodeId(3));
        rig.submit(1, &change);
        rig.compact(1);
    }
    rig.at(3).is_paused = false;
    rig.run(2000);
    assert!(rig.disks[&3].snapshot.index > disk_of_three, "no snapshot was sent");
    assert_eq!(rig.topics(3), ["t", "u"]);
    let deleting = rig.at(3).changes.iter().find(|changes| changes.deleted == [old]).unwrap();
    assert!(deleting.created.is_empty());

    rig.kill(1);
    rig.start(1, ALL);
    rig.run(3000);
    assert_eq!(rig.topics(1), ["t", "u"]);
}

#[test]
fn voters_follow_a_rolling_change_of_the_list() {
    let mut rig = Rig::formed();
    let five = &[1, 2, 3, 4, 5];
    let roll = |rig: &mut Rig, ids: &[i32], voters: &[i32]| {
        for &id in ids {
            rig.kill(id);
            rig.start(id, voters);
            rig.run(5000);
            assert!(rig.at(id).image.is_some(), "node {id} does not serve");
        }
    };
    roll(&mut rig, &[4, 5, 1, 2, 3], five);
    assert_eq!(rig.at(1).node.voters(), NodeId::from_wire(five));
    roll(&mut rig, &[3, 4, 5, 1, 2], &[3, 4, 5]);
    assert_eq!(rig.at(1).node.voters(), [3, 4, 5].map(NodeId));
    assert_eq!(active_brokers(&mut rig, 1), five);
}

#[test]
fn without_space_topics_can_be_deleted_and_not_created() {
    let mut rig = Rig::formed();
    rig.submit(2, &Change::create("t", 1));
    rig.at(1).node.set_journal_space(JournalSpace { growth_bytes: 0, ..JournalSpace::unlimited() });
    rig.submit(2, &Change::create("u", 1));
    rig.submit(2, &Change::delete("t"));
    assert!(matches!(rig.at(2).replies[..], [Ok(()), Err(ControllerError::Storage(_)), Ok(())]));
    rig.at(1).node.set_journal_space(JournalSpace::unlimited());
    rig.submit(2, &Change::create("u", 1));
    assert_eq!(rig.topics(3), ["u"]);
}
