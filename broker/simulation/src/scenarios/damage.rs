//! A scenario for each safeguard that concerns damaged logs or planned changes, on the same cluster as the
//! [others](super).

use ringlog_protocol::{NodeId, Offset};

use super::*;
use crate::checker::Violation::Diverged;

impl Scenario {
    /// Writes with `acks=all`, and waits until every running node has synced that and knows it to be committed.
    fn commit(&mut self, leader: NodeId, count: usize) -> Outcome {
        let wanted = self.cluster.env.checker.acknowledged + count;
        (0..count).for_each(|_| self.write(leader, ACKS_ALL));
        self.await_acknowledged(wanted)?;
        self.wait_a_moment()?;
        let running: Vec<_> =
            [N1, N2, N3].into_iter().filter(|node| self.cluster.hosts[node].is_up()).collect();
        running.into_iter().for_each(|node| self.sync(node));
        Ok(())
    }

    fn stop(&mut self, node: NodeId) -> Outcome {
        self.cluster.stop(node);
        self.cluster.run_until("the node has stopped", |cluster| !cluster.hosts[&node].is_up())
    }

    fn lose(&mut self, node: NodeId, offsets: std::ops::Range<Offset>) {
        self.cluster.corrupt(node, self.key, offsets, true);
    }

    fn losses(&self) -> Vec<(i64, i64)> {
        let state = self.cluster.state(self.key).unwrap();
        state.lost_offsets().map(|lost| (lost.start.0, lost.end.0)).collect()
    }
}

#[test]
fn a_short_log_does_not_lead_on_its_clean_stop() {
    needs_safeguard(Safeguard::ReportDamage, Lost { node: N1, offset: Offset(2) }, |scenario| {
        scenario.commit(N1, 3)?;
        [N3, N2, N1].into_iter().try_for_each(|node| scenario.stop(node))?;
        scenario.lose(N1, Offset(2)..Offset(3));
        scenario.cluster.start(N1);
        scenario
            .cluster
            .run_until("node 1 serves", |cluster| cluster.hosts[&N1].image().is_some())?;
        scenario.wait_a_moment()
    });
}

#[test]
fn what_a_follower_said_before_it_was_damaged_does_not_take_it_back_in() {
    needs_safeguard(
        Safeguard::FenceDamagedReplica,
        Lost { node: N3, offset: Offset(1) },
        |scenario| {
            scenario.commit(N1, 2)?;
            scenario.cut(data(N1, N3));
            scenario.stall(data(N3, N1));
            scenario.wait_a_moment()?;
            scenario.lose(N3, Offset(1)..Offset(2));
            scenario.await_in_sync(&[N1, N2])?;
            scenario.heal(data(N3, N1));
            scenario.wait_a_moment()?;
            scenario.kill_all_but_the_third()
        },
    );
}

#[test]
fn a_hole_is_not_filled_from_a_log_that_has_diverged() {
    needs_safeguard(
        Safeguard::MatchPatchByEpoch,
        Diverged { node: N2, offset: Offset(0) },
        |scenario| {
            scenario.isolate(N1);
            scenario.write(N1, Acks::Leader);
            scenario.await_leader(N2)?;
            scenario.commit(N2, 2)?;
            scenario.isolate(N3);
            [data(N1, N2), data(N2, N1)].into_iter().for_each(|path| scenario.heal(path));
            scenario.lose(N2, Offset(0)..Offset(1));
            scenario.cluster.run_for(1000)
        },
    );
}

#[test]
fn nothing_is_given_up_while_a_replica_that_may_have_it_is_away() {
    needs_safeguard(Safeguard::AwaitIntactCopy, Lost { node: N1, offset: Offset(1) }, |scenario| {
        scenario.commit(N1, 3)?;
        scenario.stop(N3)?;
        scenario.lose(N1, Offset(1)..Offset(2));
        scenario.lose(N2, Offset(1)..Offset(2));
        scenario.cluster.run_for(15_000)
    });
}

#[test]
fn a_replica_that_had_nothing_is_asked_again_once_it_has_filled_its_own_hole() {
    let outcome = play(|scenario| {
        scenario.commit(N1, 2)?;
        scenario.stop(N3)?;
        scenario.commit(N1, 1)?;
        scenario.stop(N2)?;
        scenario.stop(N1)?;
        [N1, N2].into_iter().for_each(|node| scenario.lose(node, Offset(1)..Offset(2)));
        // Node 1 wins, and can get the record only by way of node 2.
        [data(N1, N3), data(N2, N3)].into_iter().for_each(|path| scenario.cut(path));
        [N1, N2, N3].into_iter().for_each(|node| scenario.cluster.start(node));
        scenario.cluster.run_for(3000)?;
        assert_eq!(scenario.cluster.state(scenario.key).unwrap().leader, NO_LEADER);
        scenario.heal(data(N2, N3));
        scenario.cluster.run_for(3000)?;
        assert_eq!(scenario.cluster.log(N1, scenario.key).unwrap().holes(), []);
        assert_eq!(scenario.losses(), []);
        Ok(())
    });
    assert_eq!(outcome, Ok(()));
}

