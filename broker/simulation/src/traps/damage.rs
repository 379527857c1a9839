//! A script for each guard against damaged logs and planned changes, on the stage of the other [`traps`](super).

use ringlog_protocol::{NodeId, Offset};

use super::*;
use crate::ledger::Violation::Diverged;

impl Stage {
    /// Writes with `acks=all`, and waits until every running node has synced that and knows it to be committed.
    fn commit(&mut self, leader: NodeId, count: usize) -> Outcome {
        let wanted = self.world.around.ledger.acknowledged + count;
        (0..count).for_each(|_| self.write(leader, Acks::All));
        self.await_acknowledged(wanted)?;
        self.wait_a_moment()?;
        let running: Vec<_> =
            (1..=3).map(NodeId).filter(|node| self.world.hosts[node].is_up()).collect();
        running.into_iter().for_each(|node| self.sync(node));
        Ok(())
    }

    fn stop(&mut self, node: NodeId) -> Outcome {
        self.world.stop(node);
        self.world.run_until("the node has stopped", |world| !world.hosts[&node].is_up())
    }

    fn lose(&mut self, node: NodeId, offsets: std::ops::Range<Offset>) {
        self.world.decay(node, self.key, offsets, true);
    }

    fn losses(&self) -> Vec<(i64, i64)> {
        let state = self.world.state(self.key).unwrap();
        state.lost_offsets().map(|lost| (lost.start.0, lost.end.0)).collect()
    }
}

#[test]
fn a_short_log_does_not_lead_on_its_clean_stop() {
    needs_guard(Safeguard::ReportDamage, Lost { node: NodeId(1), offset: Offset(2) }, |stage| {
        stage.commit(NodeId(1), 3)?;
        [3, 2, 1].map(NodeId).into_iter().try_for_each(|node| stage.stop(node))?;
        stage.lose(NodeId(1), Offset(2)..Offset(3));
        stage.world.start(NodeId(1));
        stage
            .world
            .run_until("node 1 serves", |world| world.hosts[&NodeId(1)].image().is_some())?;
        stage.wait_a_moment()
    });
}

#[test]
fn what_a_follower_said_before_it_was_damaged_does_not_take_it_back_in() {
    needs_guard(
        Safeguard::FenceDamagedReplica,
        Lost { node: NodeId(3), offset: Offset(1) },
        |stage| {
            stage.commit(NodeId(1), 2)?;
            stage.cut(data(NodeId(1), NodeId(3)));
            stage.stall(data(NodeId(3), NodeId(1)));
            stage.wait_a_moment()?;
            stage.lose(NodeId(3), Offset(1)..Offset(2));
            stage.await_in_sync(&[NodeId(1), NodeId(2)])?;
            stage.mend(data(NodeId(3), NodeId(1)));
            stage.wait_a_moment()?;
            stage.kill_all_but_the_third()
        },
    );
}

#[test]
fn a_hole_is_not_filled_from_a_log_that_has_diverged() {
    needs_guard(
        Safeguard::MatchPatchByEpoch,
        Diverged { node: NodeId(2), offset: Offset(0) },
        |stage| {
            stage.isolate(NodeId(1));
            stage.write(NodeId(1), Acks::One);
            stage.await_leader(NodeId(2))?;
            stage.commit(NodeId(2), 2)?;
            stage.isolate(NodeId(3));
            [data(NodeId(1), NodeId(2)), data(NodeId(2), NodeId(1))]
                .into_iter()
                .for_each(|link| stage.mend(link));
            stage.lose(NodeId(2), Offset(0)..Offset(1));
            stage.world.run_for(1000)
        },
    );
}

#[test]
fn nothing_is_given_up_while_a_replica_that_may_have_it_is_away() {
    needs_guard(Safeguard::AwaitSoundCopy, Lost { node: NodeId(1), offset: Offset(1) }, |stage| {
        stage.commit(NodeId(1), 3)?;
        stage.stop(NodeId(3))?;
        stage.lose(NodeId(1), Offset(1)..Offset(2));
        stage.lose(NodeId(2), Offset(1)..Offset(2));
        stage.world.run_for(15_000)
    });
}

