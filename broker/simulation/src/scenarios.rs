//! A scenario for each known way to lose data. Each must pass, and most must also cause the expected violation when
//! their safeguard is switched off under write caching. Brokers 1, 2 and 3 hold one partition, which broker 1 leads at first. Node 9 is the
//! controller.

mod damage;

use ringlog_common::safeguard::{Safeguard, without_safeguard};
use ringlog_metadata::{NO_LEADER, PartitionKey};
use ringlog_partition::Acks;
use ringlog_protocol::{NodeId, Offset};
use ringlog_storage::simulated::Loss;

use super::admin::{CreateTopic, ForceLeaderTransfer, Reassign, Replicas};
use super::checker::Violation::{self, EndWentBack, FalselyAcknowledged, Lost};
use super::cluster::{ACKS_ALL, Cluster, ClusterConfig, Outcome};
use super::environment::{Environment, Path, Plane, Trace};

pub const N1: NodeId = NodeId(1);
pub const N2: NodeId = NodeId(2);
pub const N3: NodeId = NodeId(3);
const CONTROLLER: NodeId = NodeId(9);

struct Scenario {
    cluster: Cluster,
    key: PartitionKey,
}

/// With write caching, and without.
fn play(script: fn(&mut Scenario) -> Outcome) -> Outcome {
    play_with(true, script).and_then(|()| play_with(false, script))
}

fn play_with(write_caching: bool, script: fn(&mut Scenario) -> Outcome) -> Outcome {
    let settings = vec![
        ("min.insync.replicas", "2".to_owned()),
        ("auto.leader.rebalance.enable", "false".to_owned()),
        ("log.write.caching", write_caching.to_string()),
    ];
    let config = ClusterConfig { voters: vec![CONTROLLER], brokers: vec![N1, N2, N3], settings };
    let mut cluster = Cluster::new(config, Environment::new(0, Trace::Printed));
    cluster.create_topic(&[vec![N1, N2, N3]])?;
    cluster.run_for(500)?;
    let mut scenario = Scenario { key: cluster.keys()[0], cluster };
    script(&mut scenario)?;
    scenario.cluster.recover()
}

#[track_caller]
fn needs_safeguard(
    safeguard: Safeguard,
    violation: Violation,
    script: fn(&mut Scenario) -> Outcome,
) {
    assert_eq!(play(script), Ok(()));
    assert_eq!(without_safeguard(safeguard, || play_with(true, script)), Err(violation));
}

fn data(from: NodeId, to: NodeId) -> Path {
    Path { plane: Plane::Data, from, to }
}

fn proposals_of(from: NodeId) -> Path {
    Path { plane: Plane::Control, from, to: CONTROLLER }
}

impl Scenario {
    fn write(&mut self, node: NodeId, acks: Acks) {
        assert!(self.cluster.write(node, self.key, 1, acks), "node {node} refuses a write");
    }

    fn cut(&mut self, path: Path) {
        self.cluster.env.cut(path);
    }

    fn stall(&mut self, path: Path) {
        self.cluster.env.stall(path);
    }

    fn heal(&mut self, path: Path) {
        self.cluster.env.heal(path);
    }

    fn isolate(&mut self, node: NodeId) {
        self.cluster.paths_of(node).into_iter().for_each(|path| self.cut(path));
    }

    fn rejoin(&mut self, node: NodeId) {
        self.cluster.paths_of(node).into_iter().for_each(|path| self.heal(path));
    }

    /// Enough for a few fetches, and too little for a follower to be dropped.
    fn wait_a_moment(&mut self) -> Outcome {
        self.cluster.run_for(300)
    }

    fn await_end(&mut self, node: NodeId, offset: Offset) -> Outcome {
        let key = self.key;
        self.cluster.run_until("a log has the expected length", |cluster| {
            cluster.log(node, key).is_some_and(|log| log.end_offset() == offset)
        })
    }

    fn await_acknowledged(&mut self, count: usize) -> Outcome {
        self.cluster.run_until("a write is acknowledged", |it| it.env.checker.acknowledged == count)
    }

    /// Waits until the leader, which is the first of `nodes`, knows that just these are in sync.
    fn await_in_sync(&mut self, nodes: &[NodeId]) -> Outcome {
        let key = self.key;
        self.cluster.run_until("the in-sync set is as expected", |cluster| {
            let driver = cluster.hosts[&nodes[0]].driver();
            driver.and_then(|driver| driver.image().partition(key)).is_some_and(|state| {
                state.leader == nodes[0]
                    && state.isr.len() == nodes.len()
                    && nodes.iter().all(|node| state.isr.contains(node))
            })
        })
    }

