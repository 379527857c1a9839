//! One segment: what is known about a `.log` file, and its indexes. Appending, recovery and
//! compaction all build one the same way, by telling it of each batch in turn.

mod abort_index;
mod list;
mod offset_index;
pub(crate) mod salvage;
pub(crate) mod scan;
mod time_index;
mod trust;
mod unsynced;

use std::ops::Range;

use ringlog_protocol::Offset;
use ringlog_protocol::batch::NO_TIMESTAMP;

use self::offset_index::{Entries, OffsetIndex, gallop};
use self::time_index::{STRIDE_BYTES, TimeIndex};
use crate::batch_info::BatchInfo;
use crate::checkpoint::SegmentRecord;
use crate::disk::{Dir, DiskFile, Name, if_found};
use crate::error::Result;
use crate::files::{CacheKey, OpenFiles};
use crate::transactions::Transactions;

pub(crate) use self::abort_index::{AbortEntry, AbortIndex};
pub(crate) use self::list::SegmentList;
pub(crate) use self::offset_index::BLOCK_ENTRIES;
pub(crate) use self::time_index::TimeEntry;
pub(crate) use self::trust::Trust;
pub(crate) use self::unsynced::{Unsynced, UnsyncedRange};

/// An index entry has 31 bits for an offset, relative to the segment's base.
pub(crate) const MAX_RELATIVE_OFFSET: i64 = i32::MAX as i64;

pub(crate) struct Segment {
    pub(crate) base_offset: Offset,
    /// One past the last batch. After compaction the next segment may start later than this.
    pub(crate) next_offset: Offset,
    pub(crate) size_bytes: u64,
    /// The sizes of the segments before this one, added up from an arbitrary origin.
    pub(crate) preceding_bytes: u64,
    /// How far into the file blocks have been asked for, and whether they were granted.
    pub(crate) reserved_bytes: u64,
    pub(crate) has_reservation: bool,
    pub(crate) first_append_ms: i64,
    pub(crate) last_append_ms: i64,
    /// The `.log`'s modification time, once the segment is closed, synced and in a checkpoint.
    pub(crate) sealed_ns: Option<i64>,
    /// No transaction that was open where the segment starts began below this offset. To learn
    /// which they are, it is enough to read on from there.
    pub(crate) stable_offset: Offset,
    pub(crate) cache_key: CacheKey,
    pub(crate) trust: Trust,
    pub(crate) unsynced: Unsynced,
    pub(crate) aborts: AbortIndex,
    offsets: OffsetIndex,
    times: TimeIndex,
}

impl Segment {
    pub(crate) fn empty(base_offset: Offset) -> Self {
        Self {
            base_offset,
            next_offset: base_offset,
            size_bytes: 0,
            preceding_bytes: 0,
            reserved_bytes: 0,
            has_reservation: false,
            first_append_ms: 0,
            last_append_ms: 0,
            sealed_ns: None,
            stable_offset: base_offset,
            cache_key: CacheKey::new(),
            trust: Trust::default(),
            unsynced: Unsynced::default(),
            aborts: AbortIndex::default(),
            offsets: OffsetIndex::default(),
            times: TimeIndex::default(),
        }
    }

    /// An empty segment after the batches that `transactions` has seen.
    pub(crate) fn following(transactions: &Transactions, base_offset: Offset) -> Self {
        Self { stable_offset: transactions.open_from(base_offset), ..Self::empty(base_offset) }
    }

