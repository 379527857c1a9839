//! Ctrl-C and SIGTERM ask for an early but orderly end: report what was measured, then clean up.
//! That waits for the broker, so asking a second time ends the process at once.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal};

use ringlog_loadgen_model::console;

/// What shells report for a process that Ctrl-C ended.
pub const EXIT_STATUS: u8 = 130;
/// `timeout` signals both its child and the child's group, which is one request, not two.
const ECHO_TIME: Duration = Duration::from_millis(200);

static IS_REQUESTED: AtomicBool = AtomicBool::new(false);

/// The error of work that was interrupted before it had anything to report.
#[derive(Debug, thiserror::Error)]
#[error("interrupted before anything was measured")]
pub struct Interrupted;

/// Must come before any other thread starts, so that all of them inherit the blocked signals.
pub fn listen() -> Result<()> {
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
    signals.thread_block()?;
    std::thread::spawn(move || -> nix::Result<()> {
        signals.wait()?;
        request();
        let first = Instant::now();
        console::eprint_line("");
        console::eprint_line("Finishing early. Press Ctrl-C again to quit without a result.");
        while signals.wait().map(|_| first.elapsed())? < ECHO_TIME {}
        console::eprint_line("Quit. Topics that this run created may be left on the broker.");
        std::process::exit(EXIT_STATUS.into())
    });
    Ok(())
}

pub fn request() {
    IS_REQUESTED.store(true, Ordering::Relaxed);
}

pub fn is_requested() -> bool {
    IS_REQUESTED.load(Ordering::Relaxed)
}
