//! The harness: a real `ringlog serve` process, a blocking connection that speaks typed messages,
//! and shorthands for the requests and batches that most tests need.

mod broker;
mod cluster;
mod connection;
mod topics;

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

pub use broker::*;
pub use cluster::*;
pub use connection::*;
pub use ringlog_protocol::ErrorCode;
pub use ringlog_testkit::batches::*;
pub use topics::*;

/// How long anything may take on a loaded machine before a test gives up on it.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A wait that no test sits out: a fetch that is answered at all was answered early.
pub const FOR_EVER_MS: i32 = 3_600_000;

/// Settings under which retention and compaction come round at once.
pub const EAGER_UPKEEP: &[(&str, &str)] = &[
    ("log.initial.task.delay.ms", "0"),
    ("log.retention.check.interval.ms", "50"),
    ("log.cleaner.backoff.ms", "50"),
];

/// Polls until `condition` holds. `what` completes the sentence "gave up waiting until ...".
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Tells a load to end when dropped, so that a failing test does not wait for it for ever.
pub struct SetOnDrop<'a>(pub &'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
