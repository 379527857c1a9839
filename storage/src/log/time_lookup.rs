//! Finding an offset by time. The indexes narrow the search to one block of batches. Where those are trusted and in the
//! page cache, their headers lead to the one that has the answer. Otherwise reading and checking them is a job. A batch
//! that inflates to much is another job, which needs no disk.

use ringlog_protocol::batch::{
    Batch, BatchError, BatchHeader, HEADER_BYTES, NO_TIMESTAMP, Scratch,
};
use ringlog_protocol::{LeaderEpoch, Offset};

use super::Log;
use crate::batch_info::BatchInfo;
use crate::disk::DiskFile;
use crate::error::Result;
use crate::segment::scan::{Cursor, Scanner, damage};
use crate::segment::{BLOCK_ENTRIES, Segment};
use crate::workspace::Workspace;

/// The most that the job which reads the disk lets a batch inflate to.
const INFLATED_MAX_BYTES: usize = 1 << 20;

/// The largest batch that is searched without a job, and the most that it may inflate to.
const CACHED_BATCH_MAX_BYTES: usize = 64 << 10;
const CACHED_INFLATED_MAX_BYTES: usize = 256 << 10;

/// After a batch below this size, one read of a whole window costs less than a read for each header in it.
const SMALL_BATCH_MAX_BYTES: usize = 1 << 10;
const WINDOW_BYTES: usize = 8 << 10;

/// A record that a lookup by time found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TimedOffset {
    pub offset: Offset,
    pub timestamp: i64,
    pub leader_epoch: LeaderEpoch,
}

/// See [`Log::find_by_time`] and [`Log::find_max_timestamp`].
#[must_use]
pub struct TimeLookup {
    start_offset: Offset,
    stretches: Vec<SearchRange>,
    /// Whether to go on from the first match, to ever later timestamps.
    wants_highest: bool,
    found: Option<TimedOffset>,
}

/// How far [`TimeLookup::run`] has come.
pub enum LookupStep {
    Done(Option<TimedOffset>),
    Inflate(Box<LargeBatch>),
}

impl LookupStep {
    /// Does the remaining steps on this thread.
    pub fn finish(mut self) -> Result<Option<TimedOffset>> {
        loop {
            match self {
                Self::Done(found) => return Ok(found),
                Self::Inflate(batch) => self = batch.search(&mut Scratch::new())?.run()?,
            }
        }
    }
}

/// A lookup, and a copy of the batch that it must search next.
pub struct LargeBatch {
    lookup: TimeLookup,
    bytes: Vec<u8>,
    cursor: Cursor,
    timestamp: i64,
}

/// The part of a segment in which to look for a record at or after `timestamp`.
struct SearchRange {
    file: DiskFile,
    base_offset: Offset,
    start: Cursor,
    end_position: u64,
    timestamp: i64,
    max_timestamp: i64,
}

impl Log {
    /// Looks for the lowest offset whose timestamp is at or after `timestamp`.
    pub fn find_by_time(
        &mut self,
        workspace: &mut Workspace,
        timestamp: i64,
    ) -> Result<TimeLookup> {
        self.write_tail(Some(&mut workspace.shared.files))?;
        let timestamp = timestamp.max(NO_TIMESTAMP + 1);
        let mut stretches = Vec::new();
        for segment in self.segments.iter().filter(|segment| segment.max_timestamp() >= timestamp) {
            stretches.push(self.search_range(workspace, segment, timestamp)?);
            // Unless its matches may all have been deleted, this segment has the answer.
            if segment.base_offset >= self.start_offset {
                break;
            }
        }
        Ok(TimeLookup {
            start_offset: self.start_offset,
            stretches,
            wants_highest: false,
            found: None,
        })
    }

