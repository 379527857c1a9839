//! Producing flat out, from a record per request to a megabyte per request.

use anyhow::Result;

use crate::load::produce::{BATCH_1M, BATCH_16K, KEYED, LZ4, Produce, SINGLE};
use crate::server::Server;
use crate::server::broker::Broker;
use crate::stage::{Entrant, Stage};

pub fn single<'a>(_: &Stage, server: &'a dyn Server) -> Result<Entrant<'a>> {
    Ok(Entrant::of(server, Produce::new(server, SINGLE)))
}

pub fn keyed<'a>(_: &Stage, server: &'a dyn Server) -> Result<Entrant<'a>> {
    Ok(Entrant::of(server, Produce::new(server, KEYED)))
}

pub fn batch_16k<'a>(_: &Stage, server: &'a dyn Server) -> Result<Entrant<'a>> {
    Ok(Entrant::of(server, Produce::new(server, BATCH_16K)))
}

/// The bare loop stays out: it would not decompress, which is most of the work.
pub fn lz4<'a>(_: &Stage, broker: &'a Broker) -> Result<Entrant<'a>> {
    Ok(Entrant::of(broker, Produce::new(broker, LZ4)))
}

pub fn batch_1m<'a>(_: &Stage, server: &'a dyn Server) -> Result<Entrant<'a>> {
    Ok(Entrant::of(server, Produce::new(server, BATCH_1M)))
}
