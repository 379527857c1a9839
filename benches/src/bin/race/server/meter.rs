//! What a round of writes leaves behind: work that Ringlog has put off, and bytes for the device.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::Server;
use super::broker::{ADMIN_POLL, Broker};
use crate::machine::{Machine, is_page_cache_clean};
use crate::options::Contender;

/// Ringlog's segments are at most a second behind what it has acknowledged.
const SEGMENT_LAG: Duration = Duration::from_millis(1100);
/// By then the default background flush has come round.
const FLUSH_LAG: Duration = Duration::from_secs(6);

/// Waits until Ringlog has written its segments and, with its defaults, flushed all but a little of them.
pub fn let_catch_up(server: &dyn Server) -> Result<()> {
    let Some(mode) = server.contender().mode() else { return Ok(()) };
    let start = Instant::now();
    std::thread::sleep(SEGMENT_LAG);
    while mode == Contender::Syncing && start.elapsed() < FLUSH_LAG && !is_page_cache_clean()? {
        std::thread::sleep(ADMIN_POLL);
    }
    Ok(())
}

/// The bytes that the device has taken, and that a server's segments hold, with nothing left unsynced.
pub struct Meter {
    written_bytes: Option<u64>,
    stored_bytes: u64,
}

impl Meter {
    /// The server must have [caught up](let_catch_up).
    pub fn read(machine: &Machine, server: &dyn Server) -> Result<Self> {
        machine.sync()?;
        let stored_bytes = server.nodes().iter().map(Broker::stored_bytes).sum::<Result<_>>()?;
        Ok(Self { written_bytes: machine.device_written_bytes()?, stored_bytes })
    }

    /// Bytes written for each byte stored since `earlier`.
    pub fn since(&self, earlier: &Self) -> Option<f64> {
        let written_bytes = self.written_bytes? - earlier.written_bytes?;
        Some(written_bytes as f64 / (self.stored_bytes - earlier.stored_bytes) as f64)
    }
}
