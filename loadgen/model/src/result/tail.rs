//! The slowest records of a run: when they were due, where they went, and what held them up.

use serde::{Deserialize, Serialize};

/// Enough to show a pattern, and few enough to draw.
pub const MAX_SLOW_RECORDS: usize = 500;

/// Of each batch that took at least the p99, the record that waited longest; slowest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tail {
    pub ack: Vec<SlowRecord>,
    pub end_to_end: Vec<SlowRecord>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlowRecord {
    /// The index of its round.
    #[serde(default)]
    pub round: usize,
    /// Counted from the start of the measured time.
    pub due_seconds: f64,
    /// The index of its topic.
    pub topic: usize,
    pub partition: i32,
    pub latency_us: f64,
    /// They add up to its latency. Only a producer sees them.
    pub stages: Option<Stages>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stages {
    /// From its due time until the generator gave it to the client.
    pub generator_us: f64,
    /// Lingering in the client, and waiting for the rest of its transaction.
    pub client_us: f64,
    /// The idle round trip to its leader.
    pub network_us: f64,
    /// The rest: the wait for its own answer, and behind requests that had none yet.
    pub broker_us: f64,
}

impl Stages {
    pub const NAMES: [&str; 4] = ["generator", "client", "network", "broker"];

    /// In the order of [`Stages::NAMES`].
    pub fn each_us(self) -> [f64; 4] {
        [self.generator_us, self.client_us, self.network_us, self.broker_us]
    }
}

impl Tail {
    /// Leaves the slowest of those that took at least these times.
    pub fn trim(&mut self, ack_p99_us: f64, end_to_end_p99_us: f64) {
        /// A histogram reports the top of a value's bucket, which is at most this much above it.
        fn bottom_us(top_us: f64) -> f64 {
            top_us * 0.999 - 0.512
        }
        for (records, p99_us) in
            [(&mut self.ack, ack_p99_us), (&mut self.end_to_end, end_to_end_p99_us)]
        {
            records.retain(|record| record.latency_us >= bottom_us(p99_us));
            records.sort_by(|a, b| b.latency_us.total_cmp(&a.latency_us));
            records.truncate(MAX_SLOW_RECORDS);
        }
    }

    /// Takes in the records of `other`, each as `place` changes it.
    pub fn add(&mut self, other: &Self, place: impl Fn(SlowRecord) -> SlowRecord) {
        self.ack.extend(other.ack.iter().cloned().map(&place));
        self.end_to_end.extend(other.end_to_end.iter().cloned().map(&place));
    }
}