#[test]
fn offsets_that_every_replica_has_lost_are_named_and_not_used_again() {
    needs_guard(Safeguard::SkipLostOffsets, Lost { node: NodeId(1), offset: Offset(2) }, |stage| {
        stage.world.around.ledger.allows_named_losses = true;
        stage.commit(NodeId(1), 4)?;
        for node in (1..=3).map(NodeId) {
            stage.world.decay(node, stage.key, Offset(0)..Offset(1), false);
            stage.lose(node, Offset(2)..Offset(4));
        }
        stage.await_leader(NodeId(1))?;
        assert_eq!(stage.losses(), [(0, 1), (2, 4)]);
        Ok(())
    });
}

#[test]
fn a_follower_keeps_committed_records_from_a_leader_that_does_not_know_it_is_short() {
    let script = |stage: &mut Stage| {
        stage.commit(NodeId(1), 3)?;
        [3, 2, 1].map(NodeId).into_iter().try_for_each(|node| stage.stop(node))?;
        // Nothing on the node shows that, so for a moment it does lead.
        stage.world.around.ledger.excused_leader = Some(NodeId(1));
        stage.world.hosts.get_mut(&NodeId(1)).unwrap().lose_without_trace(stage.key);
        stage.world.start(NodeId(1));
        stage.await_leader(NodeId(1))?;
        stage.write(NodeId(1), Acks::One);
        stage.world.start(NodeId(2));
        stage.world.run_for(3000)?;
        assert_eq!(stage.losses(), []);
        Ok(())
    };
    needs_guard(
        Safeguard::KeepCommittedRecords,
        Diverged { node: NodeId(1), offset: Offset(0) },
        script,
    );
}

#[test]
fn a_move_ends_only_once_the_new_replica_has_synced() {
    needs_guard(
        Safeguard::SyncBeforeJoining,
        Lost { node: NodeId(2), offset: Offset(0) },
        |stage| {
            stage.commit(NodeId(1), 3)?;
            for target in [vec![NodeId(1)], vec![NodeId(2)]] {
                let PartitionKey { topic_id, index } = stage.key;
                stage
                    .world
                    .submit(CONTROLLER, &Reassign { topic_id, index, target: target.clone() });
                let key = stage.key;
                stage.world.run_until("the move is over", |it| {
                    it.state(key).unwrap().replicas == target
                })?;
                stage.wait_a_moment()?;
            }
            stage.world.cut_power(NodeId(2));
            Ok(())
        },
    );
}

#[test]
fn a_leader_that_stops_hands_over_what_only_it_had() {
    let script = |stage: &mut Stage| {
        [2, 3].map(NodeId).into_iter().for_each(|node| stage.stall(data(NodeId(1), node)));
        stage.write(NodeId(1), Acks::One);
        stage.world.stop(NodeId(1));
        stage.wait_a_moment()?;
        [2, 3].map(NodeId).into_iter().for_each(|node| stage.mend(data(NodeId(1), node)));
        stage.await_leader(NodeId(2))?;
        let has_record =
            stage.world.hosted(NodeId(2), stage.key).unwrap().log.get(Offset(0)).is_some();
        if has_record { Ok(()) } else { Err(Lost { node: NodeId(2), offset: Offset(0) }) }
    };
    needs_guard(
        Safeguard::CatchUpBeforeHandover,
        Lost { node: NodeId(2), offset: Offset(0) },
        script,
    );
}

#[test]
fn committed_records_that_return_too_late_are_named_after_one_election() {
    let outcome = play(|stage| {
        stage.commit(NodeId(1), 2)?;
        stage.stop(NodeId(3))?;
        [2, 1].map(NodeId).into_iter().try_for_each(|node| stage.stop(node))?;
        (1..=2).map(NodeId).for_each(|node| {
            stage.world.hosts.get_mut(&NodeId(node.0)).unwrap().lose_without_trace(stage.key)
        });
        stage.world.around.ledger.forget(stage.key);
        (1..=2).map(NodeId).for_each(|node| stage.world.start(node));
        let key = stage.key;
        stage.world.run_until("two are in sync", |it| it.state(key).unwrap().isr.len() == 2)?;
        stage.wait_a_moment()?;
        stage.commit(stage.world.state(key).unwrap().leader, 3)?;

        stage.world.around.ledger.excused_follower = Some(NodeId(3));
        stage.world.start(NodeId(3));
        stage.world.run_until("three are in sync", |it| it.state(key).unwrap().isr.len() == 3)?;
        assert_eq!(stage.losses(), [(0, 2)]);
        Ok(())
    });
    assert_eq!(outcome, Ok(()));
}
