//! Clients that wait for each answer before they send their next request.

use anyhow::Result;

use crate::load::fetch::{Fetch, Pattern};
use crate::load::reconnect::Reconnect;
use crate::load::time_lookup::TimeLookup;
use crate::server::broker::Broker;
use crate::stage::{Entrant, Stage};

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
    let lookup = TimeLookup::start(broker, stage.options.shrunk(BATCHES))?;
    stage.machine.sync()?;
    Ok(Entrant::of(broker, lookup))
}
