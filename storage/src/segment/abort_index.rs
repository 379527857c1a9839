//! A segment's `.txnindex`, in Kafka's format: the aborted transactions whose markers lie in the
//! segment, in the markers' order. A segment without any has no such file. The heap holds only the
//! entries that are not yet written; the rest are read through a memory mapping.

use std::ops::RangeInclusive;

use ringlog_protocol::Offset;
use zerocopy::big_endian::{I16, I64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::disk::{CHUNK_BYTES, Dir, Name, if_found};
use crate::error::Result;

const ENTRY_BYTES: usize = size_of::<AbortEntry>();

#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct AbortEntry {
    version: I16,
    pub(crate) producer_id: I64,
    pub(crate) first_offset: I64,
    pub(crate) marker_offset: I64,
    /// No transaction that ends later began below this offset.
    pub(crate) stable_offset: I64,
}

impl AbortEntry {
    pub(crate) fn new(
        producer_id: i64,
        offsets: RangeInclusive<Offset>,
        stable_offset: Offset,
    ) -> Self {
        Self {
            version: I16::ZERO,
            producer_id: producer_id.into(),
            first_offset: offsets.start().0.into(),
            marker_offset: offsets.end().0.into(),
            stable_offset: stable_offset.0.into(),
        }
    }

    /// The whole entries in `bytes`.
    pub(crate) fn all_in(bytes: &[u8]) -> &[Self] {
        <[Self]>::ref_from_prefix(bytes).map_or(&[], |(entries, _)| entries)
    }
}

#[derive(Clone, Default)]
pub(crate) struct AbortIndex {
    unwritten: Vec<AbortEntry>,
    written: u32,
    written_checksum: u32,
    /// One past the last written marker.
    written_end_offset: Offset,
}

impl AbortIndex {
    /// Checks the first `len` entries of the file, and returns `None` unless they have `checksum`.
    pub(crate) fn load(dir: &Dir, name: Name, len: u32, checksum: u32) -> Result<Option<Self>> {
        let mut index = Self { written: len, ..Self::default() };
        let length = index.written_bytes();
        if length == 0 {
            return Ok(Some(index));
        }
        let Some(file) = if_found(dir.open(name))? else { return Ok(None) };
        if file.len()? < length as u64 {
            return Ok(None);
        }
        let mut buffer = vec![0; length.min(CHUNK_BYTES / ENTRY_BYTES * ENTRY_BYTES)];
        for start in (0..length).step_by(buffer.len()) {
            buffer.truncate(length - start);
            file.read_at(&mut buffer, start as u64)?;
            index.written_checksum = crc32c::crc32c_append(index.written_checksum, &buffer);
        }
        index.written_end_offset = end_offset(AbortEntry::all_in(&buffer));
        Ok((index.written_checksum == checksum).then_some(index))
    }

    pub(crate) fn push(&mut self, entry: AbortEntry) {
        self.unwritten.push(entry);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.written == 0 && self.unwritten.is_empty()
    }

    pub(crate) fn unwritten(&self) -> &[AbortEntry] {
        &self.unwritten
    }

    pub(crate) fn written(&self) -> u32 {
        self.written
    }

    pub(crate) fn written_bytes(&self) -> usize {
        self.written as usize * ENTRY_BYTES
    }

    pub(crate) fn written_checksum(&self) -> u32 {
        self.written_checksum
    }

    /// Whether the file has a marker at or after `offset`.
    pub(crate) fn is_stored_from(&self, offset: Offset) -> bool {
        offset < self.written_end_offset
    }

    /// Writes what is unwritten. After a failure the entries stay on the heap and are still found.
    pub(crate) fn write(&mut self, dir: &Dir, name: Name) -> Result<()> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        let bytes = self.unwritten.as_bytes();
        dir.open_or_create(name)?.write_at(bytes, self.written_bytes() as u64)?;
        self.written_checksum = crc32c::crc32c_append(self.written_checksum, bytes);
        self.written += self.unwritten.len() as u32;
        self.written_end_offset = end_offset(&std::mem::take(&mut self.unwritten));
        Ok(())
    }

    /// Makes the file, which exists, hold nothing beyond what this index knows it wrote.
    pub(crate) fn trim(&self, dir: &Dir, name: Name) -> Result<()> {
        let length = self.written_bytes() as u64;
        if length == 0 {
            return dir.remove(name);
        }
        let file = dir.open_writable(name)?;
        if file.len()? > length { file.set_len(length) } else { Ok(()) }
    }

    /// Every entry. This may block on the disk.
    pub(crate) fn read(&self, dir: &Dir, name: Name) -> Result<Vec<AbortEntry>> {
        let mut bytes = vec![0; self.written_bytes()];
        if !bytes.is_empty() {
            let (file, length) = (dir.open(name)?, bytes.len() as u64);
            file.verify(length, self.written_checksum, self.written_end_offset)?;
            file.read_at(&mut bytes, 0)?;
        }
        Ok([AbortEntry::all_in(&bytes), &self.unwritten].concat())
    }

    /// Whether the file is at odds with this index, which was built from the log and has written
    /// nothing. The file may be behind, as after a kill, and may tell of records that have since
    /// been deleted.
    pub(crate) fn is_contradicted(&self, dir: &Dir, name: Name) -> Result<bool> {
        let Some(bytes) = dir.read(name, u32::MAX.into())? else { return Ok(false) };
        let stored = AbortEntry::all_in(&bytes);
        let is_stored = |entry: &AbortEntry| {
            let marker_offset = entry.marker_offset.get();
            let number = stored.partition_point(|stored| stored.marker_offset < marker_offset);
            stored.get(number).is_none_or(|stored| {
                (stored.producer_id, stored.marker_offset)
                    == (entry.producer_id, entry.marker_offset)
                    && stored.first_offset.get() <= entry.first_offset.get()
            })
        };
        Ok(!self.unwritten.iter().all(is_stored))
    }
}

fn end_offset(entries: &[AbortEntry]) -> Offset {
    entries.last().map_or(Offset(0), |last| Offset(last.marker_offset.get().saturating_add(1)))
}
