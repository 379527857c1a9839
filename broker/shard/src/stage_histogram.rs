//! A histogram that is fine enough to read a tail from: four buckets for each doubling, from 1 µs to 67 s.

use super::stages::Nanos;

/// The bounds are 1, 1.25, 1.5 and 1.75 µs times each power of two, so a bucket is found by shifting.
const QUARTER_US: Nanos = 250;
const BOUNDS: usize = 4 * 26 + 1;

/// The values of the label `stage`, in the order in which a request passes them.
pub const STAGES: [&str; 6] = ["queue", "hop", "append", "sync", "replication", "send"];

#[derive(Clone, Debug)]
pub struct StageHistogram {
    /// The last is for what lies beyond every bound.
    pub buckets: [u64; BOUNDS + 1],
    pub sum_ns: u128,
}

impl Default for StageHistogram {
    fn default() -> Self {
        Self { buckets: [0; BOUNDS + 1], sum_ns: 0 }
    }
}

impl StageHistogram {
    /// The buckets' upper bounds.
    pub fn bounds() -> impl Iterator<Item = Nanos> {
        (0..BOUNDS as u64).map(|index| (QUARTER_US * (4 + index % 4)) << (index / 4))
    }

    /// Notes `count` requests that each took `duration`.
    #[inline]
    pub fn record(&mut self, duration: Nanos, count: u64) {
        self.buckets[bucket_of(duration)] += count;
        self.sum_ns += u128::from(duration) * u128::from(count);
    }

    pub fn add(&mut self, other: &Self) {
        self.buckets.iter_mut().zip(other.buckets).for_each(|(own, other)| *own += other);
        self.sum_ns += other.sum_ns;
    }
}

#[inline]
fn bucket_of(duration: Nanos) -> usize {
    let quarters = duration.saturating_sub(1) / QUARTER_US;
    let Some(doublings) = (quarters / 4).checked_ilog2() else { return 0 };
    BOUNDS.min(4 * doublings as usize + (quarters >> doublings) as usize - 3)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_goes_into_the_first_bucket_whose_bound_it_does_not_exceed() {
        let bounds = Vec::from_iter(StageHistogram::bounds());
        assert_eq!(bounds[..6], [1000, 1250, 1500, 1750, 2000, 2500]);
        assert_eq!(bounds.last(), Some(&67_108_864_000));
        for (index, &bound) in bounds.iter().enumerate() {
            assert_eq!([bucket_of(bound), bucket_of(bound + 1)], [index, index + 1]);
        }
        assert_eq!([bucket_of(0), bucket_of(Nanos::MAX)], [0, BOUNDS]);
    }
}
