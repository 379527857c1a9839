//! A scenario for each safeguard that concerns damaged logs or planned changes, on the same cluster as the
//! [others](super).

use ringlog_protocol::{NodeId, Offset};

use super::*;
use crate::checker::Violation::Diverged;

impl Scenario {
    /// Writes with `acks=all`, and waits until every running node has synced that and knows it to be committed.
    fn commit(&mut self, leader: NodeId, count: usize) -> Outcome {
        let wanted = self.cluster.env.checker.acknowledged + count;
        (0..count).for_each(|_| self.write(leader, Acks::All));
        self.await_acknowledged(wanted)?;
        self.wait_a_moment()?;
        let running: Vec<_> =
            (1..=3).map(NodeId).filter(|node| self.cluster.hosts[node].is_up()).collect();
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
    needs_safeguard(
        Safeguard::ReportDamage,
        Lost { node: NodeId(1), offset: Offset(2) },
        |scenario| {
            scenario.commit(NodeId(1), 3)?;
            [3, 2, 1].map(NodeId).into_iter().try_for_each(|node| scenario.stop(node))?;
            scenario.lose(NodeId(1), Offset(2)..Offset(3));
            scenario.cluster.start(NodeId(1));
            scenario.cluster.run_until("node 1 serves", |cluster| {
                cluster.hosts[&NodeId(1)].image().is_some()
            })?;
            scenario.wait_a_moment()
        },
    );
}

#[test]
fn what_a_follower_said_before_it_was_damaged_does_not_take_it_back_in() {
    needs_safeguard(
        Safeguard::FenceDamagedReplica,
        Lost { node: NodeId(3), offset: Offset(1) },
        |scenario| {
            scenario.commit(NodeId(1), 2)?;
            scenario.cut(data(NodeId(1), NodeId(3)));
            scenario.stall(data(NodeId(3), NodeId(1)));
            scenario.wait_a_moment()?;
            scenario.lose(NodeId(3), Offset(1)..Offset(2));
            scenario.await_in_sync(&[NodeId(1), NodeId(2)])?;
            scenario.heal(data(NodeId(3), NodeId(1)));
            scenario.wait_a_moment()?;
            scenario.kill_all_but_the_third()
        },
    );
}

#[test]
fn a_hole_is_not_filled_from_a_log_that_has_diverged() {
    needs_safeguard(
        Safeguard::MatchPatchByEpoch,
        Diverged { node: NodeId(2), offset: Offset(0) },
        |scenario| {
            scenario.isolate(NodeId(1));
            scenario.write(NodeId(1), Acks::One);
            scenario.await_leader(NodeId(2))?;
            scenario.commit(NodeId(2), 2)?;
            scenario.isolate(NodeId(3));
            [data(NodeId(1), NodeId(2)), data(NodeId(2), NodeId(1))]
                .into_iter()
                .for_each(|path| scenario.heal(path));
            scenario.lose(NodeId(2), Offset(0)..Offset(1));
            scenario.cluster.run_for(1000)
        },
    );
}

#[test]
fn nothing_is_given_up_while_a_replica_that_may_have_it_is_away() {
    needs_safeguard(
        Safeguard::AwaitSoundCopy,
        Lost { node: NodeId(1), offset: Offset(1) },
        |scenario| {
            scenario.commit(NodeId(1), 3)?;
            scenario.stop(NodeId(3))?;
            scenario.lose(NodeId(1), Offset(1)..Offset(2));
            scenario.lose(NodeId(2), Offset(1)..Offset(2));
            scenario.cluster.run_for(15_000)
        },
    );
}

#[test]
fn offsets_that_every_replica_has_lost_are_named_and_not_used_again() {
    needs_safeguard(
        Safeguard::SkipLostOffsets,
        Lost { node: NodeId(1), offset: Offset(2) },
        |scenario| {
            scenario.cluster.env.checker.allows_named_losses = true;
            scenario.commit(NodeId(1), 4)?;
            for node in (1..=3).map(NodeId) {
                scenario.cluster.corrupt(node, scenario.key, Offset(0)..Offset(1), false);
                scenario.lose(node, Offset(2)..Offset(4));
            }
            scenario.await_leader(NodeId(1))?;
            assert_eq!(scenario.losses(), [(0, 1), (2, 4)]);
            Ok(())
        },
    );
}

#[test]
fn a_follower_keeps_committed_records_from_a_leader_that_does_not_know_it_is_short() {
    let script = |scenario: &mut Scenario| {
        scenario.commit(NodeId(1), 3)?;
        [3, 2, 1].map(NodeId).into_iter().try_for_each(|node| scenario.stop(node))?;
        // Nothing on the node shows that, so for a moment it does lead.
        scenario.cluster.env.checker.excused_leader = Some(NodeId(1));
        scenario.cluster.hosts.get_mut(&NodeId(1)).unwrap().lose_without_trace(scenario.key);
        scenario.cluster.start(NodeId(1));
        scenario.await_leader(NodeId(1))?;
        scenario.write(NodeId(1), Acks::One);
        scenario.cluster.start(NodeId(2));
        scenario.cluster.run_for(3000)?;
        assert_eq!(scenario.losses(), []);
        Ok(())
    };
    needs_safeguard(
        Safeguard::KeepCommittedRecords,
        Diverged { node: NodeId(1), offset: Offset(0) },
        script,
    );
}

#[test]
fn a_reassignment_ends_only_once_the_new_replica_has_synced() {
    needs_safeguard(
        Safeguard::SyncBeforeJoining,
        Lost { node: NodeId(2), offset: Offset(0) },
        |scenario| {
            scenario.commit(NodeId(1), 3)?;
            for target in [vec![NodeId(1)], vec![NodeId(2)]] {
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
            scenario.cluster.cut_power(NodeId(2));
            Ok(())
        },
    );
}

#[test]
fn a_leader_that_stops_hands_over_what_only_it_had() {
    let script = |scenario: &mut Scenario| {
        [2, 3].map(NodeId).into_iter().for_each(|node| scenario.stall(data(NodeId(1), node)));
        scenario.write(NodeId(1), Acks::One);
        scenario.cluster.stop(NodeId(1));
        scenario.wait_a_moment()?;
        [2, 3].map(NodeId).into_iter().for_each(|node| scenario.heal(data(NodeId(1), node)));
        scenario.await_leader(NodeId(2))?;
        let has_record =
            scenario.cluster.local(NodeId(2), scenario.key).unwrap().log.get(Offset(0)).is_some();
        if has_record { Ok(()) } else { Err(Lost { node: NodeId(2), offset: Offset(0) }) }
    };
    needs_safeguard(
        Safeguard::CatchUpBeforeHandover,
        Lost { node: NodeId(2), offset: Offset(0) },
        script,
    );
}

#[test]
fn committed_records_that_return_too_late_are_named_after_one_election() {
    let outcome = play(|scenario| {
        scenario.commit(NodeId(1), 2)?;
        scenario.stop(NodeId(3))?;
        [2, 1].map(NodeId).into_iter().try_for_each(|node| scenario.stop(node))?;
        (1..=2).map(NodeId).for_each(|node| {
            scenario
                .cluster
                .hosts
                .get_mut(&NodeId(node.0))
                .unwrap()
                .lose_without_trace(scenario.key)
        });
        scenario.cluster.env.checker.forget(scenario.key);
        (1..=2).map(NodeId).for_each(|node| scenario.cluster.start(node));
        let key = scenario.key;
        scenario
            .cluster
            .run_until("two are in sync", |it| it.state(key).unwrap().isr.len() == 2)?;
        scenario.wait_a_moment()?;
        scenario.commit(scenario.cluster.state(key).unwrap().leader, 3)?;

        scenario.cluster.env.checker.excused_follower = Some(NodeId(3));
        scenario.cluster.start(NodeId(3));
        scenario
            .cluster
            .run_until("three are in sync", |it| it.state(key).unwrap().isr.len() == 3)?;
        assert_eq!(scenario.losses(), [(0, 2)]);
        Ok(())
    });
    assert_eq!(outcome, Ok(()));
}