    /// Looks for the lowest offset that has the log's highest timestamp.
    pub fn find_max_timestamp(&mut self, workspace: &mut Workspace) -> Result<TimeLookup> {
        self.write_tail(Some(&mut workspace.shared.files))?;
        let (partly_deleted, whole) = self.segments.split_at(
            self.segments.partition_point(|segment| segment.base_offset < self.start_offset),
        );
        let highest = whole.iter().rev().max_by_key(|segment| segment.max_timestamp());
        let timestamp = highest.map_or(NO_TIMESTAMP, Segment::max_timestamp).max(NO_TIMESTAMP + 1);
        let candidates = partly_deleted.iter().chain(highest);
        let stretches = candidates
            .filter(|segment| segment.max_timestamp() >= timestamp)
            .map(|segment| {
                // If a segment's own highest may have been deleted, all its rest must be searched.
                let own = segment.max_timestamp();
                let offset =
                    segment.offset_before_time(&mut workspace.shared.files, &self.dir, own)?;
                let timestamp = if offset >= Some(self.start_offset) { own } else { timestamp };
                self.search_range(workspace, segment, timestamp)
            })
            .collect::<Result<_>>()?;
        Ok(TimeLookup {
            start_offset: self.start_offset,
            stretches,
            wants_highest: true,
            found: None,
        })
    }

    /// Takes a lookup that has just begun as far as it gets without the disk, in a short time. It is often
    /// [done](TimeLookup::is_done) then. Whatever looks damaged is left for its job to report.
    pub fn search_page_cache(&mut self, lookup: &mut TimeLookup) {
        let Some(range) = lookup.stretches.first_mut() else { return };
        let base_offset = range.base_offset;
        let trust = &self.segments[self.segments.number_of(base_offset)].trust;
        match range.skip_to_match(trust.end_from(range.start.position)) {
            Ok(Some(bytes)) => lookup.search_copy(&bytes),
            Ok(None) => {}
            Err(NotCached) => self.distrust(base_offset),
        }
    }

    fn search_range(
        &self,
        workspace: &mut Workspace,
        segment: &Segment,
        timestamp: i64,
    ) -> Result<SearchRange> {
        let offset =
            segment.offset_before_time(&mut workspace.shared.files, &self.dir, timestamp)?;
        let offset = offset.unwrap_or(segment.next_offset).max(self.start_offset);
        let view = segment.view(&mut workspace.shared.files, &self.dir, offset)?;
        Ok(SearchRange {
            file: view.log.clone(),
            base_offset: segment.base_offset,
            start: Cursor { position: view.position_of(offset), offset: segment.base_offset },
            end_position: segment.size_bytes,
            timestamp,
            max_timestamp: segment.max_timestamp(),
        })
    }
}

struct NotCached;

impl SearchRange {
    /// Moves the start past the batches that are too old, by their headers alone, for one block at most and not beyond
    /// `trusted_end`. Returns a copy of the batch that it has then reached, if that is small and may have a match.
    fn skip_to_match(&mut self, trusted_end: u64) -> Result<Option<Vec<u8>>, NotCached> {
        let (file, end) = (self.file.shared(), trusted_end.min(self.end_position));
        let read = |bytes: &mut Vec<u8>, position: u64, length: usize| {
            bytes.resize(length.min((end - position) as usize), 0);
            file.read_if_cached(bytes, position).then_some(()).ok_or(NotCached)
        };
        let (mut bytes, mut at, mut window_bytes) = (Vec::new(), 0, HEADER_BYTES);
        for _ in 0..BLOCK_ENTRIES {
            let Cursor { position, offset } = self.start;
            if position >= end {
                break;
            } else if at + HEADER_BYTES > bytes.len() {
                read(&mut bytes, position, window_bytes)?;
                at = 0;
            }
            let Ok(&header) = BatchHeader::parse(&bytes[at..]) else { break };
            let size_bytes = header.size_bytes();
            if header.base_offset() < offset || size_bytes as u64 > end - position {
                break;
            } else if BatchInfo::of(&header, None).max_timestamp >= self.timestamp {
                let is_small = size_bytes <= CACHED_BATCH_MAX_BYTES;
                return is_small
                    .then(|| read(&mut bytes, position, size_bytes).map(|()| bytes))
                    .transpose();
            }
            self.start =
                Cursor { position: position + size_bytes as u64, offset: header.next_offset() };
            at += size_bytes;
            window_bytes =
                if size_bytes < SMALL_BATCH_MAX_BYTES { WINDOW_BYTES } else { HEADER_BYTES };
        }
        Ok(None)
    }
}

