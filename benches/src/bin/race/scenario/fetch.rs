//! Fetching flat out from the page cache.

use anyhow::Result;

use super::GIBIBYTE;
use crate::load::fetch::{Fetch, Pattern};
use crate::server::Server;
use crate::server::broker::Broker;
use crate::stage::Stage;

/// The bare loop stays out: `sendfile` is no limit for so few bytes, since copying them is quicker.
pub fn random(stage: &Stage, broker: &Broker) -> Result<()> {
    let fetch = Fetch::new(broker, Pattern::Random, stage.options.shrunk(GIBIBYTE))?;
    stage.machine.sync()?;
    stage.race("fetch-random", broker, fetch)
}

pub fn bulk(stage: &Stage, server: &dyn Server) -> Result<()> {
    bulk_as("fetch-1m", stage, server)
}

pub(super) fn bulk_as(name: &str, stage: &Stage, server: &dyn Server) -> Result<()> {
    /// Well beyond a processor's cache.
    const LOG_BYTES: u64 = 256 << 20;
    let fetch = Fetch::new(server, Pattern::Bulk, stage.options.shrunk(LOG_BYTES))?;
    stage.machine.sync()?;
    stage.race(name, server, fetch)
}
