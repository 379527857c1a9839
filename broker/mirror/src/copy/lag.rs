//! Tracks how far a mirror partition is behind its source. The lag in time runs from the last
//! moment for which the copy is known to be complete. That is when it had last caught up, or the
//! timestamp of the newest record that it has copied.

use std::collections::VecDeque;

use ringlog_metadata::{Notice, PartitionKey};
use ringlog_protocol::Offset;
use uuid::Uuid;

use crate::wire::TransactionOutcome;

/// How many appends may wait for the high watermark before the newest are counted as one.
const UNREPLICATED_MAX: usize = 64;

/// One link's progress in one partition. Offsets are the source's.
#[derive(Clone, Debug)]
pub struct MirrorProgress {
    pub link_id: Uuid,
    pub key: PartitionKey,
    /// Everything below this offset is on the in-sync replicas here, or was deleted at the source
    /// before it could be copied.
    pub(crate) copied_offset: Offset,
    /// The source's last known high watermark, or -1. A merging link stays behind it while a
    /// transaction is open.
    pub(crate) source_end_offset: Offset,
    /// This is a difference of offsets, so it also counts markers and records that compaction has
    /// removed.
    pub lag_records: i64,
    pub lag_ms: i64,
    /// Whether the source's log was validated with no interruption since, and no earlier leader
    /// here can have reported a higher offset.
    pub(crate) is_verified: bool,
    /// Whether copying has ended, no transaction is open, and all of that is replicated.
    pub(crate) is_sealed: bool,
    /// What is blocking the partition now.
    pub problem: Option<Notice>,
    /// This is -1 if the log is unavailable.
    pub(crate) open_transactions: i32,
    /// Whether the log here has records of this source.
    pub(crate) has_records: bool,
    /// How long ago the source's topic was last known to be the one that was copied, or -1 if that
    /// is in doubt.
    pub(crate) verified_age_ms: i64,
    pub(crate) outcomes: Vec<TransactionOutcome>,
}

#[derive(Default)]
pub(super) struct LagTracker {
    source_end_offset: Option<Offset>,
    started_ms: i64,
    complete_ms: Option<i64>,
    /// When the copy was last known to be empty.
    empty_ms: Option<i64>,
    /// In merge mode, local log end offsets that are not replicated yet, each with its source
    /// position.
    unreplicated: VecDeque<(Offset, Offset)>,
    replicated_position: Option<Offset>,
}

impl LagTracker {
    pub(super) fn new(now_ms: i64) -> Self {
        Self { started_ms: now_ms, ..Self::default() }
    }

    pub(super) fn source_end_offset(&self) -> Offset {
        self.source_end_offset.unwrap_or(Offset::NONE)
    }

    /// Takes the timestamp of the last record that an earlier leader copied.
    pub(super) fn resume_from(&mut self, timestamp_ms: i64) {
        self.record_append(timestamp_ms, self.started_ms);
    }

    pub(super) fn record_append(&mut self, newest_timestamp_ms: i64, now_ms: i64) {
        if newest_timestamp_ms > 0 {
            self.complete_ms = self.complete_ms.max(Some(newest_timestamp_ms.min(now_ms)));
        }
    }

    pub(super) fn set_source_end(&mut self, source_end_offset: Offset) {
        if source_end_offset.is_known() {
            self.source_end_offset = Some(source_end_offset);
        }
    }

    pub(super) fn note_empty(&mut self, now_ms: i64) {
        self.empty_ms = Some(now_ms);
    }

    /// An upper bound on the age of the source's uncopied records, leaving out those from before
    /// the copy had any record for them to affect.
    pub(super) fn backlog_age_ms(&self, now_ms: i64) -> i64 {
        now_ms - self.complete_ms.max(self.empty_ms).unwrap_or(0)
    }

    /// Records that the source's last known end offset was still current at `now_ms`.
    pub(super) fn confirm(&mut self, position: Offset, now_ms: i64) {
        if self.source_end_offset.is_some_and(|end_offset| end_offset <= position) {
            self.complete_ms = Some(now_ms);
        }
    }

    /// Notes that `position` is reached once the high watermark is at `end_offset`.
    pub(super) fn await_replication(&mut self, end_offset: Offset, position: Offset) {
        self.unreplicated.truncate(UNREPLICATED_MAX - 1);
        self.unreplicated.push_back((end_offset, position));
    }

    pub(super) fn replicated_position(&mut self, high_watermark: Offset) -> Option<Offset> {
        let count = self.unreplicated.partition_point(|(end, _)| *end <= high_watermark);
        if let Some((_, position)) = self.unreplicated.drain(..count).next_back() {
            self.replicated_position = Some(position);
        }
        self.replicated_position
    }

    /// The lag in records and in milliseconds. An unreachable source may have grown, so the time
    /// keeps running for it even if no records are known to be missing.
    pub(super) fn measure(
        &self,
        position: Offset,
        is_unreachable: bool,
        now_ms: i64,
    ) -> (i64, i64) {
        let records = self.source_end_offset.map(|end_offset| (end_offset - position).max(0));
        let age_ms = (now_ms - self.complete_ms.unwrap_or(self.started_ms)).max(0);
        (records.unwrap_or(0), if records != Some(0) || is_unreachable { age_ms } else { 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lag_in_time_runs_from_the_last_moment_that_the_copy_was_complete_for() {
        let mut lag = LagTracker::new(50_000);
        lag.set_source_end(Offset(10));
        lag.record_append(20_000, 50_000);
        assert_eq!(
            lag.measure(Offset(4), false, 51_000),
            (6, 31_000),
            "a backlog is as old as its records"
        );
        lag.confirm(Offset(10), 52_000);
        assert_eq!(lag.measure(Offset(10), false, 60_000), (0, 0));
        assert_eq!(lag.measure(Offset(10), true, 60_000), (0, 8000), "silence proves nothing");
        lag.set_source_end(Offset(15));
        lag.record_append(1000, 60_000);
        lag.confirm(Offset(12), 60_000);
        assert_eq!(
            lag.measure(Offset(12), false, 61_000),
            (3, 9000),
            "old timestamps do not add to it"
        );
    }

    #[test]
    fn a_backlog_is_no_older_than_the_time_when_the_copy_was_empty() {
        let mut lag = LagTracker::new(50_000);
        lag.record_append(20_000, 50_000);
        assert_eq!(lag.backlog_age_ms(51_000), 31_000);
        lag.note_empty(50_000);
        assert_eq!(lag.backlog_age_ms(51_000), 1000);
    }

    #[test]
    fn a_negative_end_offset_is_ignored() {
        let mut lag = LagTracker::new(0);
        [10, i64::MIN].into_iter().for_each(|offset| lag.set_source_end(Offset(offset)));
        assert_eq!(lag.measure(Offset(4), false, 0).0, 6);
    }

    #[test]
    fn a_merged_position_counts_once_it_is_replicated() {
        let mut lag = LagTracker::new(0);
        (1..=1000).for_each(|number| lag.await_replication(Offset(10 * number), Offset(number)));
        assert_eq!(lag.unreplicated.len(), UNREPLICATED_MAX);
        let positions = [9, 25, 9999, 10_000].map(|offset| lag.replicated_position(Offset(offset)));
        assert_eq!(positions, [None, Some(Offset(2)), Some(Offset(63)), Some(Offset(1000))]);
    }
}
