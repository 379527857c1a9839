//! Seeded choice among offsets.

use std::ops::RangeInclusive;

use fastrand::Rng;
use ringlog_protocol::Offset;

pub(super) fn pick(random: &mut Rng, offsets: RangeInclusive<Offset>) -> Offset {
    Offset(random.i64(offsets.start().0..=offsets.end().0))
}
