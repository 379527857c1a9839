//! The ways from an append to the active segment. A small write joins the [tail](crate::tail), and is safe meanwhile in a
//! [journal](crate::journal). A larger one goes to the file at once, and also to the journal if that spares it a sync of its
//! own.

use std::io::IoSlice;

use ringlog_protocol::Offset;

use super::Log;
use crate::disk::{DiskFile, Name, PAGE_BYTES};
use crate::error::Result;
use crate::files::OpenFiles;
use crate::journal::{JournalSizes, Place};
use crate::segment::Segment;
use crate::tail::Tail;
use crate::workspace::{Shared, Workspace};

/// Writing into blocks that are already reserved is markedly cheaper, and cannot fail for lack of space. A segment reserves
/// this share of its size ahead, so that a quiet partition wastes next to nothing.
const RESERVED_SHARE: u64 = 4;
const MAX_RESERVED_BYTES: u64 = 16 << 20;

/// A segment reserves for a direct write only if its share is this large. A tail needs blocks whatever the size, so a
/// small segment doubles them up to this.
const MIN_RESERVED_BYTES: u64 = 64 << 10;

/// A write that goes to the journal in any case costs only one more copy in the tail, so it may be this much larger.
const SYNCED_GATHERING_FACTOR: u64 = 4;

/// Whole batches for the end of the active segment.
pub(super) struct Write<'a> {
    pub(super) slices: &'a [IoSlice<'a>],
    pub(super) size_bytes: u64,
    /// The offset after them.
    pub(super) end_offset: Offset,
    pub(super) is_transactional: bool,
}

impl Log {
    /// Stores the batches, or else leaves the segment as it was. The segment must then be told of them.
    #[inline]
    pub(super) fn store(&mut self, shared: &mut Shared, write: &Write<'_>) -> Result<()> {
        let Write { slices, size_bytes, end_offset, is_transactional } = *write;
        let active = self.segments.active();
        if active.is_empty() {
            active.trim_index_files(&self.dir)?;
        }
        let place = Place { segment: active.base_offset, position: active.size_bytes, end_offset };
        let needs_sync =
            !self.config.write_caching || is_transactional || self.is_due_to_flush(end_offset);

        let mut route = None;
        if let Some(number) = shared.journals.iter().position(|it| it.serves(self.dir.path()))
            && let journal = &mut shared.journals[number]
            && let sizes = journal.sizes
            && size_bytes
                <= if needs_sync { sizes.entry_max_bytes } else { sizes.gathered_max_bytes }
            && let Some(id) = self.journal_id(journal)
            && journal.make_room(size_bytes)
        {
            route = Some((number, id, sizes));
        }
        let is_gathered = route.is_some_and(|(_, _, sizes)| {
            let factor = if needs_sync { SYNCED_GATHERING_FACTOR } else { 1 };
            size_bytes <= factor * sizes.gathered_max_bytes && self.gather(shared, write, sizes)
        });
        if !is_gathered {
            self.write_directly(&mut shared.files, write)?;
        }
        let entry = route.filter(|_| is_gathered || needs_sync);
        let entry = entry
            .map(|(number, id, _)| shared.journals[number].add((id, place), slices, needs_sync));
        let offsets = self.end_offset()..end_offset;
        self.journaled.note_write(offsets, entry, (is_gathered, needs_sync), &self.durability);
        if is_transactional {
            self.durability.transactional_offset = end_offset;
        }
        Ok(())
    }

