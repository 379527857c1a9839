//! A segment's `.index`: Kafka's format, with an entry for every batch, so that a lookup never
//! scans the log. The heap holds only one key per block of entries and the newest entries; the
//! rest are read through a memory mapping.

use std::ops::Range;

use zerocopy::big_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::disk::{CHUNK_BYTES, DiskFile};
use crate::error::Result;
use crate::locator::Locator;

/// A lookup is addressed to one block, and searches that. The model test's logs are short, and
/// need small blocks to have several.
pub(crate) const BLOCK_ENTRIES: usize = if cfg!(test) { 8 } else { 128 };

/// Entries are written a page at a time.
const WRITE_ENTRIES: usize = 4 * BLOCK_ENTRIES;

/// How many written entries stay on the heap, for readers that follow the end of the log.
const KEPT_ENTRIES: usize = BLOCK_ENTRIES / 4;

#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct Entry {
    /// The batch's last offset, less the segment's base offset.
    pub(crate) relative_offset: U32,
    pub(crate) position: U32,
}

#[derive(Default)]
pub(crate) struct OffsetIndex {
    /// The last relative offset of each complete block.
    blocks: Locator,
    /// The newest entries, including all that are not yet written.
    recent: Vec<Entry>,
    len: usize,
    written: usize,
    written_checksum: u32,
}

impl OffsetIndex {
    /// Reads the first `len` entries, and returns `None` unless they have the given checksum.
    pub(crate) fn load(file: &DiskFile, len: usize, checksum: u32) -> Result<Option<Self>> {
        let length = len * size_of::<Entry>();
        if file.len()? < length as u64 {
            return Ok(None);
        }
        let mut index = Self { len, written: len, ..Self::default() };
        let mut block_ends = Vec::with_capacity(len / BLOCK_ENTRIES);
        let mut buffer = vec![0; CHUNK_BYTES.min(length)];
        for start in (0..length).step_by(CHUNK_BYTES) {
            let chunk = &mut buffer[..CHUNK_BYTES.min(length - start)];
            file.read_at(chunk, start as u64)?;
            index.written_checksum = crc32c::crc32c_append(index.written_checksum, chunk);
            let blocks = as_entries(chunk).chunks_exact(BLOCK_ENTRIES);
            block_ends.extend(blocks.map(|block| block[BLOCK_ENTRIES - 1].relative_offset.get()));
        }
        if index.written_checksum != checksum {
            return Ok(None);
        }
        index.blocks = block_ends.into_iter().map(i64::from).collect();
        Ok(Some(index))
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn written_bytes(&self) -> usize {
        self.written * size_of::<Entry>()
    }

    pub(crate) fn written_checksum(&self) -> u32 {
        self.written_checksum
    }

    #[inline]
    pub(crate) fn push(&mut self, relative_offset: u32, position: u32) {
        self.recent
            .push(Entry { relative_offset: relative_offset.into(), position: position.into() });
        self.len += 1;
        if self.len.is_multiple_of(BLOCK_ENTRIES) {
            self.blocks.push(relative_offset.into());
        }
    }

    pub(crate) fn is_written(&self) -> bool {
        self.written == self.len
    }

    pub(crate) fn has_page_to_write(&self) -> bool {
        self.len - self.written >= WRITE_ENTRIES
    }

    pub(crate) fn unwritten(&self) -> &[u8] {
        self.recent[self.written - self.first_recent()..].as_bytes()
    }

    /// Writes what is unwritten. After a failure the entries stay on the heap and are still found.
    pub(crate) fn write(&mut self, file: &DiskFile) -> Result<()> {
        let unwritten = self.unwritten();
        file.write_at(unwritten, self.written_bytes() as u64)?;
        self.written_checksum = crc32c::crc32c_append(self.written_checksum, unwritten);
        self.written = self.len;
        self.recent.drain(..self.recent.len().saturating_sub(KEPT_ENTRIES));
        Ok(())
    }

    pub(crate) fn shrink(&mut self) {
        self.recent.shrink_to_fit();
    }

    fn first_recent(&self) -> usize {
        self.len - self.recent.len()
    }

    /// Whether the entries on the heap suffice to read from `relative_offset` onwards.
    pub(crate) fn is_recent(&self, relative_offset: u32) -> bool {
        self.first_recent() == 0
            || self.recent.first().is_some_and(|first| first.relative_offset < relative_offset)
    }

    /// The entries of the block that holds `relative_offset`.
    pub(crate) fn block_of(&self, relative_offset: u32) -> Range<usize> {
        let start = self.blocks.count_below(relative_offset.into()) * BLOCK_ENTRIES;
        start..self.len.min(start + BLOCK_ENTRIES)
    }

    /// Where in a full block `relative_offset` would lie if its batches had equal counts.
    fn guess(&self, block: &Range<usize>, relative_offset: u32) -> Option<usize> {
        let number = block.start / BLOCK_ENTRIES;
        let &[before, last] = self.blocks.keys().get(number.checked_sub(1)?..=number)? else {
            return None;
        };
        let passed = i64::from(relative_offset) - before - 1;
        Some(block.start + (passed * BLOCK_ENTRIES as i64 / (last - before)) as usize)
    }

    /// `stored` is the written part of the file, or nothing where [`Self::is_recent`] allows.
    pub(crate) fn entries<'a>(&'a self, stored: &'a [u8]) -> Entries<'a> {
        Entries { index: self, stored: as_entries(stored) }
    }
}

fn as_entries(bytes: &[u8]) -> &[Entry] {
    <[Entry]>::ref_from_bytes(bytes).expect("an index is read in whole entries")
}

/// An index together with its file's contents. Entries are numbered from the segment's start.
pub(crate) struct Entries<'a> {
    index: &'a OffsetIndex,
    stored: &'a [Entry],
}

