//! Keeping the outcomes of transactions whose markers lie in a hole. An abort index that is rebuilt without such a marker
//! would show aborted records, or hide committed ones. So the index that the checkpoint vouches for is kept aside while
//! its segment is rebuilt, and takes the place of the new one if records turn out to be missing.

use std::ops::Range;

use ringlog_protocol::Offset;

use crate::checkpoint::SegmentRecord;
use crate::disk::{Dir, Name};
use crate::error::{Result, unless_disk_full};
use crate::segment::{AbortEntry, AbortIndex, Segment};

/// For a segment that is missing, or is about to be read in full.
pub(super) fn keep(dir: &Dir, record: &SegmentRecord) -> Result<()> {
    let base_offset = Offset(record.base_offset.get());
    if record.abort_entries > 0 && load(dir, Name::AbortIndex(base_offset), record)?.is_some() {
        unless_disk_full(dir.rename(Name::AbortIndex(base_offset), Name::KeptAborts(base_offset)))?;
    }
    Ok(())
}

/// Restores what was kept of the segments whose offsets are `incomplete`, and discards the rest.
pub(super) fn settle(
    dir: &Dir,
    records: &[SegmentRecord],
    segments: &mut [Segment],
    incomplete: impl Fn(&Range<Offset>) -> bool,
) -> Result<()> {
    for name in dir.list()? {
        let Name::KeptAborts(base_offset) = name else { continue };
        let record = records.iter().find(|record| record.base_offset == base_offset.0);
        let offsets =
            base_offset..record.map_or(base_offset, |record| Offset(record.next_offset.get()));
        match record
            .filter(|_| incomplete(&offsets))
            .map(|record| load(dir, name, record))
            .transpose()?
        {
            Some(Some(kept)) => restore(dir, &kept.read(dir, name)?, offsets, segments)?,
            _ => dir.remove(name)?,
        }
    }
    Ok(())
}

/// Gives the entries for `offsets` to the segments that now have those, or come last before them.
fn restore(
    dir: &Dir,
    kept: &[AbortEntry],
    offsets: Range<Offset>,
    segments: &mut [Segment],
) -> Result<()> {
    let first = segments.partition_point(|it| it.base_offset <= offsets.start).saturating_sub(1);
    for number in first..segments.partition_point(|it| it.base_offset < offsets.end) {
        let end_offset =
            segments.get(number + 1).map_or(segments[number].next_offset, |next| next.base_offset);
        let segment = &mut segments[number];
        let name = Name::AbortIndex(segment.base_offset);
        let mut entries = segment.aborts.read(dir, name)?;
        entries.retain(|entry| !offsets.contains(&Offset(entry.marker_offset.get())));
        let is_here = |entry: &&AbortEntry| {
            (segment.base_offset..end_offset).contains(&Offset(entry.marker_offset.get()))
        };
        entries.extend(kept.iter().filter(is_here));
        entries.sort_by_key(|entry| entry.marker_offset.get());

        (segment.aborts, segment.sealed_ns) = (AbortIndex::default(), None);
        entries.into_iter().for_each(|entry| segment.aborts.push(entry));
        unless_disk_full(segment.aborts.write(dir, name))?;
    }
    Ok(())
}

fn load(dir: &Dir, name: Name, record: &SegmentRecord) -> Result<Option<AbortIndex>> {
    AbortIndex::load(dir, name, record.abort_entries.get(), record.abort_checksum.get())
}
