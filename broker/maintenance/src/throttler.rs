//! How a long job shares the machine: it offers its CPU to the shards at short intervals, keeps to a
//! rate if it has one, and stops when the broker does.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use ringlog_common::token_bucket::TokenBucket;

/// A lower priority gives a job less of a CPU, but the kernel may still let it finish a slice of
/// milliseconds while a shard waits. This many bytes take about a tenth of one.
const BYTES_PER_TURN: usize = 32 << 10;

/// A throttled job notices within this time that it should stop.
const NAP_MAX: Duration = Duration::from_millis(50);

/// What to hand to a storage job's `run`, on the thread that runs it.
pub(super) fn throttler(
    rate: Option<&TokenBucket>,
    stopping: Arc<AtomicBool>,
) -> impl FnMut(usize) -> ControlFlow<()> {
    let mut turn_bytes = 0;
    move |bytes| {
        turn_bytes += bytes;
        if turn_bytes >= BYTES_PER_TURN {
            turn_bytes = 0;
            thread::yield_now();
        }
        let due = rate.map(|rate| Instant::now() + rate.charge(bytes, Instant::now()));
        while !stopping.load(Ordering::Relaxed) {
            match due.and_then(|due| due.checked_duration_since(Instant::now())) {
                Some(ahead) => thread::sleep(ahead.min(NAP_MAX)),
                None => return ControlFlow::Continue(()),
            }
        }
        ControlFlow::Break(())
    }
}