impl Entries<'_> {
    pub(crate) fn get(&self, number: usize) -> Entry {
        match number.checked_sub(self.index.first_recent()) {
            Some(recent) => self.index.recent[recent],
            None => self.stored[number],
        }
    }

    /// The first batch that ends at or after `relative_offset`; the count of entries if none does.
    pub(crate) fn find(&self, relative_offset: u32) -> usize {
        let is_before = |number| self.get(number).relative_offset < relative_offset;
        if self.stored.is_empty() {
            // Most readers are at the end.
            let count = self.index.len;
            return count - gallop(0..self.index.recent.len(), |back| !is_before(count - back - 1));
        }
        let block = self.index.block_of(relative_offset);
        if let Some(guess) = self.index.guess(&block, relative_offset) {
            // Each step of a search in a large index misses the processor's caches.
            return search_from(guess, block, is_before);
        }
        bisect(block, is_before)
    }
}

/// The first number in `range` for which `is_before` is false, or the range's end.
pub(crate) fn bisect(mut range: Range<usize>, is_before: impl Fn(usize) -> bool) -> usize {
    while !range.is_empty() {
        let middle = range.start + range.len() / 2;
        if is_before(middle) {
            range.start = middle + 1;
        } else {
            range.end = middle;
        }
    }
    range.start
}

/// Like [`bisect`], in time that depends on how far the answer is from `guess`.
fn search_from(guess: usize, range: Range<usize>, is_before: impl Fn(usize) -> bool) -> usize {
    if is_before(guess) {
        return gallop(guess + 1..range.end, is_before);
    }
    guess - gallop(0..guess - range.start, |back| !is_before(guess - back - 1))
}

/// Like [`bisect`], in time that depends on how far the answer is from the range's start and not
/// on the range's length.
pub(crate) fn gallop(mut range: Range<usize>, is_before: impl Fn(usize) -> bool) -> usize {
    let mut step = 1;
    while step <= range.len() && is_before(range.start + step - 1) {
        range.start += step;
        step *= 2;
    }
    bisect(range.start..range.end.min(range.start + step - 1), is_before)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An index that has written these last offsets and keeps none on the heap, and its file.
    fn stored(last_offsets: &[u32]) -> (OffsetIndex, Vec<u8>) {
        let mut index = OffsetIndex::default();
        last_offsets.iter().for_each(|&offset| index.push(offset, 0));
        let file = std::mem::take(&mut index.recent).as_bytes().to_vec();
        (index, file)
    }

    #[test]
    fn a_search_from_a_guess_agrees_with_bisection_however_the_offsets_are_spread() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (gap_rarity, mut next) = (1 << random.u32(0..6), 0_u32);
            let last_offsets = (0..random.usize(..10 * BLOCK_ENTRIES)).map_while(|_| {
                let bits = if random.u32(..gap_rarity) == 0 { random.u32(..31) } else { 1 };
                next += random.u32(1..=1 << bits);
                (next <= 1 << 31).then_some(next - 1)
            });
            let last_offsets: Vec<_> = last_offsets.collect();
            let (index, file) = stored(&last_offsets);
            let near = last_offsets.iter().flat_map(|&it| [it.saturating_sub(1), it, it + 1]);
            for offset in near.chain([0, 1 << 31]) {
                let expected = last_offsets.partition_point(|&last| last < offset);
                assert_eq!(index.entries(&file).find(offset), expected, "seed {seed}");
            }
        }
    }

    #[test]
    fn the_guess_is_right_where_batches_are_even() {
        let last_offsets: Vec<_> = (1..=3 * BLOCK_ENTRIES as u32).map(|it| 5 * it - 1).collect();
        let (index, _) = stored(&last_offsets);
        for offset in 5 * BLOCK_ENTRIES..15 * BLOCK_ENTRIES {
            let block = index.block_of(offset as u32);
            assert_eq!(index.guess(&block, offset as u32), Some(offset / 5));
        }
    }
}
