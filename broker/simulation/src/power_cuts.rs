//! A short run with the default settings, which is repeated with a power cut of all nodes at each operation of one node's
//! disk in turn. Nothing that was acknowledged or could be read may be missing afterwards.

use ringlog_partition::Acks;
use ringlog_protocol::NodeId;
use ringlog_storage::simulated::{Bug, Loss};
use ringlog_testkit::seeds;

use super::checker::Violation;
use super::cluster::{ACKS_ALL, Cluster, ClusterConfig};
use super::environment::{Environment, Trace};
use super::host::Death;
use super::scenarios::{N1, N2, N3};
use super::simulator::SHORT_TIMERS;

const WRITES: usize = 16;

/// Returns the number of operations, or the one at which a cut does harm.
fn sweep(nodes: &[NodeId], seed: u64, bug: Option<Bug>) -> Result<u32, (u32, Violation)> {
    let mut operations = 0;
    while play(nodes, (seed, bug), operations).map_err(|violation| (operations, violation))? {
        operations += 1;
    }
    Ok(operations)
}

/// Node 1 leads one partition, and follows in the other if it can. Says whether its disk has got to the operation.
fn play(
    nodes: &[NodeId],
    (seed, bug): (u64, Option<Bug>),
    operation: u32,
) -> Result<bool, Violation> {
    let mut settings = Vec::from_iter(SHORT_TIMERS.iter().map(|&(name, it)| (name, it.into())));
    settings.push(("log.roll.ms", "250".into()));
    let config = ClusterConfig { voters: nodes.into(), brokers: nodes.into(), settings };
    let mut env = Environment::new(seed, Trace::Off);
    env.disk_bug = bug;
    let mut cluster = Cluster::new(config, env);
    cluster.create_topic(&[nodes.into(), nodes.iter().rev().copied().collect()])?;
    cluster.run_for(100)?;

    cluster.doom(N1, operation, Death::PowerCut(Loss::Random));
    let keys = cluster.keys();
    for number in 0..WRITES {
        let (key, acks) = (keys[number % 2], if number % 5 == 4 { Acks::Leader } else { ACKS_ALL });
        let leader = cluster.state(key).expect("it was just listed").leader;
        cluster.write(leader, key, 1 + number % 3, acks);
        cluster.fetch_at_once(key);
        if cluster.run_at_most(number as i64 % 4 * 15, |it| !it.hosts[&N1].is_up())? {
            nodes.iter().for_each(|&id| cluster.cut_power(id, Loss::Random));
            return cluster.recover().map(|()| true);
        }
    }
    assert!(cluster.env.checker.acknowledged > WRITES / 2, "the run has committed too little");
    Ok(false)
}

fn assert_nothing_is_lost(nodes: &[NodeId]) {
    for seed in seeds(0..1) {
        let operations = sweep(nodes, seed, None).unwrap();
        println!("seed {seed} has {operations} operations");
        assert!(operations as usize > WRITES, "the run has hardly used the disk");
    }
}

#[test]
fn a_single_node_loses_nothing_to_a_power_cut_at_any_operation() {
    assert_nothing_is_lost(&[N1]);
}

#[test]
fn three_nodes_lose_nothing_to_a_power_cut_of_all_at_any_operation() {
    assert_nothing_is_lost(&[N1, N2, N3]);
}

#[test]
fn a_journal_that_is_not_synced_is_caught() {
    let swept = sweep(&[N1], 0, Some(Bug::SkipsSyncOf("journal")));
    assert!(swept.is_err(), "{swept:?}");
}