    /// The segment that `record` describes, unless its index files no longer match it.
    pub(crate) fn load(
        dir: &Dir,
        record: &SegmentRecord,
        was_closed: bool,
    ) -> Result<Option<Self>> {
        let base_offset = Offset(record.base_offset.get());
        if record.size_bytes == 0 {
            return Ok(Some(Self::empty(base_offset)));
        }
        let offsets = if_found(dir.open(Name::Index(base_offset)))?;
        let times = if_found(dir.open(Name::TimeIndex(base_offset)))?;
        let Some((offsets, times)) = offsets.zip(times) else { return Ok(None) };

        let (len, checksum) = (record.abort_entries.get(), record.abort_checksum.get());
        let aborts = AbortIndex::load(dir, Name::AbortIndex(base_offset), len, checksum)?;
        let Some(aborts) = aborts else { return Ok(None) };

        let file_sizes = [offsets.len()?, times.len()?];
        let (len, checksum) = (record.offset_entries.get() as usize, record.offset_checksum.get());
        let offsets = OffsetIndex::load(&offsets, len, checksum)?;
        let (len, checksum) = (record.time_entries.get() as usize, record.time_checksum.get());
        let times = TimeIndex::load(&times, len, checksum, record.highest_timestamp)?;
        let segment = offsets.zip(times).map(|(offsets, times)| Self {
            next_offset: Offset(record.next_offset.get()),
            size_bytes: record.size_bytes.get(),
            first_append_ms: record.first_append_ms.get(),
            last_append_ms: record.last_append_ms.get(),
            aborts,
            offsets,
            times,
            ..Self::empty(base_offset)
        });
        Ok(segment.filter(|segment| !was_closed || segment.file_sizes()[..2] == file_sizes))
    }

