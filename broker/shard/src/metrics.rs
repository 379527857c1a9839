//! What one shard has done, in plain numbers that only its own thread touches. Nothing is counted until somebody is
//! known to look: from the start with `metrics.listener`, and otherwise from the first `ringlog top`.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use foldhash::HashMap;
use ringlog_protocol::ErrorCode;
use uuid::Uuid;

use super::stage_histogram::{STAGES, StageHistogram};

/// The upper bounds of a histogram's buckets, from a write to the page cache up to a long poll.
pub const LATENCY_BOUNDS_US: [u64; 17] = [
    25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 5_000_000, 30_000_000,
];

#[derive(Default)]
pub struct ShardMetrics {
    is_on: Cell<bool>,
    counts: RefCell<Counts>,
    /// Kept even while metrics are off, since it could not be caught up with later.
    pub connections: Cell<usize>,
    /// Likewise.
    pub hand_overs: Cell<u64>,
    pub hand_overs_called_off: Cell<u64>,
    /// How many syncs its journals have had, and how long those took.
    pub journal_syncs: Cell<(u64, Duration)>,
}

#[derive(Clone, Default)]
pub struct Counts {
    /// By the name of the API.
    pub requests: HashMap<&'static str, Latencies>,
    /// Of produce requests, in the order of [`STAGES`].
    pub stages: [StageHistogram; STAGES.len()],
    pub errors: HashMap<(&'static str, ErrorCode), u64>,
    pub topics: HashMap<Uuid, Traffic>,
    pub received_bytes: u64,
    pub sent_bytes: u64,
    pub replicated_in_bytes: u64,
    pub replicated_out_bytes: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Latencies {
    /// The last is for what lies beyond every bound.
    pub buckets: [u64; LATENCY_BOUNDS_US.len() + 1],
    pub sum_ns: u128,
}

/// What leaders have appended to a topic, and what consumers have been sent of it.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub appended: Flow,
    pub fetched: Flow,
}

#[derive(Clone, Copy, Default)]
pub struct Flow {
    pub bytes: u64,
    pub records: u64,
}

impl ShardMetrics {
    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.is_on.get()
    }

    pub fn switch_on(&self) {
        self.is_on.set(true);
    }

    /// Runs `count` if metrics are on.
    #[inline]
    pub fn count(&self, count: impl FnOnce(&mut Counts)) {
        if self.is_on() {
            count(&mut self.counts.borrow_mut());
        }
    }

    pub fn read(&self) -> Counts {
        self.counts.borrow().clone()
    }

    /// [`read`](Self::read), at a cost that does not grow with the topics.
    pub fn read_without_topics(&self) -> Counts {
        let counts = &mut *self.counts.borrow_mut();
        let topics = std::mem::take(&mut counts.topics);
        let copy = counts.clone();
        counts.topics = topics;
        copy
    }
}

impl Counts {
    #[inline]
    pub fn topic(&mut self, id: Uuid) -> &mut Traffic {
        self.topics.entry(id).or_default()
    }

    pub fn request_count(&self) -> u64 {
        self.requests.values().map(Latencies::count).sum()
    }
}

impl Latencies {
    /// Notes `count` requests that each took `latency`.
    #[inline]
    pub fn record(&mut self, latency: Duration, count: u64) {
        let ns = latency.as_nanos() as u64;
        self.buckets[LATENCY_BOUNDS_US.partition_point(|bound| bound * 1000 < ns)] += count;
        self.sum_ns += u128::from(ns) * u128::from(count);
    }

    pub fn add(&mut self, other: &Self) {
        self.buckets.iter_mut().zip(other.buckets).for_each(|(own, other)| *own += other);
        self.sum_ns += other.sum_ns;
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }
}

impl Flow {
    #[inline]
    pub fn add(&mut self, bytes: u64, records: u64) {
        self.bytes += bytes;
        self.records += records;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_latency_goes_into_the_first_bucket_whose_bound_it_does_not_exceed() {
        let mut latencies = Latencies::default();
        latencies.record(Duration::from_micros(25), 2);
        latencies.record(Duration::from_nanos(25_001), 1);
        latencies.record(Duration::from_secs(31), 1);
        assert_eq!(latencies.buckets[..3], [2, 1, 0]);
        assert_eq!((latencies.buckets[17], latencies.count()), (1, 4));
        assert_eq!(latencies.sum_ns, 31_000_075_001);
    }
}
