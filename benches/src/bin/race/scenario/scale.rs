//! Costs that should not grow: with the size of a log, with idle connections, with partitions.

use anyhow::Result;
use ringlog_loadgen_engine::encoded::DEFAULT_IN_FLIGHT;

use super::{GIBIBYTE, MEGABYTE};
use crate::driver::Driver;
use crate::load::fetch::{Fetch, Pattern};
use crate::load::produce::{Feed, Produce};
use crate::load::shape::{self, SINGLE};
use crate::server::Server;
use crate::server::broker::{Broker, Setup};
use crate::stage::{Entrant, Stage};

pub fn lookup(stage: &Stage) -> Result<()> {
    let broker = stage.ringlog(Setup::default())?;
    let small = Fetch::new(&broker, Pattern::Random, 1 << 20, DEFAULT_IN_FLIGHT)?;
    let large =
        Fetch::new(&broker, Pattern::Random, stage.options.shrunk(GIBIBYTE), DEFAULT_IN_FLIGHT)?;
    stage.machine.sync()?;
    let mut sides = [Entrant::new("without", &broker, small), Entrant::new("with", &broker, large)];
    stage.race("scale-lookup", &mut sides).map(drop)
}

pub fn connections(stage: &Stage) -> Result<()> {
    const CONNECTIONS: u64 = 5000;
    let measured = producer_beside(stage, Setup::default(), "scale-connections", |broker| {
        let (endpoint, count) = (broker.endpoint(), stage.options.shrunk(CONNECTIONS));
        // Each has been served once, when it asked for the broker's versions.
        Driver::start(async move || {
            let mut connections = Vec::new();
            for _ in 0..count {
                connections.push(endpoint.connect().await?);
            }
            Ok(connections)
        })
    });
    measured.map(drop)
}

/// Every partition holds a record, so that each has had its files opened.
pub fn partitions(stage: &Stage) -> Result<()> {
    const TOPICS: usize = 10;
    const PARTITIONS_PER_TOPIC: u64 = 1000;
    let setup = Setup { open_file_limit: Some(1024), ..Setup::default() };
    let workload = shape::across(stage.options.shrunk(PARTITIONS_PER_TOPIC), SINGLE)?;
    let broker = producer_beside(stage, setup, "scale-partitions", |broker| {
        (0..TOPICS).try_for_each(|_| Feed::fill(broker, &workload, 1)?.verify(broker))?;
        stage.machine.sync()
    })?;
    let megabytes = broker.process.peak_resident_bytes()? as f64 / MEGABYTE;
    stage.record("scale-partitions.memory", "ringlog", vec![megabytes]);
    Ok(())
}

/// Measures one record per request, which shows any cost per request most, on a broker that
/// `burden` is laid on and on one without. Returns the first.
fn producer_beside<T>(
    stage: &Stage,
    setup: Setup,
    name: &str,
    burden: impl FnOnce(&Broker) -> Result<T>,
) -> Result<Broker> {
    let (free, burdened) = (stage.ringlog(setup)?, stage.ringlog(setup)?);
    let _burden = burden(&burdened)?;
    let single = shape::of(&[SINGLE])?;
    let produce = |side, broker| Entrant::new(side, broker, Produce::new(broker, &single));
    stage.race(name, &mut [produce("without", &free), produce("with", &burdened)])?;
    Ok(burdened)
}
