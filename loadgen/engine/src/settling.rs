//! Decides when a warm-up is over. A JVM improves in ever longer steps, so each test compares the
//! second half of the time so far with the quarter before it, and the next comes at twice the time.
//! Only getting better counts: an overloaded broker gets worse for ever.

use std::time::Duration;

/// No warm-up goes on beyond the first test at or after this.
pub const MAX_WARMUP: Duration = Duration::from_secs(60);
/// A figure has settled when it has improved by less than this factor.
const IMPROVEMENT: f64 = 1.1;

/// Running totals since the start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub time: Duration,
    pub records: u64,
    /// How many latencies were timed, and the sum of their logarithms.
    pub timed: u64,
    pub log_latency: f64,
    /// The brokers', if they are watched.
    pub cpu_time: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Settled,
    /// It has taken as long as it may.
    StillImproving,
}

pub struct Settling {
    is_paced: bool,
    next: Duration,
    readings: Vec<Totals>,
}

impl Settling {
    /// The first test comes after `least`.
    pub fn new(least: Duration, is_paced: bool) -> Self {
        Self { is_paced, next: least / 4, readings: Vec::new() }
    }

    /// When it wants its next reading.
    pub fn next_reading(&self) -> Duration {
        self.next
    }

    pub fn read(&mut self, totals: Totals) -> Option<Verdict> {
        self.next = 2 * self.next.max(totals.time / 2);
        self.readings.push(totals);
        let [first, second, third] = self.readings.last_chunk()?;
        let [before, now] = [self.costs(first, second), self.costs(second, third)];
        let is_improving = before.into_iter().zip(now).any(|(then, now)| then > now * IMPROVEMENT);
        match is_improving {
            false => Some(Verdict::Settled),
            true => (totals.time >= MAX_WARMUP).then_some(Verdict::StillImproving),
        }
    }

    /// Lower is better in each, and one that is unknown is not a number.
    fn costs(&self, from: &Totals, to: &Totals) -> [f64; 2] {
        let records = (to.records - from.records) as f64;
        let waiting = match self.is_paced {
            true => ((to.log_latency - from.log_latency) / (to.timed - from.timed) as f64).exp(),
            false => (to.time - from.time).as_secs_f64() / records,
        };
        let cpu_time = to.cpu_time.zip(from.cpu_time).map(|(to, from)| to.saturating_sub(from));
        [waiting, cpu_time.map_or(f64::NAN, |time| time.as_secs_f64() / records)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `second` gives the records, their latency and the CPU time of a second at each time.
    fn warm_up(is_paced: bool, second: impl Fn(f64) -> [f64; 3]) -> (u64, Verdict) {
        const STEP: Duration = Duration::from_millis(100);
        let mut settling = Settling::new(Duration::from_secs(2), is_paced);
        let mut totals = Totals { cpu_time: Some(Duration::ZERO), ..Totals::default() };
        loop {
            let [records, latency, cpu] = second(totals.time.as_secs_f64());
            totals.time += STEP;
            totals.records += (records / 10.0) as u64;
            totals.timed += 1;
            totals.log_latency += latency.ln();
            totals.cpu_time = totals.cpu_time.map(|time| time + STEP.mul_f64(cpu));
            if totals.time >= settling.next_reading()
                && let Some(verdict) = settling.read(totals)
            {
                return (totals.time.as_secs(), verdict);
            }
        }
    }

    #[test]
    fn it_lasts_until_no_figure_improves() {
        let cold = |time: f64| (6.0 - time).max(1.0);
        assert_eq!(warm_up(true, |_| [1e3, 5.0, 0.5]), (2, Verdict::Settled));
        let slow_start = |time: f64| 1.0 + 8.0 / (time + 1.0).powi(2) + cold(time);
        assert_eq!(warm_up(true, |t| [1e3, slow_start(t), 0.5]), (32, Verdict::Settled));
        assert_eq!(warm_up(true, |t| [1e3, 5.0, slow_start(t)]), (32, Verdict::Settled));
        assert_eq!(warm_up(false, |t| [1e6 / slow_start(t), 5.0, 0.0]), (32, Verdict::Settled));
    }

    #[test]
    fn it_ends_for_a_broker_that_gets_worse_or_never_stops_getting_better() {
        assert_eq!(warm_up(true, |time| [1e3, 1.0 + time, 0.5]), (2, Verdict::Settled));
        assert_eq!(warm_up(true, |_| [0.0, f64::NAN, 0.0]), (2, Verdict::Settled));
        assert_eq!(warm_up(true, |t| [1e3, 1.0 / (t + 0.1), 0.5]), (64, Verdict::StillImproving));
    }
}
