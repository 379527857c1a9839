//! How to be awake at the moment when a record is due.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// Timers that are later than this are a busy machine's doing, and waking earlier does not cure that.
const MAX_LEAD: Duration = Duration::from_micros(200);
/// The lead rises by nine steps after a late wake-up and falls by one after an early one, so that it
/// settles where nine in ten are early.
const LEAD_STEP: Duration = Duration::from_nanos(250);
const STEPS_WHEN_LATE: u32 = 9;

/// A timer fires some tens of microseconds late, which would be added to every latency. So this one
/// is set early by what it has learnt, and the rest of the wait is spent yielding to other tasks.
pub struct PreciseTimer {
    lead: Cell<Duration>,
    max_lead: Duration,
    spun: Cell<Duration>,
}

impl PreciseTimer {
    /// `gap` is the time between this thread's records. Sockets are not watched during the lead, so
    /// it stays a small part of that.
    pub fn new(gap: Duration) -> Self {
        Self { lead: Cell::default(), max_lead: MAX_LEAD.min(gap / 4), spun: Cell::default() }
    }

    pub async fn wait_until(&self, due: Instant) {
        let lead = self.lead.get();
        ringlog_runtime::sleep_until(due - lead).await;
        let woken = Instant::now();
        if woken > due {
            self.lead.set(self.max_lead.min(lead + STEPS_WHEN_LATE * LEAD_STEP));
            return;
        }
        self.lead.set(lead.saturating_sub(LEAD_STEP));
        self.spun.set(self.spun.get() + (due - woken));
        while Instant::now() < due {
            ringlog_runtime::yield_now().await;
        }
    }

    /// CPU time that went on waiting, not on work.
    pub fn spun(&self) -> Duration {
        self.spun.get()
    }
}
