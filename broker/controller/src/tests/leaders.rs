use ringlog_protocol::{LeaderEpoch, NodeId, Offset};
use ringlog_replica::{LogView, Replica, proposal_without_log};
use ringlog_storage::Epochs;

use super::*;
use crate::recovery::OTHER_REPLICAS_WAIT;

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
        (
            1,
            IsrProposal { leader_epoch: LeaderEpoch(1), ..good.clone() },
            ErrorCode::FENCED_LEADER_EPOCH,
        ),
        (1, rig.proposal(key, &[1, 2, 3]), ErrorCode::NONE),
        (1, good.clone(), ErrorCode::INVALID_UPDATE_VERSION),
    ] {
        assert_eq!(rig.submit(from, proposal), expected);
    }
    let outcomes = rig.controller.alter_partitions(NodeId(1), rig.epoch(1) - 1, vec![good]);
    assert_eq!(outcomes[0], ErrorCode::STALE_BROKER_EPOCH);
    assert_eq!(rig.replica_sets(key), "1 [1, 2, 3] [] []");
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
    assert_eq!(
        (rig.replica_sets(key).as_str(), rig.state(key).leader_epoch),
        ("2 [2, 3] [] []", LeaderEpoch(1))
    );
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
    assert_eq!(
        (rig.replica_sets(key).as_str(), rig.state(key).leader_epoch),
        ("1 [1] [2] []", LeaderEpoch(0))
    );
}

#[test]
fn a_replica_that_left_while_the_high_watermark_stood_still_leads_before_one_that_crashed() {
    let (mut rig, key) = replicated();
    rig.lose(&[3]);
    rig.lose(&[2]);
    assert_eq!(rig.replica_sets(key), "1 [1] [2] []");
    rig.restart_uncleanly(1);
    rig.beat(3, false);
    [1, 3].into_iter().for_each(|id| rig.report_log(key, id, 0, 5));
    rig.wait(OTHER_REPLICAS_WAIT, &[]);
    rig.report_log(key, 1, 0, 5);
    assert_eq!(rig.replica_sets(key), "-1 [] [2] [1]");
    rig.restart_cleanly(2);
    assert_eq!(rig.replica_sets(key), "2 [2] [] [1]");
    rig.set_isr(key, &[2, 3]);
    assert_eq!(rig.replica_sets(key), "2 [2, 3] [] []");
}

#[test]
fn after_a_power_cut_the_longest_log_leads_once_all_have_said_where_they_end() {
    for (ends, winner) in [([(0, 9), (0, 8), (0, 7)], 1), ([(0, 9), (1, 4), (1, 5)], 3)] {
        let (mut rig, key) = replicated();
        rig.lose(&[1, 2, 3]);
        (1..=3).for_each(|id| rig.restart_uncleanly(id));
        rig.report_log(key, 3, 7, 99);
        // What it said before this restart no longer holds.
        rig.restart_uncleanly(3);
        for (id, (epoch, offset)) in (1..).zip(ends) {
            assert_eq!(rig.state(key).leader, NodeId::NONE);
            rig.report_log(key, id, epoch, offset);
        }
        assert_eq!(
            (rig.state(key).leader, &*rig.state(key).isr),
            (NodeId(winner), &[NodeId(winner)][..])
        );
    }
}

#[test]
fn a_replica_outside_the_last_known_set_is_waited_for_but_not_for_ever() {
    let (mut rig, key) = replicated();
    rig.lose(&[3]);
    (1..=2).for_each(|id| rig.restart_uncleanly(id));
    (1..=2).for_each(|id| rig.report_log(key, id, 0, id.into()));
    assert_eq!(rig.replica_sets(key), "-1 [] [] [1, 2]");
    rig.wait(OTHER_REPLICAS_WAIT, &[]);
    rig.report_log(key, 1, 0, 1);
    assert_eq!(rig.replica_sets(key), "2 [2] [] [1]");
}

