//! Finding an offset by time. The indexes narrow the search to one block of batches; reading and
//! decompressing those is a job, since they may be cold.

use ringlog_protocol::batch::{Batch, BatchError, NO_TIMESTAMP, Scratch};
use ringlog_protocol::{LeaderEpoch, Offset};

use super::Log;
use crate::batch_info::BatchInfo;
use crate::disk::DiskFile;
use crate::error::Result;
use crate::segment::Segment;
use crate::segment::scan::{Cursor, Scanner, damage};
use crate::workspace::Workspace;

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
    pub fn find_by_time(&self, workspace: &mut Workspace, timestamp: i64) -> Result<TimeLookup> {
        let timestamp = timestamp.max(NO_TIMESTAMP + 1);
        let mut stretches = Vec::new();
        for segment in self.segments.iter().filter(|segment| segment.max_timestamp() >= timestamp) {
            stretches.push(self.search_range(workspace, segment, timestamp)?);
            // Unless its matches may all have been deleted, this segment has the answer.
            if segment.base_offset >= self.start_offset {
                break;
            }
        }
        Ok(TimeLookup { start_offset: self.start_offset, stretches, wants_highest: false })
    }

    /// Looks for the lowest offset that has the log's highest timestamp.
    pub fn find_max_timestamp(&self, workspace: &mut Workspace) -> Result<TimeLookup> {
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
                let offset = segment.offset_before_time(&mut workspace.files, &self.dir, own)?;
                let timestamp = if offset >= Some(self.start_offset) { own } else { timestamp };
                self.search_range(workspace, segment, timestamp)
            })
            .collect::<Result<_>>()?;
        Ok(TimeLookup { start_offset: self.start_offset, stretches, wants_highest: true })
    }

    fn search_range(
        &self,
        workspace: &mut Workspace,
        segment: &Segment,
        timestamp: i64,
    ) -> Result<SearchRange> {
        let offset = segment.offset_before_time(&mut workspace.files, &self.dir, timestamp)?;
        let offset = offset.unwrap_or(segment.next_offset).max(self.start_offset);
        let view = segment.view(&mut workspace.files, &self.dir, offset)?;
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

impl TimeLookup {
    /// Whether the answer is already known to be `None`, so that `run` will not block.
    pub fn is_empty(&self) -> bool {
        self.stretches.is_empty()
    }

    pub fn run(self) -> Result<Option<TimedOffset>> {
        let mut scratch = Scratch::new();
        let mut found: Option<TimedOffset> = None;
        for search_range in &self.stretches {
            let SearchRange { file, base_offset, start, end_position, .. } = search_range;
            let mut scanner =
                Scanner::new(file.clone(), *base_offset, *end_position).starting_at(*start);
            loop {
                let highest = found.map_or(NO_TIMESTAMP, |found| found.timestamp);
                if highest >= search_range.max_timestamp {
                    break;
                }
                let timestamp = search_range.timestamp.max(highest + 1);
                let cursor = scanner.cursor();
                let Some(batch) = scanner.next()? else { break };
                let matched = self.search(batch, timestamp, &mut scratch);
                found = matched.map_err(|error| damage(file, cursor, error))?.or(found);
                if found.is_some() && !self.wants_highest {
                    return Ok(found);
                }
            }
        }
        Ok(found)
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
