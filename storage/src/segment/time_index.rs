//! A segment's `.timeindex`, in Kafka's format. At the end of each block of the offset index, the
//! highest timestamp so far gets an entry unless it has one. So the first entry at or after a time
//! points into the block that holds the first record at or after that time. A block of large
//! batches gets further entries, which a lookup can use but does not depend on.

use ringlog_protocol::batch::NO_TIMESTAMP;
use zerocopy::big_endian::{I64, U32};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::disk::DiskFile;
use crate::error::Result;

/// The highest timestamp also gets an entry each time that the segment has grown by this much.
pub(crate) const STRIDE_BYTES: u64 = if cfg!(test) { 300 } else { 512 << 10 };

#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct TimeEntry {
    pub(crate) timestamp: I64,
    /// The last offset of the first batch with that timestamp, less the segment's base offset.
    pub(crate) relative_offset: U32,
}

pub(crate) struct TimeIndex {
    entries: Vec<TimeEntry>,
    written: usize,
    highest: TimeEntry,
}

impl Default for TimeIndex {
    fn default() -> Self {
        let highest = TimeEntry { timestamp: NO_TIMESTAMP.into(), relative_offset: U32::ZERO };
        Self { entries: Vec::new(), written: 0, highest }
    }
}

impl TimeIndex {
    /// Reads the first `len` entries, and returns `None` unless they have the given checksum.
    pub(crate) fn load(
        file: &DiskFile,
        len: usize,
        checksum: u32,
        highest: TimeEntry,
    ) -> Result<Option<Self>> {
        if file.len()? < (len * size_of::<TimeEntry>()) as u64 {
            return Ok(None);
        }
        let mut index = Self { entries: vec![TimeEntry::new_zeroed(); len], written: len, highest };
        file.read_at(index.entries.as_mut_bytes(), 0)?;
        Ok((index.checksum() == checksum).then_some(index))
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        self.entries.as_bytes()
    }

    pub(crate) fn checksum(&self) -> u32 {
        crc32c::crc32c(self.as_bytes())
    }

    pub(crate) fn written_checksum(&self) -> u32 {
        crc32c::crc32c(&self.as_bytes()[..self.written_bytes()])
    }

    pub(crate) fn written_bytes(&self) -> usize {
        self.written * size_of::<TimeEntry>()
    }

    pub(crate) fn highest(&self) -> TimeEntry {
        self.highest
    }

    #[inline]
    pub(crate) fn observe(&mut self, timestamp: i64, relative_offset: u32) {
        if timestamp > self.highest.timestamp.get() {
            self.highest =
                TimeEntry { timestamp: timestamp.into(), relative_offset: relative_offset.into() };
        }
    }

    /// Called at the end of each block, stride and segment.
    pub(crate) fn mark(&mut self) {
        let marked = self.entries.last().map_or(NO_TIMESTAMP, |entry| entry.timestamp.get());
        if self.highest.timestamp > marked {
            self.entries.push(self.highest);
        }
    }

    pub(crate) fn is_written(&self) -> bool {
        self.written == self.entries.len()
    }

    pub(crate) fn write(&mut self, file: &DiskFile) -> Result<()> {
        file.write_at(self.entries[self.written..].as_bytes(), self.written_bytes() as u64)?;
        self.written = self.entries.len();
        Ok(())
    }

    /// Whether `stored`, the contents of a file, has only entries of this index, in their order.
    pub(crate) fn agrees_with(&self, stored: &[u8]) -> bool {
        let mut entries = self.entries.iter().map(IntoBytes::as_bytes);
        let mut stored = stored.chunks(size_of::<TimeEntry>());
        stored.all(|stored| entries.any(|entry| entry.starts_with(stored)))
    }

    /// If a record is at or after `timestamp`: an offset that the first such is not below, and one in its block.
    pub(crate) fn find(&self, timestamp: i64) -> Option<(u32, u32)> {
        let number = self.entries.partition_point(|entry| entry.timestamp < timestamp);
        let entry = self.entries.get(number).unwrap_or(&self.highest);
        let too_old = self.entries[..number].last();
        let lowest = too_old.map_or(0, |entry| entry.relative_offset.get() + 1);
        (entry.timestamp >= timestamp).then_some((lowest, entry.relative_offset.get()))
    }
}