    /// Says whether the tail has taken the batches. It takes none that a full disk could refuse later.
    #[inline]
    fn gather(&mut self, shared: &mut Shared, write: &Write<'_>, sizes: JournalSizes) -> bool {
        let active = self.segments.active_mut();
        let (position, end) = (active.size_bytes, active.size_bytes + write.size_bytes);
        if end > active.reserved_bytes {
            let Ok(open) = shared.files.get(&active.cache_key, &self.dir, active.base_offset)
            else {
                return false;
            };
            let ahead_bytes = (end / RESERVED_SHARE).max(end.min(MIN_RESERVED_BYTES));
            reserve(active, &open.log, end, ahead_bytes, self.config.segment_limit_bytes());
        }
        if !active.has_reservation {
            return false;
        }
        let tail = self.tail.get_or_insert_with(|| Tail::new(position, shared.tails.clone()));
        let chunk_bytes = shared.tails.chunk_bytes(sizes.chunk_max_bytes);
        if !tail.push(write.slices, write.size_bytes, chunk_bytes) {
            return false;
        }
        let boundary = end & !(chunk_bytes - 1);
        // After a failure the tail keeps them, and takes no more.
        if boundary > position && self.write_tail_up_to(Some(&mut shared.files), boundary).is_ok() {
            self.journaled.note_segment_write(self.end_offset());
            self.tail
                .iter_mut()
                .for_each(|tail| tail.forget_before(position, chunk_bytes as usize));
        }
        true
    }

    fn write_directly(&mut self, files: &mut OpenFiles, write: &Write<'_>) -> Result<()> {
        self.write_tail(Some(files))?;
        self.tail = None;
        let active = self.segments.active_mut();
        let file = &files.get(&active.cache_key, &self.dir, active.base_offset)?.log;
        let (position, end) = (active.size_bytes, active.size_bytes + write.size_bytes);
        if end > active.reserved_bytes && end / RESERVED_SHARE >= MIN_RESERVED_BYTES {
            reserve(active, file, end, end / RESERVED_SHARE, self.config.segment_limit_bytes());
        }
        active.unsynced.write(file, position);
        let written = match write.slices {
            [only] => file.write_at(only, position),
            slices => file.write_slices_at(&mut slices.to_vec(), position),
        };
        written.inspect_err(|_| {
            // What was written of it lies beyond everything that was served, so it can be cut off.
            active.reserved_bytes = 0;
            if file.set_len(position).is_err() {
                self.dir.poison();
            }
        })
    }

    /// Brings the active segment's file up to date.
    #[inline]
    pub(super) fn write_tail(&mut self, files: Option<&mut OpenFiles>) -> Result<()> {
        if let Some(tail) = self.tail.as_ref().filter(|tail| !tail.is_written()) {
            self.write_tail_up_to(files, tail.positions().end)?;
            self.journaled.note_segment_write(self.end_offset());
        }
        Ok(())
    }

    fn write_tail_up_to(&mut self, files: Option<&mut OpenFiles>, end: u64) -> Result<()> {
        let (active, tail) = (self.segments.active_mut(), self.tail.as_mut().expect("it has one"));
        let name = Name::Log(active.base_offset);
        let file = match (files, active.unsynced.writer(name)) {
            (Some(files), _) => {
                files.get(&active.cache_key, &self.dir, active.base_offset).map(|it| it.log.clone())
            }
            (None, Some(writer)) => Ok(writer),
            (None, None) => self.dir.open_writable(name),
        };
        file.iter().for_each(|file| active.unsynced.write(file, tail.begun()));
        tail.write(file, end)
    }

    /// How much of the active segment its file has.
    pub(super) fn written_bytes(&self) -> u64 {
        self.tail.as_ref().map_or(self.segments.active().size_bytes, Tail::written)
    }

    /// Writes the tail, and forgets what it had at the last call. Called twice a second, it keeps the segment up to date
    /// and leaves an idle log no memory.
    #[inline]
    pub fn write_behind(&mut self, workspace: &mut Workspace) -> Result<()> {
        self.write_tail(Some(&mut workspace.shared.files))?;
        self.tail.take_if(|tail| !tail.age());
        Ok(())
    }
}

fn reserve(segment: &mut Segment, file: &DiskFile, end: u64, ahead_bytes: u64, limit_bytes: u64) {
    let wanted = (end + ahead_bytes.min(MAX_RESERVED_BYTES)).next_multiple_of(PAGE_BYTES as u64);
    segment.reserved_bytes = wanted.min(limit_bytes).max(end);
    let length = segment.reserved_bytes - segment.size_bytes;
    segment.has_reservation = file.reserve(segment.size_bytes, length);
}
