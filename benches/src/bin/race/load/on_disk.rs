//! Wraps a load, so that a round lasts until all that it wrote is on disk. The kernel does much of
//! that work outside the broker's process, so the whole machine's CPU time counts.

use std::time::Duration;

use anyhow::Result;

use super::Load;
use super::produce::Produce;
use crate::machine::{Machine, busy_time};
use crate::server::Server;

pub struct OnDisk<'a>(pub &'a Machine, pub Produce<'a>);

impl Load for OnDisk<'_> {
    fn prepare(&mut self) -> Result<u64> {
        self.1.prepare()
    }

    fn run(&mut self, time: Duration) -> Result<u64> {
        let records = self.1.run(time)?;
        self.0.sync().map(|()| records)
    }

    fn cpu_time(&self, _: &dyn Server) -> Result<Duration> {
        busy_time()
    }

    fn finish(&mut self) -> Result<()> {
        self.1.finish()
    }
}
