//! A script for each known way to lose data. It must do no harm as the broker is, and must do the
//! expected harm with the guard switched off. Brokers 1, 2 and 3 hold one partition, which 1 leads
//! at first; node 9 is the controller.

mod damage;

use ringlog_common::safeguard::{Safeguard, without_safeguard};
use ringlog_metadata::{NO_LEADER, PartitionKey};
use ringlog_protocol::{NodeId, Offset};

use super::admin::{CreateTopic, Depose, Reassign, Replicas};
use super::ledger::Violation::{self, EndWentBack, FalselyAcknowledged, Lost};
use super::shard::Acks;
use super::surroundings::{Link, Plane, Surroundings, Trace};
use super::world::{Outcome, Shape, World};

const CONTROLLER: NodeId = NodeId(9);

struct Stage {
    world: World,
    key: PartitionKey,
}

fn play(script: fn(&mut Stage) -> Outcome) -> Outcome {
    let settings = [("min.insync.replicas", "2"), ("auto.leader.rebalance.enable", "false")];
    let settings = settings.map(|(name, value)| (name, value.to_owned())).into();
    let shape = Shape {
        voters: vec![CONTROLLER],
        brokers: vec![NodeId(1), NodeId(2), NodeId(3)],
        settings,
    };
    let mut world = World::new(shape, Surroundings::new(0, Trace::Printed));
    world.create_topic(&[vec![NodeId(1), NodeId(2), NodeId(3)]])?;
    world.run_for(500)?;
    let mut stage = Stage { key: world.keys()[0], world };
    script(&mut stage)?;
    stage.world.recover()
}

#[track_caller]
fn needs_guard(trap: Safeguard, harm: Violation, script: fn(&mut Stage) -> Outcome) {
    assert_eq!(play(script), Ok(()));
    assert_eq!(without_safeguard(trap, || play(script)), Err(harm));
}

fn data(from: NodeId, to: NodeId) -> Link {
    Link { plane: Plane::Data, from, to }
}

fn proposals_of(from: NodeId) -> Link {
    Link { plane: Plane::Control, from, to: CONTROLLER }
}

impl Stage {
    fn write(&mut self, node: NodeId, acks: Acks) {
        assert!(self.world.write(node, self.key, acks), "node {node} refuses a write");
    }

    fn cut(&mut self, link: Link) {
        self.world.around.cut(link);
    }

    fn stall(&mut self, link: Link) {
        self.world.around.stall(link);
    }

    fn mend(&mut self, link: Link) {
        self.world.around.mend(link);
    }

    fn isolate(&mut self, node: NodeId) {
        self.world.links_of(node).into_iter().for_each(|link| self.cut(link));
    }

    fn rejoin(&mut self, node: NodeId) {
        self.world.links_of(node).into_iter().for_each(|link| self.mend(link));
    }

    /// Enough for a few fetches, and too little for a follower to be dropped.
    fn wait_a_moment(&mut self) -> Outcome {
        self.world.run_for(300)
    }

    fn await_end(&mut self, node: NodeId, offset: Offset) -> Outcome {
        let key = self.key;
        self.world.run_until("a log has the expected length", |world| {
            world.hosted(node, key).is_some_and(|hosted| hosted.log.end_offset() == offset)
        })
    }

    fn await_acknowledged(&mut self, count: usize) -> Outcome {
        self.world.run_until("a write is acknowledged", |it| it.around.ledger.acknowledged == count)
    }

    /// Waits until the leader, which is the first of `nodes`, knows that just these are in sync.
    fn await_in_sync(&mut self, nodes: &[NodeId]) -> Outcome {
        let key = self.key;
        self.world.run_until("the in-sync set is as expected", |world| {
            let shard = world.hosts[&nodes[0]].shard();
            shard.and_then(|shard| shard.image().partition(key)).is_some_and(|state| {
                state.leader == nodes[0]
                    && state.isr.len() == nodes.len()
                    && nodes.iter().all(|node| state.isr.contains(node))
            })
        })
    }

    fn await_leader(&mut self, node: NodeId) -> Outcome {
        let key = self.key;
        self.world.run_until("the expected node leads", |world| {
            world.hosted(node, key).is_some_and(|hosted| hosted.replica.is_leader())
        })
    }

