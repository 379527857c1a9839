//! Gaps between segments that are meant: compaction has left them, here or in a log that this one copies, or they are
//! [holes](crate::holes) that have been given up. Each is marked by an empty file before it comes about, so that any
//! other gap is known to be damage, with or without a checkpoint. A mark covers only offsets whose records are not needed.

use std::ops::Range;

use ringlog_protocol::Offset;

use crate::disk::{Dir, Name};
use crate::error::Result;

/// It is durable once the directory has been synced.
pub(crate) fn mark(dir: &Dir, offsets: Range<Offset>) -> Result<()> {
    if offsets.is_empty() {
        Ok(())
    } else {
        dir.create(Name::Gap(offsets.start, offsets.end)).map(drop)
    }
}

/// Whether `marks`, which are in order, cover all of `gap`.
pub(crate) fn cover(marks: &[Range<Offset>], gap: &Range<Offset>) -> bool {
    let reach = |reached: Offset, mark: &Range<Offset>| {
        if mark.start <= reached { reached.max(mark.end) } else { reached }
    };
    marks.iter().fold(gap.start, reach) >= gap.end
}

/// Removes the marks that are `outdated`.
pub(crate) fn prune(dir: &Dir, outdated: impl Fn(Range<Offset>) -> bool) -> Result<()> {
    let is_outdated = |name: &Name| matches!(*name, Name::Gap(start, end) if outdated(start..end));
    dir.list()?.into_iter().filter(is_outdated).try_for_each(|name| dir.remove(name))
}