#[test]
fn offsets_that_every_replica_has_lost_are_named_and_not_used_again() {
    needs_safeguard(Safeguard::SkipLostOffsets, Lost { node: N1, offset: Offset(2) }, |scenario| {
        scenario.cluster.env.checker.allows_named_losses = true;
        scenario.commit(N1, 4)?;
        for node in [N1, N2, N3] {
            scenario.cluster.corrupt(node, scenario.key, Offset(0)..Offset(1), false);
            scenario.lose(node, Offset(2)..Offset(4));
        }
        scenario.await_leader(N1)?;
        assert_eq!(scenario.losses(), [(0, 1), (2, 4)]);
        Ok(())
    });
}

#[test]
fn an_emptied_log_wins_over_one_that_it_cannot_be_compared_with_and_the_loss_is_named() {
    let outcome = play(|scenario| {
        let key = scenario.key;
        (0..4).for_each(|_| scenario.write(N1, ACKS_ALL));
        scenario.await_acknowledged(4)?;
        scenario.wait_a_moment()?;
        // It keeps its records, but not its high watermark.
        scenario.cluster.kill(N3);
        for node in [N1, N2] {
            let driver = scenario.cluster.hosts.get_mut(&node).unwrap().working_driver().unwrap();
            driver.flush(key, false, &mut scenario.cluster.env);
        }
        scenario.await_in_sync(&[N1, N2])?;
        for node in [N2, N1] {
            let driver = scenario.cluster.hosts.get_mut(&node).unwrap().working_driver().unwrap();
            driver.inspect(key, |log, it| log.delete_records_before(it, Offset(2))?.run()).unwrap();
            scenario.lose(node, Offset(0)..Offset(4));
        }
        scenario.cluster.start(N3);
        scenario.cluster.run_for(5000)?;
        assert_eq!(scenario.losses(), [(2, 4)]);
        Ok(())
    });
    assert_eq!(outcome, Ok(()));
}

#[test]
fn a_follower_keeps_committed_records_from_a_leader_that_does_not_know_it_is_short() {
    let script = |scenario: &mut Scenario| {
        scenario.commit(N1, 3)?;
        [N3, N2, N1].into_iter().try_for_each(|node| scenario.stop(node))?;
        // Nothing on the node shows that, so for a moment it does lead.
        scenario.cluster.env.checker.excused_leader = Some(N1);
        scenario.cluster.hosts.get_mut(&N1).unwrap().lose_without_trace(scenario.key);
        scenario.cluster.start(N1);
        scenario.await_leader(N1)?;
        scenario.write(N1, Acks::Leader);
        scenario.cluster.start(N2);
        scenario.cluster.run_for(3000)?;
        assert_eq!(scenario.losses(), []);
        Ok(())
    };
    needs_safeguard(
        Safeguard::KeepCommittedRecords,
        Diverged { node: N1, offset: Offset(0) },
        script,
    );
}

#[test]
fn a_reassignment_ends_only_once_the_new_replica_has_synced() {
    needs_safeguard(
        Safeguard::SyncBeforeJoining,
        Lost { node: N2, offset: Offset(0) },
        |scenario| {
            scenario.commit(N1, 3)?;
            for target in [vec![N1], vec![N2]] {
                let PartitionKey { topic_id, index } = scenario.key;
                scenario
                    .cluster
                    .submit(CONTROLLER, &Reassign { topic_id, index, target: target.clone() });
                let key = scenario.key;
                scenario.cluster.run_until("the move is over", |it| {
                    it.state(key).unwrap().replicas == target
                })?;
                scenario.wait_a_moment()?;
            }
            scenario.cluster.cut_power(N2, Loss::All);
            Ok(())
        },
    );
}

#[test]
fn a_leader_that_stops_hands_over_what_only_it_had() {
    let script = |scenario: &mut Scenario| {
        [N2, N3].into_iter().for_each(|node| scenario.stall(data(N1, node)));
        scenario.write(N1, Acks::Leader);
        scenario.cluster.stop(N1);
        scenario.wait_a_moment()?;
        [N2, N3].into_iter().for_each(|node| scenario.heal(data(N1, node)));
        scenario.await_leader(N2)?;
        let has_record = scenario.cluster.log(N2, scenario.key).unwrap().end_offset() > Offset(0);
        if has_record { Ok(()) } else { Err(Lost { node: N2, offset: Offset(0) }) }
    };
    needs_safeguard(Safeguard::CatchUpBeforeHandover, Lost { node: N2, offset: Offset(0) }, script);
}

#[test]
fn committed_records_that_return_too_late_are_named_after_one_election() {
    let outcome = play(|scenario| {
        scenario.commit(N1, 2)?;
        scenario.stop(N3)?;
        [N2, N1].into_iter().try_for_each(|node| scenario.stop(node))?;
        [N1, N2].into_iter().for_each(|node| {
            scenario.cluster.hosts.get_mut(&node).unwrap().lose_without_trace(scenario.key)
        });
        scenario.cluster.env.checker.forget(scenario.key);
        [N1, N2].into_iter().for_each(|node| scenario.cluster.start(node));
        let key = scenario.key;
        scenario
            .cluster
            .run_until("two are in sync", |it| it.state(key).unwrap().isr.len() == 2)?;
        scenario.wait_a_moment()?;
        scenario.commit(scenario.cluster.state(key).unwrap().leader, 3)?;

        scenario.cluster.env.checker.excused_follower = Some(N3);
        scenario.cluster.start(N3);
        scenario
            .cluster
            .run_until("three are in sync", |it| it.state(key).unwrap().isr.len() == 3)?;
        assert_eq!(scenario.losses(), [(0, 2)]);
        Ok(())
    });
    assert_eq!(outcome, Ok(()));
}
