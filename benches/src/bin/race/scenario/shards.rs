//! Two shards: what the second adds, and what it costs a request to cross between them.
//!
//! The broker moves a connection to the shard that it mostly uses, so a connection that keeps to
//! one partition crosses nothing. To cross, it must alternate between partitions of both shards.

use std::time::Instant;

use anyhow::Result;

use crate::load::Workload;
use crate::load::produce::{Produce, SINGLE, Shape};
use crate::server::broker::{Broker, Setup};
use crate::stage::Stage;

/// A topic's partitions are dealt to the shards in turn, so those two apart share one.
const ONE_SHARD: [&[i32]; 2] = [&[0, 2], &[1, 3]];
/// Wherever such a connection lives, every second request crosses.
const BOTH_SHARDS: [&[i32]; 2] = [&[0, 1], &[1, 0]];
const REQUESTS_PER_HOP: f64 = 2.0;

pub fn second(stage: &Stage) -> Result<()> {
    for (side, second_shard) in [("without", false), ("with", true)] {
        let broker = stage.ringlog(Setup { second_shard, ..Setup::default() })?;
        let rounds = stage.measure(&broker, Produce::new(&broker, SINGLE))?;
        stage.record_rounds("shards-second", side, &rounds);
    }
    Ok(())
}

pub fn hop(stage: &Stage) -> Result<()> {
    let broker = stage.ringlog(Setup { second_shard: true, ..Setup::default() })?;
    let loaded = |steps| stage.measure(&broker, Produce::new(&broker, Shape { steps, ..SINGLE }));
    let (without, with) = (loaded(ONE_SHARD[0])?, loaded(BOTH_SHARDS[0])?);
    stage.record_rounds("shards-hop", "without", &without);
    stage.record_rounds("shards-hop", "with", &with);
    let added_cpu = without.iter().zip(&with).map(|(without, with)| {
        microseconds_per_hop(without.per_cpu_second().recip(), with.per_cpu_second().recip())
    });
    stage.record("shards-hop.cpu", "ringlog", added_cpu.collect());

    let added_time = stage.repeat(|| {
        let without = round_trip_seconds(stage, &broker, ONE_SHARD)?;
        Ok(microseconds_per_hop(without, round_trip_seconds(stage, &broker, BOTH_SHARDS)?))
    })?;
    stage.record("shards-hop.time", "ringlog", added_time);
    Ok(())
}

fn microseconds_per_hop(seconds_without: f64, seconds_with: f64) -> f64 {
    (seconds_with - seconds_without) * REQUESTS_PER_HOP * 1e6
}

/// The mean for one request at a time. It is taken from both shards, because one of them has the
/// driver on its core and so answers at another speed.
fn round_trip_seconds(stage: &Stage, broker: &Broker, routes: [&'static [i32]; 2]) -> Result<f64> {
    let mut sum = 0.0;
    for steps in routes {
        let mut lone =
            Produce::new(broker, Shape { steps, connections: 1, in_flight: 1, ..SINGLE });
        lone.prepare()?;
        let start = Instant::now();
        let requests = lone.run(stage.options.round_time / 4)?;
        sum += start.elapsed().as_secs_f64() / requests as f64;
        lone.finish()?;
    }
    Ok(sum / routes.len() as f64)
}
