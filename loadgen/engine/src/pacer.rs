//! When each record is due, and how to be awake at that moment. The schedule is fixed in advance and
//! never looks at the broker, so a slow broker makes records late rather than fewer.

use std::cell::Cell;
use std::time::{Duration, Instant};

const NS_PER_SECOND: u128 = 1_000_000_000;
/// Timers that are later than this are a busy machine's doing, and waking earlier does not cure that.
const MAX_LEAD: Duration = Duration::from_micros(200);
/// The lead rises by nine steps after a late wake-up and falls by one after an early one, so that it
/// settles where nine in ten are early.
const LEAD_STEP: Duration = Duration::from_nanos(250);
const STEPS_WHEN_LATE: u32 = 9;

/// One producer's share of an evenly spaced stream: the producers take turns.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub rate: u64,
    pub producers: u64,
    pub turn: u64,
}

impl Schedule {
    pub fn due_ns(self, index: u64) -> u64 {
        (u128::from(index * self.producers + self.turn) * NS_PER_SECOND / u128::from(self.rate))
            as u64
    }

    /// How many of this producer's records are due before `time_ns`.
    pub fn due_before(self, time_ns: u64) -> u64 {
        let of_all = (u128::from(time_ns) * u128::from(self.rate)).div_ceil(NS_PER_SECOND) as u64;
        of_all.saturating_sub(self.turn).div_ceil(self.producers)
    }
}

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn producers_interleave_to_the_exact_rate_without_drift() {
        let schedules = [0, 1, 2].map(|turn| Schedule { rate: 7, producers: 3, turn });
        let day_ns = 86_400 * NS_PER_SECOND as u64;
        assert_eq!(
            schedules.iter().map(|schedule| schedule.due_before(day_ns)).sum::<u64>(),
            7 * 86_400
        );
        for schedule in schedules {
            for index in [0, 1, 5, 1_000_003] {
                assert_eq!(schedule.due_before(schedule.due_ns(index)), index);
                assert_eq!(schedule.due_before(schedule.due_ns(index) + 1), index + 1);
            }
        }
    }
}