    fn hand_over_to(&mut self, node: NodeId) -> Outcome {
        let mut target = vec![1, 2, 3];
        target.swap(0, node.0 as usize - 1);
        let PartitionKey { topic_id, index } = self.key;
        self.world
            .submit(CONTROLLER, &Reassign { topic_id, index, target: NodeId::from_wire(&target) });
        self.world.submit(CONTROLLER, &Depose { topic_id, index });
        self.await_leader(node)
    }

    fn sync(&mut self, node: NodeId) {
        let shard = self.world.hosts.get_mut(&node).and_then(|host| host.working_shard());
        let hosted = shard.and_then(|shard| shard.partitions.get_mut(&self.key)).unwrap();
        hosted.log.sync(hosted.replica.high_watermark());
    }

    /// Leaves node 3 to lead, if the controller trusts it.
    fn kill_all_but_the_third(&mut self) -> Outcome {
        self.world.kill(NodeId(1));
        self.world.kill(NodeId(2));
        self.world.run_for(2000)
    }

    /// Node 3 falls out of sync and catches up, and the leader's proposal to take it back is held up.
    fn delay_the_return_of_the_third(&mut self) -> Outcome {
        self.cut(data(NodeId(1), NodeId(3)));
        self.write(NodeId(1), Acks::All);
        self.await_in_sync(&[NodeId(1), NodeId(2)])?;
        self.stall(proposals_of(NodeId(1)));
        self.mend(data(NodeId(1), NodeId(3)));
        self.await_end(NodeId(3), Offset(1))?;
        self.wait_a_moment()?;
        self.cut(data(NodeId(1), NodeId(3)));
        Ok(())
    }

    /// Returns as soon as the controller has had time to decide, before the leader can think again.
    fn deliver_the_proposal(&mut self) -> Outcome {
        self.mend(proposals_of(NodeId(1)));
        self.world.run_for(20)
    }
}

#[test]
fn a_follower_keeps_acknowledged_records_above_its_own_high_watermark() {
    needs_guard(Safeguard::TruncateByEpoch, Lost { node: NodeId(3), offset: Offset(0) }, |stage| {
        stage.cut(data(NodeId(1), NodeId(3)));
        stage.write(NodeId(1), Acks::All);
        stage.await_end(NodeId(2), Offset(1))?;
        stage.cut(data(NodeId(1), NodeId(2)));
        stage.write(NodeId(1), Acks::All);
        stage.mend(data(NodeId(1), NodeId(3)));
        stage.await_end(NodeId(3), Offset(2))?;
        stage.cut(data(NodeId(1), NodeId(3)));
        stage.await_acknowledged(1)?;

        // Node 3 has to drop the second record, which node 2 never got.
        stage.world.kill(NodeId(1));
        let key = stage.key;
        stage.world.run_until("node 3 truncates", |world| {
            world.hosted(NodeId(3), key).is_some_and(|hosted| hosted.log.end_offset() < Offset(2))
        })?;
        stage.kill_all_but_the_third()
    });
}

#[test]
fn a_fetch_from_an_earlier_epoch_vouches_for_nothing() {
    needs_guard(Safeguard::FenceFetches, Lost { node: NodeId(3), offset: Offset(0) }, |stage| {
        stage.cut(data(NodeId(1), NodeId(2)));
        stage.cut(data(NodeId(2), NodeId(1)));
        stage.write(NodeId(1), Acks::All);
        stage.await_end(NodeId(3), Offset(1))?;
        // From now on node 3's fetches, which say that it has the record, are held up.
        stage.cut(data(NodeId(1), NodeId(3)));
        stage.stall(data(NodeId(3), NodeId(1)));
        stage.wait_a_moment()?;
        stage.hand_over_to(NodeId(2))?;
        stage.await_end(NodeId(3), Offset(0))?;

        stage.hand_over_to(NodeId(1))?;
        stage.mend(data(NodeId(1), NodeId(2)));
        stage.mend(data(NodeId(2), NodeId(1)));
        stage.mend(data(NodeId(3), NodeId(1)));
        stage.wait_a_moment()?;
        stage.kill_all_but_the_third()
    });
}

