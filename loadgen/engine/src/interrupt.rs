//! Ctrl-C and SIGTERM ask for an early but orderly end: report what was measured, then clean up.
//! That waits for the broker, so asking a second time ends the process at once.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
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
static TEMPORARY_DIRECTORY: OnceLock<PathBuf> = OnceLock::new();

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
        IS_REQUESTED.store(true, Ordering::Relaxed);
        let first = Instant::now();
        console::eprint_line("");
        console::eprint_line("Finishing early. Press Ctrl-C again to quit without a result.");
        while signals.wait().map(|_| first.elapsed())? < ECHO_TIME {}
        quit()
    });
    Ok(())
}

/// Names a directory that must not outlive the process, even if no destructor gets to run.
pub fn remove_on_quitting(directory: &Path) {
    TEMPORARY_DIRECTORY.get_or_init(|| directory.to_owned());
}

fn quit() -> ! {
    match TEMPORARY_DIRECTORY.get() {
        Some(directory) => drop(std::fs::remove_dir_all(directory)),
        None => {
            console::eprint_line("Quit. Topics that this run created may be left on the broker.")
        }
    }
    std::process::exit(EXIT_STATUS.into())
}

pub fn is_requested() -> bool {
    IS_REQUESTED.load(Ordering::Relaxed)
}