    /// The indexes must have been written.
    pub(crate) fn record(&self) -> SegmentRecord {
        debug_assert!(self.indexes_are_written());
        SegmentRecord {
            base_offset: self.base_offset.0.into(),
            next_offset: self.next_offset.0.into(),
            size_bytes: self.size_bytes.into(),
            modified_ns: self.sealed_ns.unwrap_or(0).into(),
            first_append_ms: self.first_append_ms.into(),
            last_append_ms: self.last_append_ms.into(),
            offset_entries: (self.offsets.len() as u32).into(),
            offset_checksum: self.offsets.written_checksum().into(),
            time_entries: (self.times.len() as u32).into(),
            time_checksum: self.times.checksum().into(),
            abort_entries: self.aborts.written().into(),
            abort_checksum: self.aborts.written_checksum().into(),
            stable_offset: self.stable_offset.0.into(),
            highest_timestamp: self.times.highest(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.size_bytes == 0
    }

    /// Takes note of the batch that follows the last one in the file, and shows it to
    /// `transactions`.
    #[inline]
    pub(crate) fn push(&mut self, batch: &BatchInfo, transactions: &mut Transactions, now_ms: i64) {
        if let Some(aborted) = transactions.observe(batch) {
            self.aborts.push(aborted);
        }
        let relative_offset = self.relative(batch.last_offset());
        self.offsets.push(relative_offset, self.size_bytes as u32);
        self.times.observe(batch.max_timestamp, relative_offset);
        let ends_stride =
            self.size_bytes % STRIDE_BYTES + u64::from(batch.size_bytes) >= STRIDE_BYTES;
        if ends_stride || self.offsets.len().is_multiple_of(BLOCK_ENTRIES) {
            self.times.mark();
        }
        if self.is_empty() {
            self.first_append_ms = now_ms;
        }
        self.last_append_ms = now_ms;
        self.size_bytes += u64::from(batch.size_bytes);
        self.next_offset = batch.last_offset() + 1;
    }

    /// Kafka's tools take the last entry of a closed segment's time index for its highest.
    pub(crate) fn close(&mut self) {
        self.times.mark();
    }

    pub(crate) fn max_timestamp(&self) -> i64 {
        self.times.highest().timestamp.get()
    }

    /// The time that retention and compaction judge the segment by.
    pub(crate) fn newest_ms(&self) -> i64 {
        match self.max_timestamp() {
            NO_TIMESTAMP => self.last_append_ms,
            timestamp => timestamp,
        }
    }

    /// How much has been written of each of its files, in the order of [`Name::of_segment`].
    pub(crate) fn file_sizes(&self) -> [u64; 3] {
        [self.offsets.written_bytes() as u64, self.times.written_bytes() as u64, self.size_bytes]
    }

    /// The name of each index, how much of it has been written, and the checksum of that.
    pub(crate) fn written_indexes(&self) -> [(Name, u64, u32); 3] {
        let (name, length) = (Name::TimeIndex(self.base_offset), self.times.written_bytes());
        [
            self.written_offsets(),
            (name, length as u64, self.times.written_checksum()),
            self.written_aborts(),
        ]
    }

    #[inline]
    fn written_offsets(&self) -> (Name, u64, u32) {
        let length = self.offsets.written_bytes() as u64;
        (Name::Index(self.base_offset), length, self.offsets.written_checksum())
    }

    pub(crate) fn written_aborts(&self) -> (Name, u64, u32) {
        let length = self.aborts.written_bytes() as u64;
        (Name::AbortIndex(self.base_offset), length, self.aborts.written_checksum())
    }

    pub(crate) fn has_index_page_to_write(&self) -> bool {
        self.offsets.has_page_to_write()
    }

    pub(crate) fn write_offset_index(&mut self, file: &DiskFile) -> Result<()> {
        self.offsets.write(file)
    }

    fn indexes_are_written(&self) -> bool {
        self.offsets.is_written() && self.times.is_written() && self.aborts.unwritten().is_empty()
    }

    /// Brings the index files up to date, and gives back the memory that buffered them.
    pub(crate) fn write_indexes(&mut self, dir: &Dir) -> Result<()> {
        self.aborts.write(dir, Name::AbortIndex(self.base_offset))?;
        self.write_indexes_as(dir, Name::of_segment(self.base_offset))
    }

    pub(crate) fn write_indexes_as(&mut self, dir: &Dir, names: [Name; 3]) -> Result<()> {
        if !self.offsets.is_written() {
            self.offsets.write(&dir.open_or_create(names[0])?)?;
        }
        if !self.times.is_written() {
            self.times.write(&dir.open_or_create(names[1])?)?;
        }
        self.offsets.shrink();
        Ok(())
    }

    /// Makes the offset and time indexes exist, and hold only what this segment knows it wrote.
    pub(crate) fn trim_index_files(&self, dir: &Dir) -> Result<()> {
        let [offsets, times, _] = Name::of_segment(self.base_offset);
        [(offsets, self.offsets.written_bytes()), (times, self.times.written_bytes())]
            .into_iter()
            .try_for_each(|(name, length)| {
                let file = dir.open_or_create(name)?;
                if file.len()? > length as u64 { file.set_len(length as u64) } else { Ok(()) }
            })
    }

    /// The index files that are missing or contradict this segment, which has written none. A file
    /// that is merely behind, as after a kill, does not.
    pub(crate) fn wrong_index_files(&self, dir: &Dir) -> Result<Vec<Name>> {
        let [offsets, times, _] = Name::of_segment(self.base_offset);
        let mut wrong = Vec::new();
        let (expected, times_bytes) = (self.offsets.unwritten(), self.times.as_bytes().len());
        if !self.is_empty() {
            let found = dir.read(offsets, expected.len() as u64)?;
            wrong.extend(found.is_none_or(|it| !expected.starts_with(&it)).then_some(offsets));
            let found = dir.read(times, times_bytes as u64)?;
            wrong.extend(found.is_none_or(|it| !self.times.agrees_with(&it)).then_some(times));
        }
        let aborts = Name::AbortIndex(self.base_offset);
        wrong.extend(self.aborts.is_contradicted(dir, aborts)?.then_some(aborts));
        Ok(wrong)
    }

    fn relative(&self, offset: Offset) -> u32 {
        (offset - self.base_offset).clamp(0, MAX_RELATIVE_OFFSET + 1) as u32
    }

    /// The index, if reading from `offset` would touch a part of it that may not be in memory.
    pub(crate) fn idle_index(&self, files: &OpenFiles, offset: Offset) -> Option<(Name, usize)> {
        let mapped = files.peek(&self.cache_key).is_some_and(|open| open.index.is_some());
        (!mapped && !self.offsets.is_recent(self.relative(offset)))
            .then(|| (Name::Index(self.base_offset), self.offsets.written_bytes()))
    }

    /// Opens the segment for lookups at `offset` and beyond.
    #[inline]
    pub(crate) fn view<'a>(
        &'a self,
        files: &'a mut OpenFiles,
        dir: &Dir,
        offset: Offset,
    ) -> Result<View<'a>> {
        let (log, stored) = if self.offsets.is_recent(self.relative(offset)) {
            (&files.get(&self.cache_key, dir, self.base_offset)?.log, &[][..])
        } else {
            files.get_mapped(&self.cache_key, dir, self.base_offset, self.written_offsets())?
        };
        Ok(View { segment: self, entries: self.offsets.entries(stored), log })
    }

