//! Iterators over single offsets, for the stand-in log, which has no batches.

use std::ops::Range;

use ringlog_protocol::Offset;

pub fn each(offsets: Range<Offset>) -> impl Iterator<Item = Offset> {
    (offsets.start.0..offsets.end.0).map(Offset)
}

pub fn counting_from(first: Offset) -> impl Iterator<Item = Offset> {
    each(first..Offset::MAX)
}
