//! Producing flat out, from a record per request to a megabyte per request.

use anyhow::Result;

use crate::load::produce::{BATCH_1M, BATCH_16K, KEYED, LZ4, Produce, SINGLE};
use crate::server::Server;
use crate::server::broker::Broker;
use crate::stage::Stage;

pub fn single(stage: &Stage, server: &dyn Server) -> Result<()> {
    stage.race("produce-single", server, Produce::new(server, SINGLE))
}

pub fn keyed(stage: &Stage, server: &dyn Server) -> Result<()> {
    stage.race("produce-keyed", server, Produce::new(server, KEYED))
}

pub fn batch_16k(stage: &Stage, server: &dyn Server) -> Result<()> {
    stage.race("produce-16k", server, Produce::new(server, BATCH_16K))
}

/// The bare loop stays out: it would not decompress, which is most of the work.
pub fn lz4(stage: &Stage, broker: &Broker) -> Result<()> {
    stage.race("produce-lz4", broker, Produce::new(broker, LZ4))
}

pub fn batch_1m(stage: &Stage, server: &dyn Server) -> Result<()> {
    stage.race("produce-1m", server, Produce::new(server, BATCH_1M))
}