    /// The aborted transactions whose markers lie in this segment, at or after `offset`.
    pub(crate) fn aborts_from<'a>(
        &'a self,
        files: &'a mut OpenFiles,
        dir: &Dir,
        offset: Offset,
    ) -> Result<impl Iterator<Item = &'a AbortEntry> + use<'a>> {
        let mut stored: &[u8] = &[];
        if self.aborts.is_stored_from(offset) {
            (_, stored) =
                files.get_mapped(&self.cache_key, dir, self.base_offset, self.written_aborts())?;
        }
        Ok([AbortEntry::all_in(stored), self.aborts.unwritten()].into_iter().flat_map(move |all| {
            &all[all.partition_point(|entry| entry.marker_offset < offset.0)..]
        }))
    }

    /// An offset from which less than one block of batches leads to the segment's first record at
    /// or after `timestamp`; `None` if there is no such record.
    pub(crate) fn offset_before_time(
        &self,
        files: &mut OpenFiles,
        dir: &Dir,
        timestamp: i64,
    ) -> Result<Option<Offset>> {
        let Some((lowest, in_block)) = self.times.find(timestamp) else { return Ok(None) };
        let (lowest, first) =
            (self.base_offset + i64::from(lowest), self.offsets.block_of(in_block).start);
        if first == 0 {
            return Ok(Some(lowest));
        }
        Ok(Some(lowest.max(self.view(files, dir, self.base_offset)?.last_offset(first - 1) + 1)))
    }
}

/// A segment with its files at hand. Batches are numbered from the segment's start. A mapped index
/// may be damaged, so its entries can mislead a lookup, and must not be able to break one.
pub(crate) struct View<'a> {
    segment: &'a Segment,
    entries: Entries<'a>,
    pub(crate) log: &'a DiskFile,
}

impl View<'_> {
    fn batch_count(&self) -> usize {
        self.segment.offsets.len()
    }

    /// Where a batch starts. One past the last batch stands for the end of the file.
    fn position(&self, batch: usize) -> u64 {
        if batch == self.batch_count() {
            return self.segment.size_bytes;
        }
        u64::from(self.entries.get(batch).position.get()).min(self.segment.size_bytes)
    }

    fn last_offset(&self, batch: usize) -> Offset {
        self.segment.base_offset + i64::from(self.entries.get(batch).relative_offset.get())
    }

    fn find(&self, offset: Offset) -> usize {
        if offset >= self.segment.next_offset {
            return self.batch_count();
        }
        self.entries.find(self.segment.relative(offset))
    }

    /// Where the first batch that ends at or after `offset` starts.
    pub(crate) fn position_of(&self, offset: Offset) -> u64 {
        self.position(self.find(offset))
    }

    /// From the end of the batch before to the end of the first that ends at or after `offset`, which must exist.
    pub(crate) fn offsets_of_batch(&self, offset: Offset) -> Range<Offset> {
        let batch = self.find(offset).min(self.batch_count() - 1);
        let before = batch.checked_sub(1).map(|before| self.last_offset(before) + 1);
        before.unwrap_or(self.segment.base_offset)..self.last_offset(batch) + 1
    }

    /// The offset after the batch that ends at `position`, which is not before the one at `offset`.
    pub(crate) fn offset_at(&self, offset: Offset, position: u64) -> Offset {
        if position == self.segment.size_bytes {
            return self.segment.next_offset;
        }
        let later = self.find(offset)..self.batch_count();
        let first = later.start.min(self.batch_count() - 1);
        let end = gallop(later, |batch| self.position(batch) < position);
        self.last_offset(end.max(first + 1) - 1) + 1
    }

    /// The whole batches that end within `offsets` and fit in `max_bytes`.
    #[inline]
    pub(crate) fn range(
        &self,
        offsets: Range<Offset>,
        max_bytes: u64,
        at_least_one: bool,
    ) -> Range<u64> {
        let first = self.find(offsets.start);
        let limit = self.find(offsets.end).max(first);
        let start = self.position(first);
        let fits_up_to = |batch: usize| self.position(batch).saturating_sub(start) <= max_bytes;
        if fits_up_to(limit) {
            return start..self.position(limit);
        }
        let end = gallop(first + 1..limit, fits_up_to) - 1;
        start..self.position(end.max(first + usize::from(at_least_one)))
    }
}