#[test]
fn reaching_a_new_leaders_high_watermark_is_not_enough_to_rejoin() {
    needs_guard(
        Safeguard::RejoinAtEpochStart,
        Lost { node: NodeId(3), offset: Offset(0) },
        |stage| {
            stage.cut(data(NodeId(1), NodeId(3)));
            stage.write(NodeId(1), Acks::All);
            stage.await_end(NodeId(2), Offset(1))?;
            stage.cut(data(NodeId(1), NodeId(2)));
            stage.await_acknowledged(1)?;

            // Node 2 never heard that the record is committed, and node 3 asks it for offset 0.
            stage.cut(data(NodeId(2), NodeId(3)));
            stage.hand_over_to(NodeId(2))?;
            stage.wait_a_moment()?;
            stage.kill_all_but_the_third()
        },
    );
}

#[test]
fn a_write_waits_for_a_replica_whose_return_is_still_undecided() {
    needs_guard(
        Safeguard::CountPendingReplicas,
        Lost { node: NodeId(3), offset: Offset(1) },
        |stage| {
            stage.delay_the_return_of_the_third()?;
            stage.write(NodeId(1), Acks::All);
            stage.wait_a_moment()?;
            stage.deliver_the_proposal()?;
            stage.kill_all_but_the_third()
        },
    );
}

#[test]
fn a_node_is_not_taken_in_for_what_its_earlier_incarnation_had() {
    needs_guard(
        Safeguard::RefuseStaleReplicas,
        Lost { node: NodeId(3), offset: Offset(0) },
        |stage| {
            stage.delay_the_return_of_the_third()?;
            stage.world.replace_disk(NodeId(3));
            stage.world.start(NodeId(3));
            stage
                .world
                .run_until("node 3 serves", |world| world.hosts[&NodeId(3)].image().is_some())?;
            stage.deliver_the_proposal()?;
            stage.kill_all_but_the_third()
        },
    );
}

#[test]
fn too_few_replicas_show_consumers_nothing_new() {
    needs_guard(
        Safeguard::HoldBelowMinimum,
        Lost { node: NodeId(2), offset: Offset(0) },
        |stage| {
            stage.world.kill(NodeId(3));
            stage.await_in_sync(&[NodeId(1), NodeId(2)])?;
            stage.isolate(NodeId(2));
            stage.await_in_sync(&[NodeId(1)])?;
            stage.write(NodeId(1), Acks::One);
            stage.wait_a_moment()?;
            stage.world.kill(NodeId(1));
            stage.rejoin(NodeId(2));
            stage.await_leader(NodeId(2))
        },
    );
}

#[test]
fn the_last_replica_standing_does_not_lead_after_a_power_cut() {
    needs_guard(
        Safeguard::DistrustUncleanRestart,
        Lost { node: NodeId(1), offset: Offset(0) },
        |stage| {
            stage.world.kill(NodeId(3));
            stage.await_in_sync(&[NodeId(1), NodeId(2)])?;
            stage.write(NodeId(1), Acks::All);
            stage.await_acknowledged(1)?;
            stage.isolate(NodeId(2));
            stage.await_in_sync(&[NodeId(1)])?;
            stage.world.cut_power(NodeId(1));
            stage.world.start(NodeId(1));
            stage
                .world
                .run_until("node 1 serves", |world| world.hosts[&NodeId(1)].image().is_some())?;
            stage.wait_a_moment()
        },
    );
}

#[test]
fn a_replica_that_left_the_in_sync_set_gives_back_what_a_power_cut_took_from_the_rest() {
    needs_guard(Safeguard::TellLineage, Lost { node: NodeId(1), offset: Offset(1) }, |stage| {
        stage.write(NodeId(1), Acks::All);
        stage.await_acknowledged(1)?;
        [1, 2].map(NodeId).into_iter().for_each(|node| stage.sync(node));
        stage.hand_over_to(NodeId(2))?;
        stage.write(NodeId(2), Acks::All);
        stage.await_acknowledged(2)?;
        stage.world.kill(NodeId(3));
        stage.await_in_sync(&[NodeId(2), NodeId(1)])?;

        // Only node 3 keeps the second record, whose epoch is neither the others' last nor the latest.
        stage.hand_over_to(NodeId(1))?;
        [1, 2].map(NodeId).into_iter().for_each(|node| stage.world.cut_power(node));
        Ok(())
    });
}