/// Reports a log that has `digest` and ends earlier on a later node. If it has `asked` other logs, by node and digest,
/// it has a hole.
fn report_repair(rig: &mut Rig, key: PartitionKey, (id, digest): (i32, i32), asked: &[(i32, i32)]) {
    let hole = Some(Offset(0)..Offset(3)).filter(|_| !asked.is_empty());
    let proposal = IsrProposal {
        log_epoch: LeaderEpoch(0),
        log_end_offset: Offset(10 - i64::from(id)),
        log_digest: digest,
        holes: hole.into_iter().map(Into::into).collect(),
        lacking: asked.iter().map(|it| NodeId(it.0)).collect(),
        lacking_digests: asked.iter().map(|it| it.1).collect(),
        ..rig.proposal(key, &[])
    };
    assert_eq!(rig.submit(id, proposal), ErrorCode::NONE);
}

#[test]
fn a_hole_is_given_up_only_once_every_replica_has_asked_the_others_as_they_are_now() {
    for (is_unclean, is_second_repaired) in
        [(false, false), (false, true), (true, false), (true, true)]
    {
        let (mut rig, key) = replicated();
        rig.lose(&[1, 2, 3]);
        (1..=3).for_each(|id| rig.restart_uncleanly(id));
        report_repair(&mut rig, key, (1, 10), &[(2, 20), (3, 30)]);
        report_repair(&mut rig, key, (2, 20), &[(1, 10)]);
        report_repair(&mut rig, key, (3, 30), &[]);
        rig.configure("unclean.leader.election.enable", is_unclean);
        assert_eq!(rig.state(key).leader, NodeId::NONE, "node 2 has yet to ask node 3");
        if is_second_repaired {
            report_repair(&mut rig, key, (2, 21), &[]);
            assert_eq!(rig.state(key).leader, NodeId::NONE, "node 1 has yet to ask node 2 again");
            report_repair(&mut rig, key, (1, 10), &[(2, 21), (3, 30)]);
        } else {
            report_repair(&mut rig, key, (2, 20), &[(1, 10), (3, 30)]);
        }
        assert_eq!(rig.state(key).leader, NodeId(1));
        assert!(rig.state(key).has_lost(&(Offset(0)..Offset(3))));
    }
}

