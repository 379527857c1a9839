//! The write path of a follower, and of a mirror: another log's batches are stored byte for byte, with
//! their offsets and epochs, and with the gaps that compaction has left between them. That log has
//! judged the records already, so only what the way here could have damaged is checked.

use std::io::IoSlice;
use std::ops::RangeInclusive;

use ringlog_protocol::batch::{self, Batch, BatchHeader};
use ringlog_protocol::{LeaderEpoch, Offset};

use super::Log;
use super::store::Write;
use crate::batch_info::BatchInfo;
use crate::disk::Name;
use crate::error::{Error, Result};
use crate::gaps;
use crate::segment::MAX_RELATIVE_OFFSET;
use crate::workspace::Workspace;

impl Log {
    /// Appends the batches that the leader of `leader_epoch` sent, with one write for each segment
    /// that they reach. After an error the log holds some of the first ones, perhaps none.
    pub fn append_copies(
        &mut self,
        workspace: &mut Workspace,
        mut records: &[u8],
        leader_epoch: LeaderEpoch,
        now_ms: i64,
    ) -> Result<()> {
        self.check_writable()?;
        while let Some(first) = batch::batches(records).next() {
            let first = first.map_err(|error| bad_copy(self.end_offset(), error))?;
            let mut epoch = self.epochs.at(self.end_offset() - 1).max(LeaderEpoch(0));
            check(first, self.end_offset(), epoch..=leader_epoch)?;
            self.make_room(first.header(), now_ms)?;

            let (mut size_bytes, mut end_offset) = (0, self.end_offset());
            let mut is_transactional = false;
            for batch in batch::batches(records).map_while(Result::ok) {
                let header = batch.header();
                // A bad one is reported when its turn comes to be the first.
                if size_bytes > 0
                    && (check(batch, end_offset, epoch..=leader_epoch).is_err()
                        || !self.active_fits(size_bytes, header))
                {
                    break;
                }
                if header.base_offset() > end_offset {
                    self.allow_gaps()?;
                }
                (size_bytes, end_offset) = (size_bytes + header.size_bytes(), header.next_offset());
                epoch = header.partition_leader_epoch();
                is_transactional |= header.is_transactional();
            }
            let (run, rest) = records.split_at(size_bytes);
            let (slices, size_bytes) = (&[IoSlice::new(run)], run.len() as u64);
            let write = Write { slices, size_bytes, end_offset, is_transactional };
            self.store(&mut workspace.shared, &write)?;
            self.index_copies(run, now_ms);
            records = rest;
        }
        Ok(())
    }

    /// Whether the active segment can take this batch after `preceding_bytes` more.
    fn active_fits(&self, preceding_bytes: usize, header: &BatchHeader) -> bool {
        let active = self.segments.active();
        let size_bytes = active.size_bytes + (preceding_bytes + header.size_bytes()) as u64;
        size_bytes <= self.config.segment_limit_bytes()
            && header.last_offset() - active.base_offset <= MAX_RELATIVE_OFFSET
    }

    /// A new segment starts where the last one ended, if it can reach the batch from there: after a
    /// power cut, a gap between unsynced segments that is not marked means that writes were lost.
    fn make_room(&mut self, header: &BatchHeader, now_ms: i64) -> Result<()> {
        let is_done = !self.active_fits(0, header) || self.active_is_old(now_ms);
        if header.last_offset() - self.end_offset() > MAX_RELATIVE_OFFSET {
            if !self.holes.is_empty() {
                self.forget_holes()?;
            }
            gaps::mark(&self.dir, self.end_offset()..header.base_offset())?;
            self.roll_to(header.base_offset())?;
        } else if is_done && !self.segments.active().is_empty() {
            self.roll()?;
        }
        Ok(())
    }

    fn allow_gaps(&mut self) -> Result<()> {
        if !self.has_gaps {
            self.dir.create(Name::Gaps)?;
            self.durability.directory_changed();
            self.has_gaps = true;
        }
        Ok(())
    }

    fn index_copies(&mut self, run: &[u8], now_ms: i64) {
        self.durability.appended(self.end_offset(), run.len() as u64, now_ms);
        for batch in batch::batches(run).map_while(Result::ok) {
            let batch_info = BatchInfo::of_batch(batch);
            // An epoch that this log began as a leader, and never wrote to, is not the leader's.
            self.epochs.truncate(self.end_offset());
            self.epochs.begin(batch.header().partition_leader_epoch(), batch_info.base_offset);
            self.segments.active_mut().push(&batch_info, &mut self.transactions, now_ms);
            self.producers.replay(&batch_info, now_ms);
        }
        self.producers.keep_within(self.config.max_producers, &self.transactions);
        self.write_index_page();
        self.clip_holes();
    }
}

/// The checksum covers neither the base offset nor the epoch.
#[inline]
pub(super) fn check(
    batch: Batch<'_>,
    end_offset: Offset,
    epochs: RangeInclusive<LeaderEpoch>,
) -> Result<()> {
    let header = batch.header();
    let (base_offset, epoch) = (header.base_offset(), header.partition_leader_epoch());
    batch.verify_checksum().map_err(|error| bad_copy(end_offset, error))?;
    if !(0..i64::MAX - MAX_RELATIVE_OFFSET).contains(&base_offset.0)
        || header.last_offset_delta() < 0
    {
        Err(bad_copy(end_offset, "its offsets are impossible"))
    } else if base_offset < end_offset {
        Err(Error::Overlap { base_offset, end_offset })
    } else if !epochs.contains(&epoch) {
        Err(bad_copy(end_offset, format!("its epoch is {epoch}, and must be within {epochs:?}")))
    } else {
        Ok(())
    }
}

#[cold]
pub(super) fn bad_copy(offset: Offset, reason: impl ToString) -> Error {
    Error::BadCopy { offset, reason: reason.to_string() }
}
