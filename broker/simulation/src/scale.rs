//! How long a large cluster takes to get over the death of its active controller and of a broker
//! with it. Three real quorum nodes hold the metadata, with default timers. The brokers exist only as
//! registrations and heartbeats.

use std::sync::LazyLock;
use std::time::Instant;

use ringlog_protocol::NodeId;

use super::admin::{BROKERS, LONG_AGO, PARTITIONS_PER_TOPIC, Phantoms, TOPICS, VICTIM};
use super::surroundings::{Surroundings, Trace};
use super::world::{Outcome, Shape, World};

const VOTERS: [NodeId; 3] = [NodeId(1001), NodeId(1002), NodeId(1003)];

#[test]
#[ignore = "a measurement, for an optimised build"]
fn measure_the_failover_of_a_large_cluster() -> Outcome {
    LazyLock::force(&LONG_AGO);
    let shape = Shape { voters: VOTERS.into(), brokers: Vec::new(), settings: Vec::new() };
    let mut world = World::new(shape, Surroundings::new(0, Trace::Off));
    world.retry("the quorum forms", |world| Ok(world.is_whole()))?;
    let controller = world.hosts[&VOTERS[0]].quorum().and_then(|node| node.leader()).unwrap();
    let survivors: Vec<_> = VOTERS.into_iter().filter(|&id| id != controller).collect();
    world.submit(controller, &Phantoms { is_victim_dead: false });
    world.run_for(500)?;
    let image = world.image().unwrap().clone();
    assert_eq!(image.topics().len(), TOPICS);
    let held: Vec<_> = image.partitions_on(VICTIM).collect();
    let led = held.iter().filter(|&&key| image.partition(key).unwrap().leader == VICTIM).count();

    let (start_ms, start) = (world.around.now, Instant::now());
    world.kill(controller);
    world.run_until("another controller is active", |world| {
        let leader = world.hosts[&survivors[0]].quorum().and_then(|node| node.leader());
        leader.is_some_and(|leader| leader != controller)
    })?;
    let election_ms = world.around.now - start_ms;
    world.submit(survivors[0], &Phantoms { is_victim_dead: true });
    world.run_until("the victim is replaced", |world| {
        survivors.iter().all(|id| world.hosts[id].image().is_some_and(|it| !it.is_active(VICTIM)))
    })?;
    let (failover_ms, work) = (world.around.now - start_ms, start.elapsed());

    let states = || held.iter().map(|&key| world.state(key).unwrap());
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