    fn await_leader(&mut self, node: NodeId) -> Outcome {
        let key = self.key;
        self.cluster.run_until("the expected node leads", |cluster| {
            cluster.replica(node, key).is_some_and(|replica| replica.is_leader())
        })
    }

    fn transfer_leadership_to(&mut self, node: NodeId) -> Outcome {
        let mut target = vec![N1, N2, N3];
        target.swap(0, node.0 as usize - 1);
        let PartitionKey { topic_id, index } = self.key;
        self.cluster.submit(CONTROLLER, &Reassign { topic_id, index, target });
        self.cluster.submit(CONTROLLER, &ForceLeaderTransfer { topic_id, index });
        self.await_leader(node)
    }

    fn sync(&mut self, node: NodeId) {
        let driver = self.cluster.hosts.get_mut(&node).and_then(|host| host.working_driver());
        driver.unwrap().checkpoint(self.key, &mut self.cluster.env);
    }

    /// Leaves node 3 to lead, if the controller trusts it.
    fn kill_all_but_the_third(&mut self) -> Outcome {
        self.cluster.kill(N1);
        self.cluster.kill(N2);
        self.cluster.run_for(2000)
    }

    /// Node 3 falls out of sync and catches up, and the leader's proposal to take it back is held up.
    fn delay_the_return_of_the_third(&mut self) -> Outcome {
        self.cut(data(N1, N3));
        self.write(N1, ACKS_ALL);
        self.await_in_sync(&[N1, N2])?;
        self.stall(proposals_of(N1));
        self.heal(data(N1, N3));
        self.await_end(N3, Offset(1))?;
        self.wait_a_moment()?;
        self.cut(data(N1, N3));
        Ok(())
    }

    /// Returns as soon as the controller has had time to decide, before the leader can think again.
    fn deliver_the_proposal(&mut self) -> Outcome {
        self.heal(proposals_of(N1));
        self.cluster.run_for(20)
    }
}

#[test]
fn a_follower_keeps_acknowledged_records_above_its_own_high_watermark() {
    needs_safeguard(Safeguard::TruncateByEpoch, Lost { node: N3, offset: Offset(0) }, |scenario| {
        scenario.cut(data(N1, N3));
        scenario.write(N1, ACKS_ALL);
        scenario.await_end(N2, Offset(1))?;
        scenario.cut(data(N1, N2));
        scenario.write(N1, ACKS_ALL);
        scenario.heal(data(N1, N3));
        scenario.await_end(N3, Offset(2))?;
        scenario.cut(data(N1, N3));
        scenario.await_acknowledged(1)?;

        // Node 3 has to drop the second record, which node 2 never got.
        scenario.cluster.kill(N1);
        let key = scenario.key;
        scenario.cluster.run_until("node 3 truncates", |cluster| {
            cluster.log(N3, key).is_some_and(|log| log.end_offset() < Offset(2))
        })?;
        scenario.kill_all_but_the_third()
    });
}

#[test]
fn a_fetch_from_an_earlier_epoch_vouches_for_nothing() {
    needs_safeguard(Safeguard::FenceFetches, Lost { node: N3, offset: Offset(0) }, |scenario| {
        scenario.cut(data(N1, N2));
        scenario.cut(data(N2, N1));
        scenario.write(N1, ACKS_ALL);
        scenario.await_end(N3, Offset(1))?;
        // From now on node 3's fetches, which say that it has the record, are held up.
        scenario.cut(data(N1, N3));
        scenario.stall(data(N3, N1));
        scenario.wait_a_moment()?;
        scenario.transfer_leadership_to(N2)?;
        scenario.await_end(N3, Offset(0))?;

        scenario.transfer_leadership_to(N1)?;
        scenario.heal(data(N1, N2));
        scenario.heal(data(N2, N1));
        scenario.heal(data(N3, N1));
        scenario.wait_a_moment()?;
        scenario.kill_all_but_the_third()
    });
}

