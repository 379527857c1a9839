//! A script for each way in which one node's disk could harm the rest. Nodes 1, 2 and 3 are all brokers and voters, with
//! the default timeouts, and node 1 leads the quorum at first.

use ringlog_common::safeguard::{Safeguard, without_safeguard};
use ringlog_datadir::DiskState;
use ringlog_metadata::PartitionKey;
use ringlog_protocol::NodeId;

use super::admin::Reassign;
use super::host::Medium;
use super::ledger::Violation::{self, SplitMetadata, Stuck, TwoControllers};
use super::shard::Acks;
use super::surroundings::{Link, Plane, Surroundings, Trace};
use super::world::{Outcome, Shape, World};

/// How long the watch takes to call a disk hung, at the most.
const UNNOTICED_MS: i64 = 5500;

const STALL: Violation = Stuck("writes resume within ten seconds");

/// Returns the harm that is done without the guard.
#[track_caller]
fn harm_without(
    trap: Safeguard,
    replicas: &[NodeId],
    script: fn(&mut World) -> Outcome,
) -> Violation {
    let play = || {
        let settings = vec![("min.insync.replicas", "2".to_owned())];
        let shape = Shape {
            voters: vec![NodeId(1), NodeId(2), NodeId(3)],
            brokers: vec![NodeId(1), NodeId(2), NodeId(3)],
            settings,
        };
        let mut world = World::new(shape, Surroundings::new(0, Trace::Printed));
        world.create_topic(&[replicas.to_vec()])?;
        world.run_for(1500)?;
        assert_eq!(world.hosts[&NodeId(2)].quorum().unwrap().leader(), Some(NodeId(1)));
        script(&mut world)?;
        world.recover()
    };
    assert_eq!(play(), Ok(()));
    without_safeguard(trap, play).expect_err("the guard is needed")
}

fn writes_resume(world: &mut World, node: NodeId, state: DiskState) -> Outcome {
    let (key, deadline) = (world.keys()[0], world.around.now + 10_000);
    world.set_disk(node, state, UNNOTICED_MS);
    while world.around.ledger.acknowledged == 0 {
        if world.around.now >= deadline {
            return Err(STALL);
        }
        world.ids().into_iter().for_each(|id| _ = world.write(id, key, Acks::All));
        world.run_for(100)?;
    }
    Ok(())
}

#[test]
fn a_restored_voter_does_not_help_to_undo_what_it_had_acknowledged() {
    let harm =
        harm_without(Safeguard::RememberWrites, &[NodeId(1), NodeId(2), NodeId(3)], |world| {
            world.back_up(NodeId(2));
            world.around.cut(Link { plane: Plane::Control, from: NodeId(1), to: NodeId(3) });
            let PartitionKey { topic_id, index } = world.keys()[0];
            world.submit(
                NodeId(1),
                &Reassign { topic_id, index, target: vec![NodeId(2), NodeId(1), NodeId(3)] },
            );
            world.run_for(1500)?;
            world.kill(NodeId(1));
            world.restore(NodeId(2), Medium::Volume);
            world.start(NodeId(2));
            world.run_for(10_000)
        });
    assert!(matches!(harm, SplitMetadata(_)), "{harm}");
}

#[test]
fn a_copy_does_not_vote_again_in_a_term_that_only_an_absent_voter_knows_of() {
    let harm =
        harm_without(Safeguard::AskEveryVoter, &[NodeId(1), NodeId(2), NodeId(3)], |world| {
            world.back_up(NodeId(2));
            world.kill(NodeId(3));
            world.kill(NodeId(1));
            world.start(NodeId(1));
            world.run_for(3000)?;
            world.kill(NodeId(1));
            world.restore(NodeId(2), Medium::Files);
            [2, 3].map(NodeId).into_iter().for_each(|id| world.start(id));
            world.run_for(10_000)
        });
    assert!(matches!(harm, TwoControllers { .. }), "{harm}");
}

#[test]
fn a_node_that_has_lost_its_journal_still_serves_the_only_copy_of_a_partition() {
    let harm = harm_without(Safeguard::KeepLogsWithoutJournal, &[NodeId(2)], |world| {
        assert!(world.write(NodeId(2), world.keys()[0], Acks::All));
        world.lose_journal(NodeId(2));
        Ok(())
    });
    assert_eq!(harm, Stuck("the cluster is whole again"));
}

#[test]
fn the_active_controller_hands_over_when_its_disk_hangs() {
    let script = |world: &mut World| writes_resume(world, NodeId(1), DiskState::Hung);
    assert_eq!(
        harm_without(Safeguard::LeadWithASoundDisk, &[NodeId(1), NodeId(2), NodeId(3)], script),
        STALL
    );
}

#[test]
fn a_leader_whose_disk_hangs_or_fills_is_replaced() {
    let hang = |world: &mut World| writes_resume(world, NodeId(2), DiskState::Hung);
    let fill = |world: &mut World| writes_resume(world, NodeId(2), DiskState::Full);
    for script in [hang, fill] {
        assert_eq!(
            harm_without(Safeguard::RelieveSickDisks, &[NodeId(2), NodeId(1), NodeId(3)], script),
            STALL
        );
    }
}
