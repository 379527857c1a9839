//! The loads. Producing and latency are the load generator's, given settings. The others are scripts
//! on the client library's connections. Every answer is decoded and checked.

pub mod application;
pub mod commit;
pub mod counted;
pub mod disk;
pub mod fetch;
pub mod java;
pub mod lanes;
pub mod latency;
pub mod library;
pub mod member;
pub mod metadata;
pub mod mirror;
pub mod on_disk;
pub mod parallel;
pub mod produce;
pub mod reconnect;
pub mod serial;
pub mod session;
pub mod shape;
pub mod time_lookup;
pub mod transaction;

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::server::Server;

/// A load that can be run in rounds.
pub trait Load {
    /// Gets ready for a round, unmeasured. Returns about how many bytes the round will store.
    fn prepare(&mut self) -> Result<u64> {
        Ok(0)
    }

    /// Runs for `time` at most, and returns how many records, or other units, were served.
    fn run(&mut self, time: Duration) -> Result<u64>;

    /// The CPU time so far of whoever is measured.
    fn cpu_time(&self, server: &dyn Server) -> Result<Duration> {
        server.cpu_time()
    }

    /// Follows each round, unmeasured.
    fn conclude(&mut self) -> Result<()> {
        Ok(())
    }

    /// Checks and removes what the rounds have left on the server.
    fn finish(&mut self) -> Result<()>;
}

/// Calls `step` until `time` has passed, and adds up the units of work that it returns.
pub fn repeat_for(time: Duration, mut step: impl FnMut() -> Result<u64>) -> Result<u64> {
    let (start, mut units) = (Instant::now(), step()?);
    while start.elapsed() < time {
        units += step()?;
    }
    Ok(units)
}
