//! Keeps the slowest of the records that one thread has timed.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ringlog_loadgen_model::result::MAX_SLOW_RECORDS;

/// A partition, by the index of its topic among the run's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub topic: usize,
    pub partition: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slow {
    /// First, so that it gives the order.
    pub latency_ns: u64,
    pub due_ns: u64,
    pub place: Place,
    /// The parts of it spent in the generator, and in the client.
    pub parts_ns: Option<[u64; 2]>,
}

#[derive(Default)]
pub struct Slowest(BinaryHeap<Reverse<Slow>>);

impl Slowest {
    #[inline]
    pub fn offer(&mut self, record: Slow) {
        if self.0.len() < MAX_SLOW_RECORDS {
            self.0.push(Reverse(record));
        } else if let Some(mut quickest) = self.0.peek_mut().filter(|it| it.0 < record) {
            quickest.0 = record;
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Slow> {
        self.0.iter().map(|record| record.0)
    }
}
