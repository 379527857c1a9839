//! Batches in the codecs other than lz4. The bare loop stays out, as it does there.

use anyhow::Result;
use ringlog_benches::Sample;
use ringlog_protocol::Compression;

use crate::load::produce::{LZ4, Produce, Shape};
use crate::server::broker::Broker;
use crate::stage::{Entrant, Stage};

pub fn gzip<'a>(_: &Stage, broker: &'a Broker) -> Result<Entrant<'a>> {
    Ok(batches_in(Compression::Gzip, broker))
}

pub fn snappy<'a>(_: &Stage, broker: &'a Broker) -> Result<Entrant<'a>> {
    Ok(batches_in(Compression::Snappy, broker))
}

pub fn zstd<'a>(_: &Stage, broker: &'a Broker) -> Result<Entrant<'a>> {
    Ok(batches_in(Compression::Zstd, broker))
}

fn batches_in(codec: Compression, broker: &Broker) -> Entrant<'_> {
    Entrant::of(broker, Produce::new(broker, Shape { batch: Sample::json(codec), ..LZ4 }))
}