/// The epoch of each of a log's records, and its high watermark.
type ReportedLog = (&'static [i32], i64);

/// The leader once nodes 1 and 2, which were the last in sync, and then 3 and 4 have reported their logs. The last
/// leader's epoch was 4.
fn winner_among(logs: [ReportedLog; 4]) -> i32 {
    winner_since(-1, logs)
}

fn winner_since(unclean_epoch: i32, logs: [ReportedLog; 4]) -> i32 {
    elected_since(unclean_epoch, logs).leader.0
}

/// Stands for a record that has been deleted, and whose epoch is forgotten.
const GONE: i32 = -1;

/// Stands for a record at the log's end that it knows it has lost.
const LOST: i32 = -2;

fn elected_since(unclean_epoch: i32, logs: [ReportedLog; 4]) -> PartitionState {
    let mut rig = Rig::new(4);
    let key = rig.create(&[1, 2, 3, 4]);
    rig.set_isr(key, &[1, 2]);
    for leader in [2, 1, 2, 1] {
        rig.set_isr(key, &[leader]);
        rig.set_isr(key, &[1, 2]);
    }
    rig.controller.change_partition(
        key,
        PartitionState { unclean_epoch: LeaderEpoch(unclean_epoch), ..rig.state(key).clone() },
    );
    rig.lose(&[1, 2]);
    (1..=2).for_each(|id| rig.restart_uncleanly(id));
    assert_eq!(
        (rig.replica_sets(key).as_str(), rig.state(key).leader_epoch),
        ("-1 [] [] [1, 2]", LeaderEpoch(5))
    );
    for (id, (records, high_watermark)) in (1..).zip(logs) {
        let mut epochs = Epochs::default();
        (0..)
            .zip(records)
            .filter(|&(_, &epoch)| epoch > GONE)
            .for_each(|(offset, &epoch)| epochs.begin(LeaderEpoch(epoch), Offset(offset)));
        let end_offset = Offset(records.iter().filter(|&&epoch| epoch != LOST).count() as i64);
        let hole = Some(end_offset..Offset(records.len() as i64)).filter(|hole| !hole.is_empty());
        let log = LogView::whole(end_offset, &epochs);
        let mut replica = Replica::new(key, NodeId(id), 0, Offset(high_watermark));
        replica.assign(rig.state(key), log, 0);
        let proposal = replica.propose(rig.controller.image(), log, 0).unwrap();
        let holes = hole.into_iter().map(Into::into).collect();
        assert_eq!(rig.submit(id, IsrProposal { holes, ..proposal }), ErrorCode::NONE);
    }
    rig.state(key).clone()
}

#[test]
fn another_log_wins_only_if_it_continues_the_best_last_known_log() {
    let cases: [(&[i32], ReportedLog, i32); 9] = [
        (&[0, 0], (&[0, 0, 0], 0), 3),
        (&[0, 0], (&[0, 0, 1], 0), 3),
        (&[0, 0], (&[0, 0, 0, 1, 2, 3], 0), 3),
        (&[0, 0], (&[0, 0, 1, 2, 3], 4), 3),
        (&[], (&[1], 0), 3),
        (&[0, 0], (&[0, 1, 1], 1), 1),
        (&[0, 2], (&[0, 1, 3], 1), 1),
        (&[0, 2], (&[0, 0, 0], 1), 1),
        // It has a record from the last leader, so the last known log's second record was never committed.
        (&[0, 0], (&[0, 4], 0), 3),
    ];
    for (claim, other, winner) in cases {
        let logs = [(claim, 0), (&[], 0), other, (&[], 0)];
        assert_eq!(winner_among(logs), winner, "{logs:?}");
    }
}

#[test]
fn of_two_branches_the_later_wins_unless_the_other_is_known_to_be_committed() {
    for (high_watermark, winner) in [(1, 3), (2, 4)] {
        let logs: [ReportedLog; 4] =
            [(&[0], 0), (&[], 0), (&[0, 1, 1], 1), (&[0, 0], high_watermark)];
        assert_eq!(winner_among(logs), winner);
    }
}

#[test]
fn a_history_that_an_unclean_election_gave_up_does_not_displace_the_one_that_followed() {
    let logs: [ReportedLog; 4] = [(&[0, 2], 0), (&[], 0), (&[0, 1, 1, 1], 4), (&[], 0)];
    assert_eq!((winner_since(2, logs), winner_among(logs)), (1, 3));
}

/// A log that starts at offset 4, has lost offsets 4 and 5, and so knows no epoch.
const EMPTIED: ReportedLog = (&[GONE, GONE, GONE, GONE, LOST, LOST], 4);

/// The leader, the number of offsets that are recorded as lost, and whether the election counts as clean.
fn outcome(unclean_epoch: i32, logs: [ReportedLog; 4]) -> (i32, i64, bool) {
    let state = elected_since(unclean_epoch, logs);
    let lost = state.lost_offsets().map(|lost| lost.end.0 - lost.start.0).sum();
    (state.leader.0, lost, state.unclean_epoch == LeaderEpoch(unclean_epoch))
}

#[test]
fn a_log_that_has_lost_all_its_records_does_not_displace_a_log_that_is_known_to_have_them() {
    let cases: [([ReportedLog; 3], i32); 5] = [
        ([(&[0; 6], 0), (&[0], 0), (&[], 0)], 2),
        // It has a record from the last leader.
        ([(&[], 0), (&[0, 0, 4, 4, 4, 4], 1), (&[], 0)], 3),
        // Its own high watermark, or another's, is past the empty log's start.
        ([(&[0], 0), (&[0; 6], 4), (&[], 0)], 3),
        ([(&[0], 0), (&[0; 6], 0), (&[0; 4], 4)], 3),
        // Node 3 lacks committed records, so what it has written since proves nothing.
        ([(&[0; 6], 0), (&[0, 4], 1), (&[], 0)], 2),
    ];
    for ([second, third, fourth], winner) in cases {
        let logs = [EMPTIED, second, third, fourth];
        assert_eq!(outcome(-1, logs), (winner, 0, true), "{logs:?}");
    }
}

#[test]
fn a_log_that_ends_before_an_empty_one_starts_does_not_displace_it() {
    let empty: ReportedLog = (&[GONE; 4], 4);
    for high_watermark in [0, 2] {
        let short: ReportedLog = (&[0; 3], high_watermark);
        assert_eq!(outcome(-1, [empty, (&[0], 0), short, (&[], 0)]), (1, 0, true));
        assert_eq!(outcome(-1, [short, (&[0], 0), empty, (&[], 0)]), (3, 0, true));
    }
}

#[test]
fn an_empty_log_wins_over_one_that_may_have_diverged_before_its_start_and_the_loss_is_recorded() {
    let seconds: [ReportedLog; 4] = [(&[0, 3, 3], 0), (&[0, 3, 3], 3), (&[0], 1), (&[], 0)];
    for second in seconds {
        for high_watermark in [0, 1] {
            let logs = [EMPTIED, second, (&[0; 7], high_watermark), (&[], 0)];
            assert_eq!(outcome(-1, logs), (1, 2, false), "{logs:?}");
        }
    }
}

#[test]
fn a_log_that_lacks_committed_records_does_not_rule_out_the_one_that_has_them() {
    let left_behind: ReportedLog = (&[GONE, GONE, GONE, GONE, 1, 1, 1], 4);
    assert_eq!(outcome(-1, [(&[0, 0, 4], 3), (&[0], 0), left_behind, (&[], 0)]), (1, 0, false));
}

#[test]
fn a_log_that_is_too_short_to_win_still_shows_what_was_committed() {
    assert_eq!(outcome(-1, [EMPTIED, (&[0; 7], 1), (&[0, 3, 3], 3), (&[], 0)]), (1, 2, false));
}

#[test]
fn a_history_that_an_unclean_election_gave_up_does_not_win_because_a_log_knows_no_epoch() {
    assert_eq!(outcome(2, [EMPTIED, (&[0, 2], 0), (&[0; 7], 7), (&[], 0)]), (1, 2, false));
    assert_eq!(winner_since(2, [(&[0, 2], 0), (&[], 0), (&[GONE; 4], 4), (&[], 0)]), 1);
}

#[test]
fn a_lone_leader_whose_log_is_out_of_service_gives_way_to_an_eligible_replica_that_runs() {
    let (mut rig, key) = replicated();
    rig.lose(&[3]);
    rig.lose(&[2]);
    let report_offline = |rig: &mut Rig, id| {
        Some(rig.submit(id, proposal_without_log(key, NodeId(id), rig.state(key))?))
    };
    assert_eq!(report_offline(&mut rig, 1), Some(ErrorCode::INVALID_REQUEST));
    rig.restart_cleanly(2);
    assert_eq!(rig.replica_sets(key), "1 [1] [2] []");
    assert_eq!(report_offline(&mut rig, 1), Some(ErrorCode::NONE));
    assert_eq!(rig.replica_sets(key), "2 [2] [] [1]");
    assert_eq!([1, 2].map(|id| report_offline(&mut rig, id)), [None, None]);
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
        replicas.iter().for_each(|&id| rig.report_log(key, id, id - 2, i64::from(id) - 1));
        assert_eq!(rig.replica_sets(key), "-1 [] [] []");
        rig.controller.elect_leader(key, ElectionType::Unclean).unwrap();
        assert_eq!(Some(&rig.state(key).leader.0), replicas.last());
    }
}

