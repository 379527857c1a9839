//! Ctrl-C and SIGTERM ask for an early but orderly end: report what was measured, then clean up.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal};

static IS_REQUESTED: AtomicBool = AtomicBool::new(false);

/// The error of work that was interrupted before it had anything to report.
#[derive(Debug, thiserror::Error)]
#[error("interrupted before anything was measured")]
pub struct Interrupted;

/// Must come before any other thread starts, so that all of them inherit the blocked signals.
pub fn listen() -> Result<()> {
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
    signals.thread_block()?;
    std::thread::spawn(move || IS_REQUESTED.store(signals.wait().is_ok(), Ordering::Relaxed));
    Ok(())
}

pub fn is_requested() -> bool {
    IS_REQUESTED.load(Ordering::Relaxed)
}