impl TimeLookup {
    /// Whether the answer is already known, so that `run` will not block.
    pub fn is_done(&self) -> bool {
        self.stretches.is_empty() || self.found.is_some() && !self.wants_highest
    }

    pub fn run(mut self) -> Result<LookupStep> {
        let mut scratch = Scratch::with_limit(INFLATED_MAX_BYTES);
        while !self.is_done() {
            let SearchRange { file, base_offset, start, end_position, .. } = &self.stretches[0];
            let mut scanner =
                Scanner::new(file.clone(), *base_offset, *end_position).starting_at(*start);
            while !self.is_done() {
                let highest = self.found.map_or(NO_TIMESTAMP, |found| found.timestamp);
                let range = &self.stretches[0];
                if highest >= range.max_timestamp {
                    break;
                }
                let (timestamp, cursor) = (range.timestamp.max(highest + 1), scanner.cursor());
                let Some(batch) = scanner.next()? else { break };
                match self.search(batch, timestamp, &mut scratch) {
                    Ok(matched) => self.found = matched.or(self.found),
                    Err(BatchError::DecompressesTooLarge { .. }) => {
                        let bytes = batch.as_bytes().to_vec();
                        self.stretches[0].start = scanner.cursor();
                        let batch = LargeBatch { lookup: self, bytes, cursor, timestamp };
                        return Ok(LookupStep::Inflate(batch.into()));
                    }
                    Err(error) => return Err(damage(&range.file, cursor, error)),
                }
            }
            self.stretches.remove(0);
        }
        Ok(LookupStep::Done(self.found))
    }

    /// Searches the batch at the start of the first stretch. The job looks at it again, unless that settles the stretch.
    fn search_copy(&mut self, bytes: &[u8]) {
        let SearchRange { timestamp, max_timestamp, .. } = self.stretches[0];
        let mut scratch = Scratch::with_limit(CACHED_INFLATED_MAX_BYTES);
        let matched = Batch::parse(bytes).and_then(|batch| {
            batch.verify_checksum()?;
            self.search(batch, timestamp, &mut scratch)
        });
        self.found = matched.ok().flatten();
        if self.found.is_some_and(|found| found.timestamp >= max_timestamp) {
            self.stretches.remove(0);
        }
    }

    fn search(
        &self,
        batch: Batch<'_>,
        mut timestamp: i64,
        scratch: &mut Scratch,
    ) -> Result<Option<TimedOffset>, BatchError> {
        if BatchInfo::of_batch(batch).max_timestamp < timestamp {
            return Ok(None);
        }
        let leader_epoch = batch.header().partition_leader_epoch();
        let mut found = None;
        for record in batch.records(scratch)? {
            let record = record?;
            if record.offset >= self.start_offset && record.timestamp >= timestamp {
                let (offset, found_timestamp) = (record.offset, record.timestamp);
                found = Some(TimedOffset { offset, timestamp: found_timestamp, leader_epoch });
                match found_timestamp.checked_add(1) {
                    Some(later) if self.wants_highest => timestamp = later,
                    _ => break,
                }
            }
        }
        Ok(found)
    }
}

impl LargeBatch {
    /// Returns the lookup, to be run further.
    pub fn search(self, scratch: &mut Scratch) -> Result<TimeLookup> {
        let Self { mut lookup, bytes, cursor, timestamp } = self;
        let matched = Batch::parse(&bytes).and_then(|it| lookup.search(it, timestamp, scratch));
        let matched = matched.map_err(|error| damage(&lookup.stretches[0].file, cursor, error))?;
        lookup.found = matched.or(lookup.found);
        Ok(lookup)
    }
}
