//! Holes: offsets that a log once held and has lost. Each is marked by an empty file, of which only the name matters,
//! before anything is done that would hide the loss. A hole always lies between two segments or after the last, so
//! what fills it is simply another segment.

use std::ops::Range;

use ringlog_protocol::Offset;

use crate::disk::{Dir, Name};
use crate::error::Result;
use crate::segment::Segment;

/// Durably notes that `offsets` are lost.
pub(crate) fn mark(dir: &Dir, offsets: Range<Offset>) -> Result<()> {
    dir.create(Name::Hole(offsets.start, offsets.end))?;
    dir.sync()
}

/// Takes `offsets` out of every mark.
pub(crate) fn unmark(dir: &Dir, offsets: Range<Offset>) -> Result<()> {
    for name in dir.list()? {
        if let Name::Hole(start, end) = name
            && overlap(&(start..end), &offsets)
        {
            let mut rests = [start..offsets.start, offsets.end..end].into_iter();
            rests.try_for_each(|rest| if rest.is_empty() { Ok(()) } else { mark(dir, rest) })?;
            dir.remove(name)?;
        }
    }
    Ok(())
}

pub(crate) fn overlap(first: &Range<Offset>, second: &Range<Offset>) -> bool {
    first.start.max(second.start) < first.end.min(second.end)
}

/// What the `marks` say is lost and no segment has, from `start_offset` on, in order. Whatever lies between two
/// segments is one hole.
pub(crate) fn unfilled(
    marks: &[Range<Offset>],
    segments: &[Segment],
    start_offset: Offset,
) -> Vec<Range<Offset>> {
    let Some(last_end) = marks.iter().map(|mark| mark.end).max() else { return Vec::new() };
    let ends = segments[1..].iter().map(|next| next.base_offset).chain([last_end]);
    let gaps = segments.iter().zip(ends).map(|(it, end)| it.next_offset.max(start_offset)..end);
    let hole_in = |gap: Range<Offset>| {
        let within = || marks.iter().filter(|mark| overlap(mark, &gap));
        let start = within().map(|mark| mark.start).min()?.max(gap.start);
        Some(start..within().map(|mark| mark.end).max()?.min(gap.end))
    };
    gaps.filter_map(hole_in).collect()
}