#[test]
fn an_unclean_election_is_held_only_once_it_is_enabled() {
    let (mut rig, key) = replicated();
    rig.configure("min.insync.replicas", 1);
    rig.set_isr(key, &[1]);
    rig.lose(&[1]);
    (2..=3).for_each(|id| rig.report_log(key, id, 0, id.into()));
    assert_eq!(rig.replica_sets(key), "-1 [] [1] []");
    rig.configure("unclean.leader.election.enable", true);
    assert_eq!(rig.replica_sets(key), "3 [3] [] []");
}

#[test]
fn leadership_returns_to_the_preferred_replica_once_it_is_in_sync() {
    for (is_automatic, leader) in [("true", 1), ("false", 2)] {
        let mut rig = Rig::with(3, &[("auto.leader.rebalance.enable", is_automatic)]);
        let key = rig.create(&[1, 2, 3]);
        rig.restart_cleanly(1);
        rig.wait(SESSION, &[]);
        let elect = |rig: &mut Rig| code(rig.controller.elect_leader(key, ElectionType::Preferred));
        assert_eq!(elect(&mut rig), ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE);
        rig.set_isr(key, &[1, 2, 3]);
        rig.wait(SESSION, &[]);
        rig.complete_transfer(key);
        assert_eq!(rig.state(key).leader, NodeId(leader));
        assert_eq!(elect(&mut rig) == ErrorCode::ELECTION_NOT_NEEDED, leader == 1);
        rig.complete_transfer(key);
        assert_eq!(rig.state(key).leader, NodeId(1));
    }
}