#[test]
fn a_new_leader_does_not_report_an_end_that_is_behind() {
    needs_guard(
        Safeguard::WithholdEndOffset,
        EndWentBack { node: NodeId(2), offset: Offset(0), seen: Offset(1) },
        |stage| {
            stage.cut(data(NodeId(1), NodeId(3)));
            stage.write(NodeId(1), Acks::All);
            stage.await_end(NodeId(2), Offset(1))?;
            stage.cut(data(NodeId(1), NodeId(2)));
            stage.mend(data(NodeId(1), NodeId(3)));
            stage.await_acknowledged(1)?;
            stage.hand_over_to(NodeId(2))
        },
    );
}

#[test]
fn a_deposed_leader_does_not_take_anothers_record_for_its_own() {
    needs_guard(
        Safeguard::FailWaitingWrites,
        FalselyAcknowledged { node: NodeId(1), offset: Offset(0) },
        |stage| {
            stage.isolate(NodeId(1));
            stage.write(NodeId(1), Acks::All);
            stage.await_leader(NodeId(2))?;
            stage.write(NodeId(2), Acks::All);
            stage.await_acknowledged(1)
        },
    );
}

#[test]
fn a_late_answer_does_not_cut_a_log_that_has_grown_back() {
    let outcome = play(|stage| {
        stage.cut(data(NodeId(1), NodeId(2)));
        stage.write(NodeId(1), Acks::All);
        stage.await_end(NodeId(3), Offset(1))?;
        stage.world.kill(NodeId(1));
        stage.stall(data(NodeId(2), NodeId(3)));
        stage.await_leader(NodeId(2))?;
        stage.write(NodeId(2), Acks::All);
        stage.wait_a_moment()?;

        // Node 3 is told to drop its record, and told again once it has the leader's in its place.
        stage.world.around.mend_after(data(NodeId(2), NodeId(3)), 400);
        stage.await_acknowledged(1)?;
        stage.cut(data(NodeId(2), NodeId(3)));
        stage.world.run_for(400)?;
        stage.kill_all_but_the_third()
    });
    assert_eq!(outcome, Ok(()));
}

#[test]
fn a_partition_that_was_born_short_of_replicas_outlives_its_only_one() {
    let outcome = play(|stage| {
        stage.isolate(NodeId(2));
        stage.isolate(NodeId(3));
        stage.world.run_until("two nodes are fenced", |world| {
            world
                .image()
                .is_some_and(|image| !image.is_active(NodeId(2)) && !image.is_active(NodeId(3)))
        })?;
        let partitions = vec![Replicas { nodes: vec![NodeId(1), NodeId(2), NodeId(3)] }];
        stage.world.submit(CONTROLLER, &CreateTopic { replaces: stage.key.topic_id, partitions });
        stage.wait_a_moment()?;
        stage.world.replace_disk(NodeId(1));
        Ok(())
    });
    assert_eq!(outcome, Ok(()));
}

#[test]
fn a_later_epoch_that_committed_nothing_does_not_win_the_recovery() {
    let outcome = play(|stage| {
        stage.world.kill(NodeId(3));
        stage.await_in_sync(&[NodeId(1), NodeId(2)])?;
        stage.isolate(NodeId(1));
        stage.write(NodeId(1), Acks::All);
        stage.await_in_sync(&[NodeId(2)])?;
        stage.write(NodeId(2), Acks::One);
        stage.world.kill(NodeId(2));

        // Node 1 commits its record of the first epoch, and writes none in the third.
        stage.rejoin(NodeId(1));
        stage.world.start(NodeId(3));
        stage.await_in_sync(&[NodeId(1), NodeId(3)])?;
        stage.wait_a_moment()?;
        let key = stage.key;
        assert_eq!(stage.world.around.ledger.committed_offset(key), Offset(1));
        stage.world.kill(NodeId(1));
        stage.world.kill(NodeId(3));
        stage.world.run_until("nobody leads", |world| {
            world.state(key).is_some_and(|state| state.leader == NO_LEADER)
        })
    });
    assert_eq!(outcome, Ok(()));
}
