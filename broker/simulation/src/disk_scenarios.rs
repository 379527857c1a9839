//! A scenario for each way in which one node's disk could harm the cluster. Nodes 1, 2 and 3 are all brokers and
//! voters, with the default timeouts, and node 1 is the first active controller.

use ringlog_common::safeguard::{Safeguard, without_safeguard};
use ringlog_datadir::DiskState;
use ringlog_metadata::PartitionKey;
use ringlog_protocol::NodeId;

use super::admin::Reassign;
use super::checker::Violation::{self, SplitMetadata, Stuck, TwoControllers};
use super::cluster::{ACKS_ALL, Cluster, ClusterConfig, Outcome};
use super::environment::{Environment, Path, Plane, Trace};
use super::host::RestoreMethod;
use super::scenarios::{N1, N2, N3};

/// How long the watch takes to call a disk hung, at the most.
const UNNOTICED_MS: i64 = 5500;

const STALL: Violation = Stuck("writes resume within ten seconds");

fn play(replicas: &[NodeId], script: fn(&mut Cluster) -> Outcome) -> Outcome {
    let settings = vec![("min.insync.replicas", "2".to_owned())];
    let config = ClusterConfig { voters: vec![N1, N2, N3], brokers: vec![N1, N2, N3], settings };
    let mut cluster = Cluster::new(config, Environment::new(0, Trace::Printed));
    cluster.create_topic(&[replicas.to_vec()])?;
    cluster.run_for(1500)?;
    assert_eq!(cluster.hosts[&N2].quorum().unwrap().leader(), Some(N1));
    script(&mut cluster)?;
    cluster.recover()
}

/// Checks that the script passes with the safeguard, and returns the violation that occurs without it.
#[track_caller]
fn violation_without(
    safeguard: Safeguard,
    replicas: &[NodeId],
    script: fn(&mut Cluster) -> Outcome,
) -> Violation {
    assert_eq!(play(replicas, script), Ok(()));
    without_safeguard(safeguard, || play(replicas, script)).expect_err("the safeguard is needed")
}

fn writes_resume(cluster: &mut Cluster, node: NodeId, state: DiskState) -> Outcome {
    let (key, deadline) = (cluster.keys()[0], cluster.env.now + 10_000);
    cluster.set_disk(node, state, UNNOTICED_MS);
    while cluster.env.checker.acknowledged == 0 {
        if cluster.env.now >= deadline {
            return Err(STALL);
        }
        cluster.ids().into_iter().for_each(|id| _ = cluster.write(id, key, 1, ACKS_ALL));
        cluster.run_for(100)?;
    }
    Ok(())
}

#[test]
fn a_restored_voter_does_not_help_to_undo_what_it_had_acknowledged() {
    let violation = violation_without(Safeguard::RememberWrites, &[N1, N2, N3], |cluster| {
        cluster.back_up(N2);
        cluster.env.cut(Path { plane: Plane::Control, from: N1, to: N3 });
        let PartitionKey { topic_id, index } = cluster.keys()[0];
        cluster.submit(N1, &Reassign { topic_id, index, target: vec![N2, N1, N3] });
        cluster.run_for(1500)?;
        cluster.kill(N1);
        cluster.restore(N2, RestoreMethod::Volume);
        cluster.start(N2);
        cluster.run_for(10_000)
    });
    assert!(matches!(violation, SplitMetadata(_)), "{violation}");
}

#[test]
fn a_copy_does_not_vote_again_in_a_term_that_only_an_absent_voter_knows_of() {
    let violation = violation_without(Safeguard::AskEveryVoter, &[N1, N2, N3], |cluster| {
        cluster.back_up(N2);
        cluster.kill(N3);
        cluster.kill(N1);
        cluster.start(N1);
        cluster.run_for(3000)?;
        cluster.kill(N1);
        cluster.restore(N2, RestoreMethod::Files);
        [N2, N3].into_iter().for_each(|id| cluster.start(id));
        cluster.run_for(10_000)
    });
    assert!(matches!(violation, TwoControllers { .. }), "{violation}");
}

#[test]
fn a_node_that_has_lost_its_journal_still_serves_the_only_copy_of_a_partition() {
    let violation = violation_without(Safeguard::KeepLogsWithoutJournal, &[N2], |cluster| {
        assert!(cluster.write(N2, cluster.keys()[0], 1, ACKS_ALL));
        cluster.lose_journal(N2);
        Ok(())
    });
    assert_eq!(violation, Stuck("the cluster is whole again"));
}

#[test]
fn the_active_controller_hands_over_when_its_disk_hangs() {
    let script = |cluster: &mut Cluster| writes_resume(cluster, N1, DiskState::Hung);
    assert_eq!(violation_without(Safeguard::LeadWithAHealthyDisk, &[N1, N2, N3], script), STALL);
}

#[test]
fn a_leader_whose_disk_hangs_is_replaced() {
    let script = |cluster: &mut Cluster| writes_resume(cluster, N2, DiskState::Hung);
    assert_eq!(violation_without(Safeguard::AvoidFaultyDisks, &[N2, N1, N3], script), STALL);
}

#[test]
fn a_leader_whose_disk_fills_is_replaced_before_it_has_to_refuse_a_write() {
    let violation = violation_without(Safeguard::AvoidFaultyDisks, &[N2, N1, N3], |cluster| {
        let key = cluster.keys()[0];
        cluster.set_disk(N2, DiskState::Full, UNNOTICED_MS);
        cluster.run_until("another node leads", |it| it.state(key).unwrap().leader == N1)
    });
    assert_eq!(violation, Stuck("another node leads"));
}

#[test]
fn a_leader_whose_disk_refuses_a_write_resigns_by_itself() {
    let script = |cluster: &mut Cluster| writes_resume(cluster, N2, DiskState::Full);
    let outcome = without_safeguard(Safeguard::AvoidFaultyDisks, || play(&[N2, N1, N3], script));
    assert_eq!(outcome, Ok(()));
}
