//! Clients that wait for each answer before they send their next request.

use anyhow::Result;

use crate::load::fetch::{Fetch, Pattern};
use crate::load::produce::{BATCH_16K, Produce, SINGLE, Shape};
use crate::load::reconnect::Reconnect;
use crate::load::time_lookup::TimeLookup;
use crate::server::Server;
use crate::server::broker::Broker;
use crate::stage::{Entrant, Stage};

pub fn single<'a>(_: &Stage, server: &'a dyn Server) -> Result<Entrant<'a>> {
    Ok(Entrant::of(server, Produce::new(server, Shape { in_flight: 1, ..SINGLE })))
}

pub fn batch_16k<'a>(_: &Stage, server: &'a dyn Server) -> Result<Entrant<'a>> {
    Ok(Entrant::of(server, Produce::new(server, Shape { in_flight: 1, ..BATCH_16K })))
}

pub fn fetch<'a>(stage: &Stage, broker: &'a Broker) -> Result<Entrant<'a>> {
    /// Each kilobyte of it takes a request to write.
    const LOG_BYTES: u64 = 64 << 20;
    let fetch = Fetch::new(broker, Pattern::Random, stage.options.shrunk(LOG_BYTES), 1)?;
    stage.machine.sync()?;
    Ok(Entrant::of(broker, fetch))
}

pub fn reconnect<'a>(_: &Stage, broker: &'a Broker) -> Result<Entrant<'a>> {
    Ok(Entrant::of(broker, Reconnect::new(broker)?))
}

pub fn time_lookup<'a>(stage: &Stage, broker: &'a Broker) -> Result<Entrant<'a>> {
    const BATCHES: u64 = 4096;
    let lookup = TimeLookup::new(broker, stage.options.shrunk(BATCHES))?;
    stage.machine.sync()?;
    Ok(Entrant::of(broker, lookup))
}
