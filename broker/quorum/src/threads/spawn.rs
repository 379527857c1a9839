//! Starts the threads that a node cannot run without.

use std::io;
use std::thread::{self, JoinHandle};

use ringlog_runtime::AbortOnPanic;

/// Starts a thread whose panic ends the process.
pub(super) fn spawn_vital<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    thread::Builder::new().name(format!("ringlog-{name}")).spawn(move || {
        let _vital = AbortOnPanic;
        work()
    })
}
