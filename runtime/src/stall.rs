//! Noticing that an executor has not got round to its ready work, and telling why. It goes by the readings of the clock
//! that the reactor makes anyway, and asks the kernel about the thread only now and then.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

/// The thread's usage is read at the end of a round once it is this old, which is therefore how far off a stall's
/// parts can be. A reading takes a microsecond or two.
const USAGE_AGE_MAX: Duration = Duration::from_millis(20);

/// A time for which ready work had to wait. What its parts leave over, the thread was blocked or stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stall {
    pub duration: Duration,
    /// How much of it the thread ran.
    pub running: Duration,
    /// How much of it the thread could have run, but had no CPU. Not every kernel tells.
    pub waiting_for_cpu: Option<Duration>,
}

/// What the kernel has counted for a thread since it started.
#[derive(Clone, Copy, Default)]
struct Usage {
    running: Duration,
    waiting_for_cpu: Option<Duration>,
}

pub(crate) struct StallDetector {
    threshold: Duration,
    schedstat: Option<File>,
    usage: Usage,
    read_at: Instant,
}

impl StallDetector {
    /// For the calling thread.
    pub(crate) fn new(threshold: Duration) -> Self {
        let schedstat = File::open("/proc/thread-self/schedstat").ok();
        let usage = read_usage(schedstat.as_ref());
        Self { threshold, schedstat, usage, read_at: Instant::now() }
    }

    /// Whatever became ready at the start of a round of tasks has waited until its end.
    #[inline]
    pub(crate) fn after_round(&mut self, began: Instant, now: Instant) -> Option<Stall> {
        // Stalls are longer than that, so most rounds need this one comparison.
        if now < self.read_at + USAGE_AGE_MAX {
            return None;
        }
        let (used, duration) = (self.take_usage(now), now - began);
        (duration >= self.threshold).then(|| stall(duration, used))
    }

    /// A sleep is a stall only from when it should have ended: at `deadline`, or when the kernel woke the thread.
    #[inline]
    pub(crate) fn after_sleep(
        &mut self,
        began: Instant,
        deadline: Option<Instant>,
        now: Instant,
    ) -> Option<Stall> {
        if now < began + self.threshold {
            return None;
        }
        let earlier = began - self.read_at;
        let used = self.take_usage(now);
        let duration = oversleep(began, deadline, now, used, earlier);
        (duration >= self.threshold).then(|| stall(duration, used))
    }

    /// The usage since the last call.
    #[cold]
    fn take_usage(&mut self, now: Instant) -> Usage {
        let before = std::mem::replace(&mut self.usage, read_usage(self.schedstat.as_ref()));
        self.read_at = now;
        let waits = self.usage.waiting_for_cpu.zip(before.waiting_for_cpu);
        Usage {
            running: self.usage.running.saturating_sub(before.running),
            waiting_for_cpu: waits.map(|(after, before)| after.saturating_sub(before)),
        }
    }
}

/// How late a sleep has ended, at least. `used` also covers the time `earlier` before the sleep.
fn oversleep(
    began: Instant,
    deadline: Option<Instant>,
    now: Instant,
    used: Usage,
    earlier: Duration,
) -> Duration {
    let overdue = deadline.map_or(Duration::ZERO, |deadline| now - deadline);
    let woken_for = used.waiting_for_cpu.unwrap_or_default().saturating_sub(earlier);
    overdue.max(woken_for).min(now - began)
}

fn stall(duration: Duration, used: Usage) -> Stall {
    let running = used.running.min(duration);
    let waiting_for_cpu = used.waiting_for_cpu.map(|waiting| waiting.min(duration - running));
    Stall { duration, running, waiting_for_cpu }
}

fn read_usage(schedstat: Option<&File>) -> Usage {
    let running = clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map(Duration::from);
    Usage { running: running.unwrap_or_default(), waiting_for_cpu: schedstat.and_then(run_delay) }
}

/// The second of the file's three numbers.
fn run_delay(schedstat: &File) -> Option<Duration> {
    let mut text = [0; 64];
    let length = schedstat.read_at(&mut text, 0).ok()?;
    let nanos = str::from_utf8(&text[..length]).ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(Duration::from_nanos(nanos))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sleep_counts_only_from_its_deadline_or_from_its_wake() {
        let (began, ms) = (Instant::now(), Duration::from_millis);
        let late_ms = |deadline_ms: Option<u64>, waited_ms| {
            let used = Usage { running: ms(0), waiting_for_cpu: Some(ms(waited_ms)) };
            let deadline = deadline_ms.map(|after| began + ms(after));
            oversleep(began, deadline, began + ms(5000), used, ms(10)).as_millis()
        };
        assert_eq!([late_ms(None, 0), late_ms(Some(5000), 0), late_ms(Some(9000), 10)], [0; 3]);
        assert_eq!(late_ms(Some(4700), 0), 300);
        assert_eq!([late_ms(None, 210), late_ms(Some(4900), 210)], [200; 2]);
    }
}
