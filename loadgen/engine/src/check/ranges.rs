//! A set of sequence numbers, stored as ranges so that a healthy stream of any length costs nothing.

use std::collections::BTreeMap;
use std::ops::Range;

/// Disjoint ranges, as the end of each by its start.
#[derive(Clone, Debug, Default)]
pub struct RangeSet(BTreeMap<u64, u64>);

impl RangeSet {
    /// Adds a range that overlaps nothing in the set.
    pub fn insert(&mut self, range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        let joined_end = self.0.remove(&range.end).unwrap_or(range.end);
        match self.0.range_mut(..range.start).next_back() {
            Some((_, end)) if *end == range.start => *end = joined_end,
            _ => {
                self.0.insert(range.start, joined_end);
            }
        }
    }

    /// Returns whether `value` was in the set.
    pub fn remove(&mut self, value: u64) -> bool {
        let Some((&start, &end)) =
            self.0.range(..=value).next_back().filter(|(_, end)| value < **end)
        else {
            return false;
        };
        self.0.remove(&start);
        self.insert(start..value);
        self.insert(value + 1..end);
        true
    }

    /// How many values of `range` are in the set.
    pub fn overlap(&self, range: Range<u64>) -> u64 {
        let nearest_first = self.0.range(..range.end).rev();
        let overlapping = nearest_first.take_while(|(_, end)| **end > range.start);
        overlapping
            .map(|(start, end)| range.end.min(*end).saturating_sub(range.start.max(*start)))
            .sum()
    }

    pub fn pop_first(&mut self) -> Option<Range<u64>> {
        self.0.pop_first().map(|(start, end)| start..end)
    }

    pub fn range_count(&self) -> usize {
        self.0.len()
    }
}
