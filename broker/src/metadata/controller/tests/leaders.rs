use super::*;
use crate::metadata::controller::recovery::STRAGGLER_WAIT;

/// A partition on three nodes, led by the first.
fn replicated() -> (Rig, PartitionKey) {
    let mut rig = Rig::new(3);
    let key = rig.create(&[1, 2, 3]);
    (rig, key)
}

#[test]
fn a_proposal_counts_only_from_the_present_leader_and_for_the_present_state() {
    let (mut rig, key) = replicated();
    let good = rig.proposal(key, &[1, 2]);
    for (from, proposal, expected) in [
        (2, good.clone(), ErrorCode::INVALID_REQUEST),
        (1, rig.proposal(key, &[]), ErrorCode::INVALID_REQUEST),
        (1, rig.proposal(key, &[1, 2, 2]), ErrorCode::INVALID_REQUEST),
        (1, IsrProposal { index: 1, ..good.clone() }, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
        (1, IsrProposal { leader_epoch: 1, ..good.clone() }, ErrorCode::FENCED_LEADER_EPOCH),
        (1, rig.proposal(key, &[1, 2, 3]), ErrorCode::NONE),
        (1, good.clone(), ErrorCode::INVALID_UPDATE_VERSION),
    ] {
        assert_eq!(rig.submit(from, proposal), expected);
    }
    let outcomes = rig.controller.alter_partitions(1, rig.epoch(1) - 1, vec![good]);
    assert_eq!(outcomes[0].error_code, ErrorCode::STALE_BROKER_EPOCH);
    assert_eq!(rig.ranks(key), "1 [1, 2, 3] [] []");
}

#[test]
fn a_replica_that_is_fenced_or_has_restarted_since_it_caught_up_stays_out() {
    let (mut rig, key) = replicated();
    rig.lose(&[3]);
    let late = rig.proposal(key, &[1, 2, 3]);
    assert_eq!(rig.submit(1, late.clone()), ErrorCode::INELIGIBLE_REPLICA);
    rig.restart_uncleanly(3);
    assert_eq!(rig.submit(1, late), ErrorCode::INELIGIBLE_REPLICA);
    rig.set_isr(key, &[1, 2, 3]);
}

#[test]
fn a_leader_can_resign() {
    let (mut rig, key) = replicated();
    rig.set_isr(key, &[2, 3]);
    assert_eq!((rig.ranks(key).as_str(), rig.state(key).leader_epoch), ("2 [2, 3] [] []", 1));
}

#[test]
fn a_follower_can_take_itself_out_of_the_in_sync_set_and_change_nothing_else() {
    let (mut rig, key) = replicated();
    for isr in [&[1][..], &[2], &[1, 3], &[2, 3], &[1, 2, 3]] {
        assert_eq!(rig.submit(3, rig.proposal(key, isr)), ErrorCode::INVALID_REQUEST, "{isr:?}");
    }
    assert_eq!(rig.submit(3, rig.proposal(key, &[1, 2])), ErrorCode::NONE);
    for (from, isr) in [(3, &[1, 2][..]), (3, &[1]), (2, &[1, 3])] {
        assert_eq!(rig.submit(from, rig.proposal(key, isr)), ErrorCode::INVALID_REQUEST, "{isr:?}");
    }
    assert_eq!(rig.submit(2, rig.proposal(key, &[1])), ErrorCode::NONE);
    assert_eq!((rig.ranks(key).as_str(), rig.state(key).leader_epoch), ("1 [1] [2] []", 0));
}

#[test]
fn a_replica_that_left_while_the_high_watermark_stood_still_leads_before_one_that_crashed() {
    let (mut rig, key) = replicated();
    rig.lose(&[3]);
    rig.lose(&[2]);
    assert_eq!(rig.ranks(key), "1 [1] [2] []");
    rig.restart_uncleanly(1);
    rig.beat(3, false);
    [1, 3].into_iter().for_each(|id| rig.stand(key, id, 0, 5));
    rig.wait(STRAGGLER_WAIT, &[]);
    rig.stand(key, 1, 0, 5);
    assert_eq!(rig.ranks(key), "-1 [] [2] [1]");
    rig.restart_cleanly(2);
    assert_eq!(rig.ranks(key), "2 [2] [] [1]");
    rig.set_isr(key, &[2, 3]);
    assert_eq!(rig.ranks(key), "2 [2, 3] [] []");
}

#[test]
fn after_a_power_cut_the_longest_log_leads_once_all_have_said_where_they_end() {
    for (ends, winner) in [([(0, 9), (0, 8), (0, 7)], 1), ([(0, 9), (1, 4), (1, 5)], 3)] {
        let (mut rig, key) = replicated();
        rig.lose(&[1, 2, 3]);
        (1..=3).for_each(|id| rig.restart_uncleanly(id));
        rig.stand(key, 3, 7, 99);
        // What it said before this restart no longer holds.
        rig.restart_uncleanly(3);
        for (id, (epoch, offset)) in (1..).zip(ends) {
            assert_eq!(rig.state(key).leader, -1);
            rig.stand(key, id, epoch, offset);
        }
        assert_eq!((rig.state(key).leader, &*rig.state(key).isr), (winner, &[winner][..]));
    }
}

#[test]
fn a_replica_without_a_claim_is_waited_for_but_not_for_ever() {
    let (mut rig, key) = replicated();
    rig.lose(&[3]);
    (1..=2).for_each(|id| rig.restart_uncleanly(id));
    (1..=2).for_each(|id| rig.stand(key, id, 0, id.into()));
    assert_eq!(rig.ranks(key), "-1 [] [] [1, 2]");
    rig.wait(STRAGGLER_WAIT, &[]);
    rig.stand(key, 1, 0, 1);
    assert_eq!(rig.ranks(key), "2 [2] [] [1]");
}

#[test]
fn a_log_without_a_claim_wins_only_if_it_cannot_have_left_the_committed_history() {
    for (claim, log_epoch, winner) in [((0, 5), 0, 2), ((0, 5), 1, 1), ((-1, 0), 1, 2)] {
        let (mut rig, key) = replicated();
        rig.lose(&[1]);
        rig.lose(&[2]);
        rig.beat(1, false);
        rig.set_isr(key, &[1, 3]);
        rig.beat(2, false);
        rig.lose(&[1, 3]);
        [1, 3].into_iter().for_each(|id| rig.restart_uncleanly(id));
        [1, 3].into_iter().for_each(|id| rig.stand(key, id, claim.0, claim.1));
        rig.stand(key, 2, log_epoch, 6);
        assert_eq!(rig.state(key).leader, winner);
    }
}

#[test]
fn an_empty_disk_never_leads_by_itself() {
    for replicas in [&[1][..], &[1, 2]] {
        let mut rig = Rig::new(3);
        let key = rig.create(replicas);
        rig.configure("min.insync.replicas", 1);
        rig.set_isr(key, &[1]);
        rig.lose(&[1]);
        rig.start(1, |registration| registration.directory = Uuid::max());
        replicas.iter().for_each(|&id| rig.stand(key, id, id - 2, i64::from(id) - 1));
        assert_eq!(rig.ranks(key), "-1 [] [] []");
        rig.controller.elect_leader(key, Election::Unclean).unwrap();
        assert_eq!(Some(&rig.state(key).leader), replicas.last());
    }
}

#[test]
fn an_unclean_election_is_held_only_once_it_is_enabled() {
    let (mut rig, key) = replicated();
    rig.configure("min.insync.replicas", 1);
    rig.set_isr(key, &[1]);
    rig.lose(&[1]);
    (2..=3).for_each(|id| rig.stand(key, id, 0, id.into()));
    assert_eq!(rig.ranks(key), "-1 [] [1] []");
    rig.configure("unclean.leader.election.enable", true);
    assert_eq!(rig.ranks(key), "3 [3] [] []");
}

#[test]
fn leadership_returns_to_the_preferred_replica_once_it_is_in_sync() {
    for (is_automatic, leader) in [("true", 1), ("false", 2)] {
        let mut rig = Rig::with(3, &[("auto.leader.rebalance.enable", is_automatic)]);
        let key = rig.create(&[1, 2, 3]);
        rig.restart_cleanly(1);
        rig.wait(SESSION, &[]);
        let elect = |rig: &mut Rig| code(rig.controller.elect_leader(key, Election::Preferred));
        assert_eq!(elect(&mut rig), ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE);
        rig.set_isr(key, &[1, 2, 3]);
        rig.wait(SESSION, &[]);
        assert_eq!(rig.state(key).leader, leader);
        assert_eq!(elect(&mut rig) == ErrorCode::ELECTION_NOT_NEEDED, leader == 1);
        assert_eq!(rig.state(key).leader, 1);
    }
}