#[test]
fn reaching_a_new_leaders_high_watermark_is_not_enough_to_rejoin() {
    needs_safeguard(
        Safeguard::RejoinAtEpochStart,
        Lost { node: N3, offset: Offset(0) },
        |scenario| {
            scenario.cut(data(N1, N3));
            scenario.write(N1, ACKS_ALL);
            scenario.await_end(N2, Offset(1))?;
            scenario.cut(data(N1, N2));
            scenario.await_acknowledged(1)?;

            // Node 2 never heard that the record is committed, and node 3 asks it for offset 0.
            scenario.cut(data(N2, N3));
            scenario.transfer_leadership_to(N2)?;
            scenario.wait_a_moment()?;
            scenario.kill_all_but_the_third()
        },
    );
}

#[test]
fn a_write_waits_for_a_replica_whose_return_is_still_undecided() {
    needs_safeguard(
        Safeguard::CountPendingReplicas,
        Lost { node: N3, offset: Offset(1) },
        |scenario| {
            scenario.delay_the_return_of_the_third()?;
            scenario.write(N1, ACKS_ALL);
            scenario.wait_a_moment()?;
            scenario.deliver_the_proposal()?;
            scenario.kill_all_but_the_third()
        },
    );
}

#[test]
fn a_node_is_not_taken_in_for_what_its_earlier_incarnation_had() {
    needs_safeguard(
        Safeguard::RefuseStaleReplicas,
        Lost { node: N3, offset: Offset(0) },
        |scenario| {
            scenario.delay_the_return_of_the_third()?;
            scenario.cluster.replace_disk(N3);
            scenario.cluster.start(N3);
            scenario
                .cluster
                .run_until("node 3 serves", |cluster| cluster.hosts[&N3].image().is_some())?;
            scenario.deliver_the_proposal()?;
            scenario.kill_all_but_the_third()
        },
    );
}

#[test]
fn too_few_replicas_show_consumers_nothing_new() {
    needs_safeguard(
        Safeguard::HoldBelowMinimum,
        Lost { node: N2, offset: Offset(0) },
        |scenario| {
            scenario.cluster.kill(N3);
            scenario.await_in_sync(&[N1, N2])?;
            scenario.isolate(N2);
            scenario.await_in_sync(&[N1])?;
            scenario.write(N1, Acks::Leader);
            scenario.wait_a_moment()?;
            scenario.cluster.kill(N1);
            scenario.rejoin(N2);
            scenario.await_leader(N2)
        },
    );
}

#[test]
fn the_last_replica_standing_does_not_lead_after_a_power_cut() {
    needs_safeguard(
        Safeguard::DistrustUncleanRestart,
        Lost { node: N1, offset: Offset(0) },
        |scenario| {
            scenario.cluster.kill(N3);
            scenario.await_in_sync(&[N1, N2])?;
            scenario.write(N1, ACKS_ALL);
            scenario.await_acknowledged(1)?;
            scenario.isolate(N2);
            scenario.await_in_sync(&[N1])?;
            scenario.cluster.cut_power(N1, Loss::All);
            scenario.cluster.start(N1);
            scenario
                .cluster
                .run_until("node 1 serves", |cluster| cluster.hosts[&N1].image().is_some())?;
            scenario.wait_a_moment()
        },
    );
}

#[test]
fn a_replica_that_left_the_in_sync_set_gives_back_what_a_power_cut_took_from_the_rest() {
    needs_safeguard(Safeguard::ReportLogEpochs, Lost { node: N1, offset: Offset(1) }, |scenario| {
        scenario.write(N1, ACKS_ALL);
        scenario.await_acknowledged(1)?;
        [N1, N2].into_iter().for_each(|node| scenario.sync(node));
        scenario.transfer_leadership_to(N2)?;
        scenario.write(N2, ACKS_ALL);
        scenario.await_acknowledged(2)?;
        scenario.cluster.kill(N3);
        scenario.await_in_sync(&[N2, N1])?;

        // Only node 3 keeps the second record, whose epoch is neither the others' last nor the latest.
        scenario.transfer_leadership_to(N1)?;
        [N1, N2].into_iter().for_each(|node| scenario.cluster.cut_power(node, Loss::All));
        Ok(())
    });
}

