//! Two shards on two cores: what the second adds, and what it costs a request to cross between them.
//!
//! The broker moves a connection to the shard that it mostly uses, so a connection that keeps to
//! one partition crosses nothing. To cross, it must alternate between partitions of both shards.

use std::time::Instant;

use anyhow::Result;

use crate::load::produce::{Feed, Produce};
use crate::load::shape::{self, ONE_IN_FLIGHT, SINGLE};
use crate::server::broker::{Broker, Cores, Setup};
use crate::server::{Server, Topic};
use crate::stage::{Entrant, Stage};

/// The partitions that a connection alternates between, starting from either shard.
type Routes = [&'static [i32]; 2];

/// A topic's partitions are dealt to the shards in turn, so those two apart share one.
const ONE_SHARD: Routes = [&[0, 2], &[1, 3]];
/// Wherever such a connection lives, every second request crosses.
const BOTH_SHARDS: Routes = [&[0, 1], &[1, 0]];
const REQUESTS_PER_HOP: f64 = 2.0;

pub fn second(stage: &Stage) -> Result<()> {
    let one = stage.ringlog(Setup::default())?;
    let two = stage.ringlog(Setup { cores: Cores::BrokerAndDriver, ..Setup::default() })?;
    let single = shape::of(&[SINGLE])?;
    let mut sides = [("without", &one), ("with", &two)]
        .map(|(side, broker)| Entrant::new(side, broker, Produce::new(broker, &single)));
    stage.race("scaling-second", &mut sides).map(drop)
}

pub fn hop(stage: &Stage) -> Result<()> {
    let broker = stage.ringlog(Setup { cores: Cores::BrokerAndDriver, ..Setup::default() })?;
    let single = shape::of(&[SINGLE])?;
    let partitions = single.partitions as i32;
    let mut sides = [("without", ONE_SHARD[0]), ("with", BOTH_SHARDS[0])].map(|(side, steps)| {
        let route = |first| steps.iter().map(|step| vec![(first + step) % partitions]).collect();
        let routes = (0..single.producers as i32).map(route).collect();
        Entrant::new(side, &broker, Produce::new(&broker, &single).along(routes))
    });
    let rounds = stage.race("scaling-hop", &mut sides)?;
    let added_cpu = rounds[0].iter().zip(&rounds[1]).map(|(without, with)| {
        microseconds_per_hop(without.per_cpu_second().recip(), with.per_cpu_second().recip())
    });
    stage.record("scaling-hop.cpu", "ringlog", added_cpu.collect());

    let topic = broker.create_topic(partitions, &[])?;
    let added_time = stage.repeat(|| {
        let without = round_trip_seconds(stage, &broker, &topic, ONE_SHARD)?;
        Ok(microseconds_per_hop(without, round_trip_seconds(stage, &broker, &topic, BOTH_SHARDS)?))
    })?;
    stage.record("scaling-hop.time", "ringlog", added_time);
    Ok(())
}

fn microseconds_per_hop(seconds_without: f64, seconds_with: f64) -> f64 {
    (seconds_with - seconds_without) * REQUESTS_PER_HOP * 1e6
}

/// The mean for one request at a time. It is taken from both shards, because one of them has the
/// driver on its core and so answers at another speed.
fn round_trip_seconds(
    stage: &Stage,
    broker: &Broker,
    topic: &Topic,
    routes: Routes,
) -> Result<f64> {
    let (workload, mut sum) = (shape::of(&[SINGLE, ONE_IN_FLIGHT])?, 0.0);
    for route in routes {
        let route = route.iter().map(|&partition| vec![partition]).collect();
        let mut feed = Feed::connect(broker, topic.clone(), &workload, vec![route])?;
        let start = Instant::now();
        let count = feed.send(stage.options.round_time / 4, u64::MAX)?;
        sum += start.elapsed().as_secs_f64() / count as f64;
    }
    Ok(sum / routes.len() as f64)
}
