//! The requests that the driver sends. They are encoded before a round and only patched during it,
//! so that the driver keeps up with the broker; every answer is decoded and checked.

pub mod commit;
pub mod fetch;
pub mod latency;
pub mod member;
pub mod mirror;
pub mod pipeline;
pub mod produce;
pub mod transaction;

use std::time::Duration;

use anyhow::Result;

/// A load that can be run in rounds.
pub trait Workload {
    /// Gets ready for a round, unmeasured. Returns about how many bytes the round will store.
    fn prepare(&mut self) -> Result<u64> {
        Ok(0)
    }

    /// Runs for `time` at most, and returns how many records, or other units, were served.
    fn run(&mut self, time: Duration) -> Result<u64>;

    /// Checks and removes what the rounds have left on the server.
    fn finish(&mut self) -> Result<()>;
}