#[test]
fn only_write_caching_leaves_a_record_to_a_replica_that_does_not_know_it_is_committed() {
    let script = |scenario: &mut Scenario| {
        scenario.cut(data(N1, N2));
        scenario.write(N1, ACKS_ALL);
        scenario.await_end(N3, Offset(1))?;
        scenario.cut(data(N1, N3));
        scenario.heal(data(N1, N2));
        scenario.await_acknowledged(1)?;
        scenario.cluster.kill(N3);
        scenario.await_in_sync(&[N1, N2])?;

        // Node 3 stays away for longer than the election waits.
        for node in [N1, N2] {
            scenario.cluster.cut_power(node, Loss::All);
            scenario.cluster.start(node);
        }
        scenario.cluster.run_for(15_000)
    };
    assert_eq!(play_with(false, script), Ok(()));
    assert_eq!(play_with(true, script), Err(Lost { node: N1, offset: Offset(0) }));
}

#[test]
fn a_new_leader_does_not_report_an_end_that_is_behind() {
    needs_safeguard(
        Safeguard::WithholdEndOffset,
        EndWentBack { node: N2, offset: Offset(0), seen: Offset(1) },
        |scenario| {
            scenario.cut(data(N1, N3));
            scenario.write(N1, ACKS_ALL);
            scenario.await_end(N2, Offset(1))?;
            scenario.cut(data(N1, N2));
            scenario.heal(data(N1, N3));
            scenario.await_acknowledged(1)?;
            scenario.transfer_leadership_to(N2)
        },
    );
}

#[test]
fn a_deposed_leader_does_not_take_anothers_record_for_its_own() {
    needs_safeguard(
        Safeguard::FailWaitingWrites,
        FalselyAcknowledged { node: N1, offset: Offset(0) },
        |scenario| {
            scenario.isolate(N1);
            scenario.write(N1, ACKS_ALL);
            scenario.await_leader(N2)?;
            scenario.write(N2, ACKS_ALL);
            scenario.await_acknowledged(1)
        },
    );
}

#[test]
fn a_late_answer_does_not_cut_a_log_that_has_grown_back() {
    let outcome = play(|scenario| {
        scenario.cut(data(N1, N2));
        scenario.write(N1, ACKS_ALL);
        scenario.await_end(N3, Offset(1))?;
        scenario.cluster.kill(N1);
        scenario.stall(data(N2, N3));
        scenario.await_leader(N2)?;
        scenario.write(N2, ACKS_ALL);
        scenario.wait_a_moment()?;

        // Node 3 is told to drop its record, and told again once it has the leader's in its place.
        scenario.cluster.env.heal_after(data(N2, N3), 400);
        scenario.await_acknowledged(1)?;
        scenario.cut(data(N2, N3));
        scenario.cluster.run_for(400)?;
        scenario.kill_all_but_the_third()
    });
    assert_eq!(outcome, Ok(()));
}

#[test]
fn a_partition_that_was_born_short_of_replicas_outlives_its_only_one() {
    let outcome = play(|scenario| {
        scenario.isolate(N2);
        scenario.isolate(N3);
        scenario.cluster.run_until("two nodes are fenced", |cluster| {
            cluster.image().is_some_and(|image| !image.is_active(N2) && !image.is_active(N3))
        })?;
        let partitions = vec![Replicas { nodes: vec![N1, N2, N3] }];
        let (replaces, is_internal) = (scenario.key.topic_id, false);
        scenario.cluster.submit(CONTROLLER, &CreateTopic { replaces, partitions, is_internal });
        scenario.wait_a_moment()?;
        scenario.cluster.replace_disk(N1);
        Ok(())
    });
    assert_eq!(outcome, Ok(()));
}

#[test]
fn a_later_epoch_that_committed_nothing_does_not_win_the_recovery() {
    let outcome = play(|scenario| {
        scenario.cluster.kill(N3);
        scenario.await_in_sync(&[N1, N2])?;
        scenario.isolate(N1);
        scenario.write(N1, ACKS_ALL);
        scenario.await_in_sync(&[N2])?;
        scenario.write(N2, Acks::Leader);
        scenario.cluster.kill(N2);

        // Node 1 commits its record of the first epoch, and writes none in the third.
        scenario.rejoin(N1);
        scenario.cluster.start(N3);
        scenario.await_in_sync(&[N1, N3])?;
        scenario.wait_a_moment()?;
        let key = scenario.key;
        assert_eq!(scenario.cluster.env.checker.committed_offset(key), Offset(1));
        scenario.cluster.kill(N1);
        scenario.cluster.kill(N3);
        scenario.cluster.run_until("nobody leads", |cluster| {
            cluster.state(key).is_some_and(|state| state.leader == NO_LEADER)
        })
    });
    assert_eq!(outcome, Ok(()));
}
