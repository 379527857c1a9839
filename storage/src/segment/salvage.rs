//! Saving what is intact of a damaged segment. Each run of intact batches becomes a segment of its own, the bytes between
//! them are set aside, and their offsets are marked as [holes](crate::holes).

use std::ops::Range;

use ringlog_protocol::Offset;

use super::scan::{Cursor, Scanner};
use crate::disk::{CHUNK_BYTES, Dir, DiskFile, Name};
use crate::error::Result;
use crate::holes;

/// A segment with more defects than this has the rest set aside whole, so that it cannot become a million files.
const PIECES_MAX: usize = 1024;

/// A run of intact batches.
struct IntactRun {
    offsets: Range<Offset>,
    bytes: Range<u64>,
}

/// Splits the segment in which `scanner` has stopped at a defect, and which should reach `end_offset`. Returns the base
/// offsets of the new segments, and the holes. The original is replaced last, so a crash only makes the next start do
/// the rest.
pub(crate) fn split(
    dir: &Dir,
    base_offset: Offset,
    scanner: &mut Scanner,
    end_offset: Offset,
) -> Result<(Vec<Offset>, Vec<Range<Offset>>)> {
    let (file, defect) = (scanner.file().clone(), scanner.cursor());
    let mut pieces =
        vec![IntactRun { offsets: base_offset..defect.offset, bytes: 0..defect.position }];
    while pieces.len() < PIECES_MAX
        && let Some(start) = scanner.find_intact_batch()?
    {
        scanner.seek(start);
        scanner.skip_intact_batches()?;
        let Cursor { position, offset } = scanner.cursor();
        if position > start.position {
            pieces
                .push(IntactRun { offsets: start.offset..offset, bytes: start.position..position });
        }
    }

    let length = file.len()?;
    let resumptions = pieces[1..].iter().map(|next| (next.offsets.start, next.bytes.start));
    let mut lost = Vec::new();
    for (piece, (offset, position)) in pieces.iter().zip(resumptions.chain([(end_offset, length)]))
    {
        if piece.offsets.end < offset {
            holes::mark(dir, piece.offsets.end..offset)?;
            lost.push(piece.offsets.end..offset);
        }
        if piece.bytes.end < position {
            let aside = dir.create(Name::SetAside(base_offset, piece.bytes.end))?;
            aside.copy_from(&file, piece.bytes.end..position, 0)?;
            aside.sync_data()?;
        }
    }
    // Stray bytes before the first batch leave nothing of the first piece, not even its name.
    let is_displaced = pieces.get(1).is_some_and(|next| next.offsets.start == base_offset);
    for IntactRun { offsets, bytes } in pieces[usize::from(is_displaced)..].iter().rev() {
        replace(dir, offsets.start, |copy| copy.copy_from(&file, bytes.clone(), 0))?;
    }
    let later = pieces[1..].iter().map(|piece| piece.offsets.start);
    Ok((later.filter(|&base| base > base_offset).collect(), lost))
}

/// Writes a segment again, to other blocks. That saves what only the page cache still has whole. Pages that cannot be
/// read become zeros, and then the original is kept.
pub(crate) fn rewrite(dir: &Dir, base_offset: Offset) -> Result<()> {
    let file = dir.open(Name::Log(base_offset))?;
    replace(dir, base_offset, |copy| {
        let (length, mut is_whole) = (file.len()?, true);
        let mut buffer = vec![0; CHUNK_BYTES];
        for start in (0..length).step_by(CHUNK_BYTES) {
            let chunk = &mut buffer[..CHUNK_BYTES.min((length - start) as usize)];
            is_whole &= file.read_around_bad_pages(chunk, start)?;
            copy.write_at(chunk, start)?;
        }
        if is_whole {
            Ok(())
        } else {
            dir.link(Name::Log(base_offset), Name::SetAside(base_offset, length))
        }
    })
}

/// Durably makes what `fill` writes the segment at `base_offset`.
pub(crate) fn replace(
    dir: &Dir,
    base_offset: Offset,
    fill: impl FnOnce(&DiskFile) -> Result<()>,
) -> Result<()> {
    let draft = dir.create(Name::NewLog(base_offset))?;
    if let Err(error) = fill(&draft).and_then(|()| draft.sync_data()) {
        return dir.remove(Name::NewLog(base_offset)).and(Err(error));
    }
    dir.rename(Name::NewLog(base_offset), Name::Log(base_offset))?;
    dir.sync()
}
