//! Measures how long a large cluster takes to recover when its active controller and a broker fail together. Three real
//! quorum nodes hold the metadata, with the default timeouts. The brokers exist only as registrations and heartbeats.

use std::sync::LazyLock;
use std::time::Instant;

use ringlog_protocol::NodeId;

use super::admin::{BROKERS, LONG_AGO, PARTITIONS_PER_TOPIC, SimulatedBrokers, TOPICS, VICTIM};
use super::cluster::{Cluster, ClusterConfig, Outcome};
use super::environment::{Environment, Trace};

const VOTERS: [NodeId; 3] = [NodeId(1001), NodeId(1002), NodeId(1003)];

#[test]
#[ignore = "a measurement, for an optimised build"]
fn measure_the_failover_of_a_large_cluster() -> Outcome {
    LazyLock::force(&LONG_AGO);
    let config = ClusterConfig { voters: VOTERS.into(), brokers: Vec::new(), settings: Vec::new() };
    let mut cluster = Cluster::new(config, Environment::new(0, Trace::Off));
    cluster.retry("the quorum forms", |cluster| Ok(cluster.is_healthy()))?;
    let controller = cluster.hosts[&VOTERS[0]].quorum().and_then(|node| node.leader()).unwrap();
    let survivors: Vec<_> = VOTERS.into_iter().filter(|&id| id != controller).collect();
    cluster.submit(controller, &SimulatedBrokers { is_victim_dead: false });
    cluster.run_for(500)?;
    let image = cluster.image().unwrap().clone();
    assert_eq!(image.topics().len(), TOPICS);
    let held: Vec<_> = image.partitions_on(VICTIM).collect();
    let led = held.iter().filter(|&&key| image.partition(key).unwrap().leader == VICTIM).count();

    let (start_ms, start) = (cluster.env.now, Instant::now());
    cluster.kill(controller);
    cluster.run_until("another controller is active", |cluster| {
        let leader = cluster.hosts[&survivors[0]].quorum().and_then(|node| node.leader());
        leader.is_some_and(|leader| leader != controller)
    })?;
    let election_ms = cluster.env.now - start_ms;
    cluster.submit(survivors[0], &SimulatedBrokers { is_victim_dead: true });
    cluster.run_until("the victim is replaced", |cluster| {
        survivors.iter().all(|id| cluster.hosts[id].image().is_some_and(|it| !it.is_active(VICTIM)))
    })?;
    let (failover_ms, work) = (cluster.env.now - start_ms, start.elapsed());

    let states = || held.iter().map(|&key| cluster.state(key).unwrap());
    assert!(states().all(|state| state.isr.len() == 2 && state.isr.contains(&state.leader)));
    println!(
        "{BROKERS} brokers, {} partitions, of which the dead broker held {} and led {led}.\n\
         Timers and messages: another controller after {election_ms} ms, and other leaders after \
         {failover_ms} ms.\nComputing, on both surviving controllers together: {work:.1?} more.",
        TOPICS * PARTITIONS_PER_TOPIC as usize,
        held.len(),
    );
    Ok(())
}
