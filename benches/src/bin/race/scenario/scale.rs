//! Costs that should not grow: with the size of a log, with idle connections, with partitions.

use anyhow::{Result, ensure};

use super::{GIBIBYTE, MEGABYTE};
use crate::load::fetch::{Fetch, Pattern};
use crate::load::produce::{Feed, Produce, SINGLE, Shape};
use crate::server::broker::{Broker, Setup};
use crate::stage::Stage;

pub fn lookup(stage: &Stage) -> Result<()> {
    let broker = stage.ringlog(Setup::default())?;
    let mut small = Fetch::new(&broker, Pattern::Random, 1 << 20)?;
    let mut large = Fetch::new(&broker, Pattern::Random, stage.options.shrunk(GIBIBYTE))?;
    stage.machine.sync()?;
    // The logs take turns, so that a drift of the machine's speed falls on both.
    let mut pair = |measured| {
        Ok((
            stage.round(&broker, &mut small, measured)?,
            stage.round(&broker, &mut large, measured)?,
        ))
    };
    pair(false)?;
    let (without, with): (Vec<_>, Vec<_>) = stage.repeat(|| pair(true))?.into_iter().unzip();
    stage.record_rounds("scale-lookup", "without", &without);
    stage.record_rounds("scale-lookup", "with", &with);
    Ok(())
}

pub fn connections(stage: &Stage) -> Result<()> {
    const CONNECTIONS: u64 = 5000;
    let broker = stage.ringlog(Setup::default())?;
    producer_beside(stage, &broker, "scale-connections", || {
        let connections = (0..stage.options.shrunk(CONNECTIONS)).map(|_| {
            let mut connection = broker.connect()?;
            ensure!(connection.lists_a_broker()?, "the broker does not list itself");
            Ok(connection)
        });
        connections.collect::<Result<Vec<_>>>()
    })
}

/// Every partition holds a record, so that each has had its files opened.
pub fn partitions(stage: &Stage) -> Result<()> {
    const TOPICS: usize = 10;
    const PARTITIONS_PER_TOPIC: u64 = 1000;
    let broker = stage.ringlog(Setup { open_file_limit: Some(1024), ..Setup::default() })?;
    let partitions = stage.options.shrunk(PARTITIONS_PER_TOPIC) as i32;
    let shape = Shape { partitions, partitions_per_request: partitions, connections: 1, ..SINGLE };
    producer_beside(stage, &broker, "scale-partitions", || {
        (0..TOPICS).try_for_each(|_| Feed::fill(&broker, shape, 1)?.verify(&broker))?;
        stage.machine.sync()
    })?;
    let megabytes = broker.process.peak_resident_bytes()? as f64 / MEGABYTE;
    stage.record("scale-partitions.memory", "ringlog", vec![megabytes]);
    Ok(())
}

/// Measures one record per request, which shows any cost per request most, before and after
/// `burden` is laid on the broker.
fn producer_beside<T>(
    stage: &Stage,
    broker: &Broker,
    name: &str,
    burden: impl FnOnce() -> Result<T>,
) -> Result<()> {
    stage.record_rounds(name, "without", &stage.measure(broker, Produce::new(broker, SINGLE))?);
    let _burden = burden()?;
    stage.record_rounds(name, "with", &stage.measure(broker, Produce::new(broker, SINGLE))?);
    Ok(())
}
