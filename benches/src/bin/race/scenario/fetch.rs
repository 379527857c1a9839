//! Fetching flat out from the page cache, and from the disk.

use anyhow::Result;
use ringlog_loadgen_engine::encoded::DEFAULT_IN_FLIGHT;

use super::GIBIBYTE;
use crate::load::disk::ColdFetch;
use crate::load::fetch::{Fetch, Pattern};
use crate::server::Server;
use crate::server::broker::Broker;
use crate::stage::{Entrant, Stage};

/// Well beyond a processor's cache.
const LOG_BYTES: u64 = 256 << 20;

/// The bare loop stays out: `sendfile` is no limit for so few bytes, since copying them is quicker.
pub fn random<'a>(stage: &Stage, broker: &'a Broker) -> Result<Entrant<'a>> {
    let fetch =
        Fetch::new(broker, Pattern::Random, stage.options.shrunk(GIBIBYTE), DEFAULT_IN_FLIGHT)?;
    stage.machine.sync()?;
    Ok(Entrant::of(broker, fetch))
}

pub fn bulk<'a>(stage: &Stage, server: &'a dyn Server) -> Result<Entrant<'a>> {
    let fetch =
        Fetch::new(server, Pattern::Bulk, stage.options.shrunk(LOG_BYTES), DEFAULT_IN_FLIGHT)?;
    stage.machine.sync()?;
    Ok(Entrant::of(server, fetch))
}

pub fn from_disk<'a>(stage: &Stage, broker: &'a Broker) -> Result<Entrant<'a>> {
    /// Eviction can leave a megabyte or so behind, which must be a small part of the log.
    const LEAST_BYTES: u64 = 32 << 20;
    let fetch = ColdFetch::new(broker, stage.options.shrunk(LOG_BYTES).max(LEAST_BYTES))?;
    stage.machine.sync()?;
    Ok(Entrant::of(broker, fetch))
}
