//! Lost offsets, whose records no replica has any more. A partition lists them until an operator acknowledges them.

use std::fmt;
use std::ops::Range;

use ringlog_protocol::Offset;

use super::PartitionState;

pub use ringlog_protocol::messages::losses::OffsetRange;

/// The most ranges in a partition's state or in a proposal. Beyond that the last one is widened.
pub const RANGES_MAX: usize = 32;

/// Sorts and joins the ranges. If more than [`RANGES_MAX`] would remain, the last is widened to cover the rest.
pub fn coalesced(ranges: impl IntoIterator<Item = Range<Offset>>) -> Vec<OffsetRange> {
    let mut ranges: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
    ranges.sort_unstable_by_key(|range| range.start);
    let mut joined: Vec<OffsetRange> = Vec::new();
    for range in ranges {
        let is_full = joined.len() == RANGES_MAX;
        match joined.last_mut() {
            Some(last) if is_full || range.start <= last.end_offset => {
                last.end_offset = last.end_offset.max(range.end);
            }
            _ => joined.push(range.into()),
        }
    }
    joined
}

/// Displays ranges of offsets in a message.
pub struct OffsetRanges<I>(pub I);

impl<I: Iterator<Item = Range<Offset>> + Clone> fmt::Display for OffsetRanges<I> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("offsets")?;
        self.0.clone().enumerate().try_for_each(|(number, range)| {
            let separator = if number == 0 { "" } else { "," };
            write!(formatter, "{separator} {} to {}", range.start, range.end - 1)
        })
    }
}

impl PartitionState {
    pub fn lost_offsets(&self) -> impl Iterator<Item = Range<Offset>> + Clone {
        self.losses.iter().map(OffsetRange::offsets)
    }

    /// Whether all of `offsets` are known to be lost.
    pub fn has_lost(&self, offsets: &Range<Offset>) -> bool {
        self.lost_offsets().any(|lost| lost.start <= offsets.start && offsets.end <= lost.end)
    }

    pub fn add_losses(&mut self, lost: impl IntoIterator<Item = Range<Offset>>) {
        self.losses = coalesced(self.lost_offsets().chain(lost));
    }
}
