//! The layout of a journal file. Each write adds one block: a header, entries and receipts. An entry has bytes of a
//! segment and says where they belong. A receipt says how far a log had been synced before the block was written.
//!
//! A file is written from its start again and again, each time in a new generation. Between two, its first block is an
//! empty one.

use std::io::IoSlice;
use std::ops::Range;

use foldhash::HashMap;
use ringlog_protocol::Offset;
use zerocopy::little_endian::{I64, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The last byte is the layout's version.
const MAGIC: [u8; 8] = *b"RINGJNL\x01";

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    generation: U32,
    position: U32,
    /// How far the file was synced. A defect before that is damage, and not a torn write.
    synced_position: U32,
    entry_bytes: U32,
    receipt_bytes: U32,
    body_checksum: U32,
    /// Of the fields above.
    checksum: U32,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct EntryHeader {
    journal_id: U64,
    segment: I64,
    end_offset: I64,
    position: U32,
    length: U32,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Receipt {
    journal_id: U64,
    synced_offset: I64,
}

/// Where the bytes of an entry belong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    /// The segment's base offset.
    pub(crate) segment: Offset,
    pub(crate) position: u64,
    /// The offset after their last record.
    pub(crate) end_offset: Offset,
}

/// A block that is being put together.
pub(super) struct Draft {
    /// Room for the header, and the entries.
    bytes: Vec<u8>,
    receipts: Vec<Receipt>,
}

impl Draft {
    /// What an entry adds besides its bytes, with its receipt.
    pub(super) const ENTRY_OVERHEAD_BYTES: u64 =
        (size_of::<EntryHeader>() + size_of::<Receipt>()) as u64;

    pub(super) fn new() -> Self {
        Self { bytes: vec![0; size_of::<Header>()], receipts: Vec::new() }
    }

    pub(super) fn has_entries(&self) -> bool {
        self.bytes.len() > size_of::<Header>()
    }

    pub(super) fn has_receipts(&self) -> bool {
        !self.receipts.is_empty()
    }

    pub(super) fn size_bytes(&self) -> u64 {
        (self.bytes.len() + self.receipts.as_bytes().len()) as u64
    }

    #[inline]
    pub(super) fn push_entry(&mut self, journal_id: u64, place: Place, slices: &[IoSlice<'_>]) {
        let header = EntryHeader {
            journal_id: journal_id.into(),
            segment: place.segment.0.into(),
            end_offset: place.end_offset.0.into(),
            position: (place.position as u32).into(),
            length: (slices.iter().map(|slice| slice.len()).sum::<usize>() as u32).into(),
        };
        self.bytes.extend_from_slice(header.as_bytes());
        slices.iter().for_each(|slice| self.bytes.extend_from_slice(slice));
    }

    #[inline]
    pub(super) fn push_receipt(&mut self, journal_id: u64, synced_offset: Offset) {
        let (journal_id, synced_offset) = (journal_id.into(), synced_offset.0.into());
        self.receipts.push(Receipt { journal_id, synced_offset });
    }

    /// The block for `position`, followed by zeros up to `padded_end`. It must be [cleared](Self::clear) afterwards.
    pub(super) fn finish(
        &mut self,
        generation: u32,
        (synced_position, position, padded_end): (u64, u64, u64),
    ) -> &[u8] {
        let entry_bytes = self.bytes.len() - size_of::<Header>();
        self.bytes.extend_from_slice(self.receipts.as_bytes());
        let (room, body) = self.bytes.split_at_mut(size_of::<Header>());
        let mut header = Header {
            magic: MAGIC,
            generation: generation.into(),
            position: (position as u32).into(),
            synced_position: (synced_position as u32).into(),
            entry_bytes: (entry_bytes as u32).into(),
            receipt_bytes: ((body.len() - entry_bytes) as u32).into(),
            body_checksum: crc32c::crc32c(body).into(),
            checksum: U32::ZERO,
        };
        header.checksum = header.computed_checksum().into();
        room.copy_from_slice(header.as_bytes());
        self.bytes.resize(self.bytes.len().max((padded_end - position) as usize), 0);
        &self.bytes
    }

    pub(super) fn clear(&mut self) {
        self.bytes.truncate(size_of::<Header>());
        self.receipts.clear();
    }

    pub(super) fn shrink(&mut self) {
        self.bytes.shrink_to_fit();
        self.receipts.shrink_to_fit();
    }
}

impl Header {
    fn computed_checksum(&self) -> u32 {
        crc32c::crc32c(&self.as_bytes()[..size_of::<Self>() - size_of::<U32>()])
    }

    /// The one at `position` of a file's `bytes`, if it is intact and was written there.
    fn at(bytes: &[u8], position: usize) -> Option<&Self> {
        let (header, _) = Self::ref_from_prefix(bytes.get(position..)?).ok()?;
        let is_intact = header.magic == MAGIC && header.checksum == header.computed_checksum();
        (is_intact && header.position.get() as usize == position).then_some(header)
    }

    fn body(&self) -> Range<usize> {
        let start = self.position.get() as usize + size_of::<Self>();
        start..start + self.entry_bytes.get() as usize + self.receipt_bytes.get() as usize
    }
}

/// Whether a file that starts with these bytes has had no block since it was last cleared.
pub(super) fn is_blank(start: &[u8]) -> bool {
    Header::at(start, 0).is_some_and(|header| header.body().is_empty())
}

/// What a file has about one log.
#[derive(Default)]
pub(super) struct Recorded {
    /// Each with the place of its bytes in the file.
    pub(super) entries: Vec<(Place, Range<usize>)>,
    pub(super) synced_offset: Offset,
}

/// The intact blocks of a file's latest generation.
#[derive(Default)]
pub(super) struct Contents {
    pub(super) bytes: Vec<u8>,
    /// By journal id.
    pub(super) logs: HashMap<u64, Recorded>,
    /// Whether blocks are missing that had been synced.
    pub(super) is_damaged: bool,
}

impl Contents {
    /// `bytes` are a file that is not [blank](is_blank).
    pub(super) fn parse(mut bytes: Vec<u8>) -> Self {
        let headers_from = |start: usize| {
            let found = memchr::memmem::find_iter(&bytes[start..], &MAGIC);
            found.map(move |at| start + at).filter_map(|position| Header::at(&bytes, position))
        };
        let first = Header::at(&bytes, 0);
        let latest = first.or_else(|| headers_from(0).max_by_key(|it| it.generation.get()));
        let generation = latest.map(|header| header.generation);
        let mut contents = Self { is_damaged: first.is_none(), ..Self::default() };
        let (mut position, mut end, mut first_defect) = (0, 0, usize::MAX);
        while let Some(header) = headers_from(position).find(|it| Some(it.generation) == generation)
        {
            let start = header.position.get() as usize;
            let body = bytes.get(header.body());
            let is_intact = body.is_some_and(|it| header.body_checksum == crc32c::crc32c(it))
                && contents.add_block(header, &bytes).is_some();
            if start > position || !is_intact {
                first_defect = first_defect.min(position);
            }
            contents.is_damaged |= header.synced_position.get() as usize > first_defect;
            position = header.body().end.min(bytes.len());
            end = if is_intact { position } else { end };
        }
        bytes.truncate(end);
        bytes.shrink_to_fit();
        Self { bytes, ..contents }
    }

    fn add_block(&mut self, header: &Header, bytes: &[u8]) -> Option<()> {
        let Range { start: mut position, end } = header.body();
        let entries_end = position + header.entry_bytes.get() as usize;
        while position < entries_end {
            let (entry, rest) = EntryHeader::ref_from_prefix(&bytes[position..entries_end]).ok()?;
            let (start, length) = (entries_end - rest.len(), entry.length.get() as usize);
            position = (length <= rest.len()).then_some(start + length)?;
            let place = Place {
                segment: Offset(entry.segment.get()),
                position: entry.position.get().into(),
                end_offset: Offset(entry.end_offset.get()),
            };
            let log = self.logs.entry(entry.journal_id.get()).or_default();
            log.entries.push((place, start..position));
        }
        for receipt in <[Receipt]>::ref_from_bytes(&bytes[entries_end..end]).ok()? {
            let log = self.logs.entry(receipt.journal_id.get()).or_default();
            log.synced_offset = log.synced_offset.max(Offset(receipt.synced_offset.get()));
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Writes a generation of blocks of one entry each, all synced before the next, and returns where they end.
    fn write(file: &mut [u8], generation: u32, random: &mut fastrand::Rng) -> Vec<usize> {
        let (mut draft, mut ends, mut position) = (Draft::new(), Vec::new(), 0);
        for number in 0..random.i64(2..12) {
            let place = Place { segment: Offset(0), position: 0, end_offset: Offset(number + 1) };
            let bytes = vec![generation as u8; random.usize(1..40)];
            draft.push_entry(7, place, &[IoSlice::new(&bytes)]);
            draft.push_receipt(7, Offset(number));
            let at = position as u64;
            let block = draft.finish(generation, (at, at, at));
            file[position..][..block.len()].copy_from_slice(block);
            position += block.len();
            ends.push(position);
            draft.clear();
        }
        ends
    }

    #[test]
    fn a_flipped_bit_costs_only_its_block_and_is_damage_unless_that_is_the_last() {
        for seed in 0..20 {
            let (random, mut file) = (&mut fastrand::Rng::with_seed(seed), vec![0; 1500]);
            write(&mut file, 1, random);
            let ends = write(&mut file, 2, random);
            for position in 0..file.len() {
                let mut damaged = file.clone();
                damaged[position] ^= 1 << random.u8(..8);
                let contents = Contents::parse(damaged);
                let hit = ends.partition_point(|&end| end <= position);
                let entries = &contents.logs[&7].entries;
                let found = entries.iter().map(|(place, _)| place.end_offset.0 as usize - 1);
                assert!(found.eq((0..ends.len()).filter(|&it| it != hit)), "seed {seed}");
                let mut bytes = entries.iter().flat_map(|(_, at)| &contents.bytes[at.clone()]);
                assert!(bytes.all(|&byte| byte == 2), "seed {seed}");
                assert_eq!(contents.is_damaged, hit + 1 < ends.len(), "seed {seed} at {position}");
            }
        }
    }
}
