//! The log's half of compaction: deciding when a pass is due, and putting each segment that the
//! job has written in the place of those it was made from. Only sealed segments take part, so a
//! segment becomes eligible with the first checkpoint after it is closed.

use std::ops::Range;
use std::sync::Arc;

use ringlog_protocol::Offset;

use super::{Log, SegmentHold};
use crate::cleaner::{CleanedSegment, CompactionJob, CompactionOutcome, Replaced};
use crate::disk::Name;
use crate::error::{Error, Result};
use crate::segment::Segment;
use crate::workspace::Workspace;

impl Log {
    /// If a pass is due, the share of the eligible bytes that has not been compacted yet. Among
    /// logs that wait, the highest gains most.
    pub fn compaction_urgency(&self, now_ms: i64) -> Option<f64> {
        let config = &self.config;
        let is_free = self.hold.is_none() && !self.is_poisoned() && !self.has_inner_holes();
        if !config.cleanup_policy.compact || !is_free {
            return None;
        }
        let (eligible, dirty) = self.eligible_for_compaction(now_ms)?;
        let clean_count = eligible.partition_point(|segment| segment.next_offset <= dirty.start);
        let (clean_bytes, total_bytes) = (
            self.segments[clean_count].preceding_bytes,
            self.segments[eligible.len()].preceding_bytes,
        );
        let ratio = (total_bytes - clean_bytes) as f64 / total_bytes.max(1) as f64;
        let is_overdue = || {
            let waited_ms = now_ms.saturating_sub(eligible[clean_count].first_append_ms);
            config.max_compaction_lag_ms.is_some_and(|lag_ms| waited_ms >= lag_ms)
        };
        let is_due = ratio > 0.0 && (ratio >= config.min_cleanable_dirty_ratio || is_overdue());
        (is_due || self.compacted.tombstones_due_ms <= now_ms).then_some(ratio)
    }

    /// Whether a checkpoint would make more of the log eligible for compaction.
    pub fn has_unsealed_segments(&self) -> bool {
        self.segments[..self.segments.len() - 1].iter().any(|closed| closed.sealed_ns.is_none())
    }

    /// The segments that a pass may rewrite, and the offsets in them that it has yet to see.
    fn eligible_for_compaction(&self, now_ms: i64) -> Option<(&[Segment], Range<Offset>)> {
        let first_dirty_offset = self.compacted.first_dirty_offset.max(self.start_offset);
        let lag_ms = self.config.min_compaction_lag_ms;
        let is_eligible = |segment: &&Segment| {
            let is_young = lag_ms > 0 && now_ms.saturating_sub(segment.newest_ms()) < lag_ms;
            segment.sealed_ns.is_some()
                && self.is_released(segment)
                && self.is_decided(segment)
                && (segment.next_offset <= first_dirty_offset || !is_young)
        };
        let count = self.segments.iter().take_while(is_eligible).count();
        let end_offset = self.segments[count].base_offset;
        (count > 0 && first_dirty_offset <= end_offset)
            .then(|| (&self.segments[..count], first_dirty_offset..end_offset))
    }

    /// The memory with which one pass would surely be enough.
    pub fn compaction_memory_bytes(&self, now_ms: i64) -> usize {
        let eligible = self.eligible_for_compaction(now_ms);
        eligible.map_or(0, |(_, dirty)| CompactionJob::memory_bytes(dirty))
    }

    /// Starts a pass if one is due. It notes as many keys as `max_memory_bytes` hold, and leaves
    /// the rest to the next. Retention waits until it is over.
    pub fn begin_compaction(
        &mut self,
        max_memory_bytes: usize,
        now_ms: i64,
    ) -> Option<CompactionJob> {
        self.compaction_urgency(now_ms)?;
        let (_, dirty) = self.eligible_for_compaction(now_ms)?;
        let job = CompactionJob::new(
            self.dir.clone(),
            &self.segments,
            dirty,
            self.producers.last_batches().collect(),
            Arc::clone(&self.config),
            max_memory_bytes,
            now_ms,
        );
        self.hold = Some(SegmentHold::Compaction);
        Some(job)
    }

    /// Takes in what the job did, and returns it if it has more to do: it must then be run again.
    /// An error ends the pass, and loses nothing.
    pub fn finish_compaction(
        &mut self,
        workspace: &mut Workspace,
        outcome: CompactionOutcome,
    ) -> Result<Option<CompactionJob>> {
        let CompactionOutcome { mut job, step } = outcome;
        if !job.dir.is(&self.dir) {
            return Err(Error::Cancelled);
        }
        self.hold = None;
        match step? {
            CleanedSegment::Finished(compacted) => {
                self.compacted = compacted;
                self.durability.outdate_checkpoint();
                Ok(None)
            }
            CleanedSegment::Replace { base_offsets, segment } => {
                let replaced = self.swap_in(workspace, base_offsets, segment.map(|boxed| *boxed));
                job.replaced = Some(replaced?);
                self.hold = Some(SegmentHold::Compaction);
                Ok(Some(job))
            }
        }
    }

    /// The renames are made here, not in the job, because the log opens segments by name.
    fn swap_in(
        &mut self,
        workspace: &mut Workspace,
        base_offsets: Range<Offset>,
        mut segment: Option<Segment>,
    ) -> Result<Replaced> {
        segment.iter_mut().for_each(|segment| segment.unsynced.synced_up_to(segment.size_bytes));
        self.void_entries_before(base_offsets.end)?;
        let dir = self.dir.clone();
        let run = self.segments.number_of(base_offsets.start)
            ..self.segments.number_of(base_offsets.end - 1) + 1;
        let [index, times, log] = Name::of_segment(base_offsets.start);
        let [new_index, new_times, new_log] = Name::of_new_segment(base_offsets.start);
        let rename = |from, to| dir.rename(from, to).inspect_err(|_| dir.poison());

        let overwritten = segment.as_ref().map(|_| dir.open(log)).transpose()?;
        let has_aborts = segment.as_ref().is_some_and(|segment| !segment.aborts.is_empty());
        if overwritten.is_some() {
            // Whatever fails from here on, no reader finds one file's index beside the other.
            dir.remove(index)?;
            rename(new_log, log)?;
        }
        let removed = self.replace_segments(workspace, run, segment);
        if overwritten.is_some() {
            rename(new_index, index)?;
            rename(new_times, times)?;
            let aborts = Name::AbortIndex(base_offsets.start);
            if has_aborts {
                rename(Name::NewAbortIndex(base_offsets.start), aborts)?;
            } else {
                dir.remove(aborts).inspect_err(|_| dir.poison())?;
            }
        }
        let lingering = &removed[usize::from(overwritten.is_some())..];
        Ok(Replaced {
            base_offsets: lingering.iter().map(|segment| segment.base_offset).collect(),
            merge_mark: Name::Merging(base_offsets.end),
            _overwritten: overwritten,
        })
    }
}
