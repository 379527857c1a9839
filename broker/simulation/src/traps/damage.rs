//! A script for each guard against damaged logs and planned changes, on the stage of the other [`traps`](super).

use super::*;
use crate::ledger::Violation::Diverged;

impl Stage {
    /// Writes with `acks=all`, and waits until every running node has synced that and knows it to be committed.
    fn commit(&mut self, leader: i32, count: usize) -> Outcome {
        let wanted = self.world.around.ledger.acknowledged + count;
        (0..count).for_each(|_| self.write(leader, Acks::All));
        self.await_acknowledged(wanted)?;
        self.wait_a_moment()?;
        let running: Vec<_> = (1..=3).filter(|node| self.world.hosts[node].is_up()).collect();
        running.into_iter().for_each(|node| self.sync(node));
        Ok(())
    }

    fn stop(&mut self, node: i32) -> Outcome {
        self.world.stop(node);
        self.world.run_until("the node has stopped", |world| !world.hosts[&node].is_up())
    }

    fn lose(&mut self, node: i32, offsets: std::ops::Range<i64>) {
        self.world.decay(node, self.key, offsets, true);
    }

    fn losses(&self) -> Vec<(i64, i64)> {
        let state = self.world.state(self.key).unwrap();
        state.lost_offsets().map(|lost| (lost.start, lost.end)).collect()
    }
}

#[test]
fn a_short_log_does_not_lead_on_its_clean_stop() {
    needs_guard(Trap::ReportDamage, Lost { node: 1, offset: 2 }, |stage| {
        stage.commit(1, 3)?;
        [3, 2, 1].into_iter().try_for_each(|node| stage.stop(node))?;
        stage.lose(1, 2..3);
        stage.world.start(1);
        stage.world.run_until("node 1 serves", |world| world.hosts[&1].image().is_some())?;
        stage.wait_a_moment()
    });
}

#[test]
fn what_a_follower_said_before_it_was_damaged_does_not_take_it_back_in() {
    needs_guard(Trap::FenceDamagedReplica, Lost { node: 3, offset: 1 }, |stage| {
        stage.commit(1, 2)?;
        stage.cut(data(1, 3));
        stage.stall(data(3, 1));
        stage.wait_a_moment()?;
        stage.lose(3, 1..2);
        stage.await_in_sync(&[1, 2])?;
        stage.mend(data(3, 1));
        stage.wait_a_moment()?;
        stage.kill_all_but_the_third()
    });
}

#[test]
fn a_hole_is_not_filled_from_a_log_that_has_diverged() {
    needs_guard(Trap::MatchPatchByEpoch, Diverged { node: 2, offset: 0 }, |stage| {
        stage.isolate(1);
        stage.write(1, Acks::One);
        stage.await_leader(2)?;
        stage.commit(2, 2)?;
        stage.isolate(3);
        [data(1, 2), data(2, 1)].into_iter().for_each(|link| stage.mend(link));
        stage.lose(2, 0..1);
        stage.world.run_for(1000)
    });
}

#[test]
fn nothing_is_given_up_while_a_replica_that_may_have_it_is_away() {
    needs_guard(Trap::AwaitSoundCopy, Lost { node: 1, offset: 1 }, |stage| {
        stage.commit(1, 3)?;
        stage.stop(3)?;
        stage.lose(1, 1..2);
        stage.lose(2, 1..2);
        stage.world.run_for(15_000)
    });
}

#[test]
fn offsets_that_every_replica_has_lost_are_named_and_not_used_again() {
    needs_guard(Trap::SkipLostOffsets, Lost { node: 1, offset: 2 }, |stage| {
        stage.world.around.ledger.allows_named_losses = true;
        stage.commit(1, 4)?;
        for node in 1..=3 {
            stage.world.decay(node, stage.key, 0..1, false);
            stage.lose(node, 2..4);
        }
        stage.await_leader(1)?;
        assert_eq!(stage.losses(), [(0, 1), (2, 4)]);
        Ok(())
    });
}

#[test]
fn a_follower_keeps_committed_records_from_a_leader_that_does_not_know_it_is_short() {
    let script = |stage: &mut Stage| {
        stage.commit(1, 3)?;
        [3, 2, 1].into_iter().try_for_each(|node| stage.stop(node))?;
        // Nothing on the node shows that, so for a moment it does lead.
        stage.world.around.ledger.excused_leader = Some(1);
        stage.world.hosts.get_mut(&1).unwrap().lose_without_trace(stage.key);
        stage.world.start(1);
        stage.await_leader(1)?;
        stage.write(1, Acks::One);
        stage.world.start(2);
        stage.world.run_for(3000)?;
        assert_eq!(stage.losses(), []);
        Ok(())
    };
    needs_guard(Trap::KeepCommittedRecords, Diverged { node: 1, offset: 0 }, script);
}

#[test]
fn a_move_ends_only_once_the_new_replica_has_synced() {
    needs_guard(Trap::SyncBeforeJoining, Lost { node: 2, offset: 0 }, |stage| {
        stage.commit(1, 3)?;
        for target in [vec![1], vec![2]] {
            let PartitionKey { topic_id, index } = stage.key;
            stage.world.submit(CONTROLLER, &Reassign { topic_id, index, target: target.clone() });
            let key = stage.key;
            stage
                .world
                .run_until("the move is over", |it| it.state(key).unwrap().replicas == target)?;
            stage.wait_a_moment()?;
        }
        stage.world.cut_power(2);
        Ok(())
    });
}

#[test]
fn a_leader_that_stops_hands_over_what_only_it_had() {
    let script = |stage: &mut Stage| {
        [2, 3].into_iter().for_each(|node| stage.stall(data(1, node)));
        stage.write(1, Acks::One);
        stage.world.stop(1);
        stage.wait_a_moment()?;
        [2, 3].into_iter().for_each(|node| stage.mend(data(1, node)));
        stage.await_leader(2)?;
        let has_record = stage.world.hosted(2, stage.key).unwrap().log.get(0).is_some();
        if has_record { Ok(()) } else { Err(Lost { node: 2, offset: 0 }) }
    };
    needs_guard(Trap::CatchUpBeforeHandover, Lost { node: 2, offset: 0 }, script);
}

#[test]
fn committed_records_that_return_too_late_are_named_after_one_election() {
    let outcome = play(|stage| {
        stage.commit(1, 2)?;
        stage.stop(3)?;
        [2, 1].into_iter().try_for_each(|node| stage.stop(node))?;
        (1..=2).for_each(|node| {
            stage.world.hosts.get_mut(&node).unwrap().lose_without_trace(stage.key)
        });
        stage.world.around.ledger.forget(stage.key);
        (1..=2).for_each(|node| stage.world.start(node));
        let key = stage.key;
        stage.world.run_until("two are in sync", |it| it.state(key).unwrap().isr.len() == 2)?;
        stage.wait_a_moment()?;
        stage.commit(stage.world.state(key).unwrap().leader, 3)?;

        stage.world.around.ledger.excused_follower = Some(3);
        stage.world.start(3);
        stage.world.run_until("three are in sync", |it| it.state(key).unwrap().isr.len() == 3)?;
        assert_eq!(stage.losses(), [(0, 2)]);
        Ok(())
    });
    assert_eq!(outcome, Ok(()));
}
