//! Dropping records from the start of a log, by age, by size or on request. The log forgets the
//! segments at once, and a job removes their files. Removing a file does not disturb a reader that
//! has it open.

use ringlog_protocol::Offset;

use super::Log;
use crate::disk::{Dir, Name};
use crate::error::{Error, Result, unless_disk_full};
use crate::segment::Segment;
use crate::workspace::Workspace;

/// Makes a log's new start durable, and removes the segments before it.
#[must_use]
pub struct DeletionJob {
    dir: Dir,
    base_offsets: Vec<Offset>,
}

impl Log {
    /// Whether the active segment has reached `segment.ms`.
    pub fn is_due_to_roll(&self, now_ms: i64) -> bool {
        self.active_is_old(now_ms) && self.check_writable().is_ok()
    }

    /// Starts a new segment if that is due, so that a quiet topic is compacted and expires too.
    pub fn roll_if_old(&mut self, now_ms: i64) -> Result<()> {
        if self.is_due_to_roll(now_ms) { self.roll() } else { Ok(()) }
    }

    /// Whether [`enforce_retention`](Self::enforce_retention) would drop anything.
    pub fn is_due_for_retention(&self, now_ms: i64) -> bool {
        self.hold.is_none() && !self.is_poisoned() && self.expired_count(now_ms) > 0
    }

    /// Drops the segments that `retention.ms` and `retention.bytes` no longer cover, even the
    /// active one. `None` if there are none, or while a compaction or move needs them.
    pub fn enforce_retention(
        &mut self,
        workspace: &mut Workspace,
        now_ms: i64,
    ) -> Result<Option<DeletionJob>> {
        if !self.is_due_for_retention(now_ms) {
            return Ok(None);
        }
        let kept = self.segments.get(self.expired_count(now_ms));
        let offset = kept.map_or(self.end_offset(), |segment| segment.base_offset);
        self.advance_start(workspace, offset).map(Some)
    }

    fn expired_count(&self, now_ms: i64) -> usize {
        let config = &self.config;
        let has_expired = |segment: &Segment| {
            let later_bytes = self.size_bytes() - segment.preceding_bytes - segment.size_bytes;
            let age_ms = now_ms.saturating_sub(segment.newest_ms());
            segment.is_empty()
                || config.retention_ms.is_some_and(|limit_ms| age_ms > limit_ms)
                || config.retention_bytes.is_some_and(|limit_bytes| later_bytes >= limit_bytes)
        };
        // An empty first segment is what keeps a compacted log's start in place. It goes only
        // together with a later one.
        let expired = self.segments.iter().take_while(|it| has_expired(it) && self.is_released(it));
        let last = expired.enumerate().filter(|(_, segment)| !segment.is_empty()).last();
        let by_policy = last.filter(|_| config.cleanup_policy.delete).map_or(0, |(n, _)| n + 1);
        by_policy.max(self.segments.number_of(self.start_offset))
    }

    /// Moves the start of the log up to `offset`. That is durable once the job has run.
    pub fn delete_records_before(
        &mut self,
        workspace: &mut Workspace,
        offset: Offset,
    ) -> Result<DeletionJob> {
        self.check_writable()?;
        if !offset.is_known() || offset > self.end_offset() {
            let (start, end) = (self.start_offset, self.end_offset());
            return Err(Error::OutOfRange { offset, start, end });
        }
        self.advance_start(workspace, offset)
    }

    fn advance_start(&mut self, workspace: &mut Workspace, offset: Offset) -> Result<DeletionJob> {
        if offset == self.end_offset() && !self.segments.active().is_empty() {
            // If there is no room for a new segment, the older ones still go, and make some.
            unless_disk_full(self.roll())?;
        }
        let kept = self.segments.number_of(offset.max(self.start_offset));
        let count = if self.hold.is_some() { 0 } else { kept };
        if offset > self.start_offset {
            self.record_start(offset, count > 0)?;
        }
        let removed = self.replace_segments(workspace, 0..count, None);
        self.epochs.forget_before(self.start_offset);
        self.clip_holes();
        let base_offsets = removed.iter().map(|segment| segment.base_offset).collect();
        Ok(DeletionJob { dir: self.dir.clone(), base_offsets })
    }

    pub(super) fn record_start(&mut self, offset: Offset, first_segment_goes: bool) -> Result<()> {
        let name = Name::Start(offset);
        match self.start_file {
            Some(old) => self.dir.rename(Name::Start(old), name)?,
            None => match self.dir.create(name) {
                // Some file systems refuse even an empty file when full. Only its name matters.
                Err(error) if error.is_disk_full() && first_segment_goes => {
                    self.dir.rename(Name::TimeIndex(self.segments[0].base_offset), name)?;
                }
                created => drop(created?),
            },
        }
        (self.start_file, self.start_offset) = (Some(offset), offset);
        Ok(())
    }

    pub(super) fn replace_segments(
        &mut self,
        workspace: &mut Workspace,
        run: std::ops::Range<usize>,
        replacement: Option<Segment>,
    ) -> Vec<Segment> {
        let removed = self.segments.replace(run, replacement);
        removed.iter().for_each(|segment| workspace.shared.files.close(&segment.cache_key));
        self.durability.directory_changed();
        removed
    }
}

impl DeletionJob {
    /// Blocks on the disk. If it fails or never runs, the next start removes the files.
    pub fn run(self) -> Result<()> {
        // What makes these files redundant must reach the disk before their removal does.
        self.dir.sync()?;
        self.base_offsets.iter().try_for_each(|&base_offset| self.dir.remove_segment(base_offset))
    }
}
