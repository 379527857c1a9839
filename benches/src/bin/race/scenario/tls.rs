//! Three of the plaintext loads again, over TLS.

use anyhow::Result;

use super::fetch::bulk_as;
use crate::load::produce::{BATCH_16K, Produce, SINGLE};
use crate::server::Server;
use crate::stage::Stage;

pub fn single(stage: &Stage, server: &dyn Server) -> Result<()> {
    stage.race("tls-single", server, Produce::new(server, SINGLE))
}

pub fn batch_16k(stage: &Stage, server: &dyn Server) -> Result<()> {
    stage.race("tls-16k", server, Produce::new(server, BATCH_16K))
}

pub fn fetch(stage: &Stage, server: &dyn Server) -> Result<()> {
    bulk_as("tls-fetch", stage, server)
}
