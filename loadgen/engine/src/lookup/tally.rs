//! The fetches of one measurement, as they come in.

use std::time::{Duration, Instant};

use ringlog_loadgen_model::result::{Fetches, Histogram, Latency, new_histogram};

use super::log::Fetched;
use crate::clock::nanoseconds;
use crate::interrupt;

pub struct Tally {
    times: Histogram,
    wrong: u64,
}

impl Tally {
    pub fn new() -> Self {
        Self { times: new_histogram(), wrong: 0 }
    }

    /// However short the time is, there is at least one fetch.
    pub fn wants_more(&self, start: Instant, duration: Duration) -> bool {
        !interrupt::is_requested() && (self.times.is_empty() || start.elapsed() < duration)
    }

    pub fn add(&mut self, fetched: Fetched) {
        self.times.saturating_record(nanoseconds(fetched.took));
        self.wrong += u64::from(!fetched.is_right);
    }

    /// Takes the time that the fetches took in all, by the clock and of the broker's CPUs.
    pub fn finish(self, took: Duration, cpu: Option<Duration>) -> Fetches {
        let count = self.times.len() as f64;
        Fetches {
            fetches_per_second: count / took.as_secs_f64().max(f64::MIN_POSITIVE),
            wrong: self.wrong,
            latency: Latency::of(&self.times),
            cpu_us: cpu.map(|cpu| cpu.as_secs_f64() * 1e6 / count.max(1.0)),
            rounds: Vec::new(),
        }
    }
}
