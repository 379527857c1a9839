//! Makes a source's batches fit for an exact copy, without I/O and without looking inside them. They get the leader
//! epoch of the log here, and a producer id that no producer here has. Two kinds of batch are added, and only at
//! offsets where the source has nothing: markers that end transactions whose own markers are lost, and an empty batch
//! that moves the log's end. Nothing tells whose marker a gap held, so one that is too small for all who may have lost
//! theirs is not passed: the next marker of a producer that was left out would decide the wrong transaction.

use std::collections::BTreeMap;

use ringlog_protocol::Compression;
use ringlog_protocol::batch::{
    self, Batch, BatchBuilder, BatchError, BatchHeader, Marker, NO_TIMESTAMP, ProducerStamp,
    Scratch,
};
use ringlog_storage::Log;

use super::tap::Tap;
use crate::metadata::{FIRST_MIRRORED_PRODUCER_ID, Notice, Trouble};

/// Offsets beyond this could overflow, and no log gets there by being written.
pub(super) const OFFSET_LIMIT: i64 = 1 << 62;

/// Why the bytes from `position` on were not taken.
#[derive(Debug, PartialEq)]
pub(super) struct Flaw {
    pub(super) position: usize,
    pub(super) cause: Cause,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Cause {
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error("its offsets, {first} to {last}, do not follow those before it")]
    Offsets { first: i64, last: i64 },
    #[error(
        "open transactions ({0}) may have lost their markers at the source, which has left too few offsets \
         to abort them all. Rather than guess, the partition waits. Delete the copy to have it made anew"
    )]
    Undecided(usize),
}

impl Flaw {
    pub(super) fn old_format(&self) -> Option<i8> {
        match self.cause {
            Cause::Batch(BatchError::OldFormat(format)) => Some(format),
            _ => None,
        }
    }
}

/// Refuses a batch that begins below `lowest_offset`, or whose offsets are impossible.
pub(super) fn check_offsets(header: &BatchHeader, lowest_offset: i64) -> Result<(), Cause> {
    let (first, last) = (header.base_offset(), header.last_offset());
    let is_sound = lowest_offset <= first && first <= last && last < OFFSET_LIMIT;
    if is_sound { Ok(()) } else { Err(Cause::Offsets { first, last }) }
}

/// Transactions that are open here, and whose markers may never come.
#[derive(Default)]
pub(super) struct Orphans {
    /// By producer id, the first offset and the marker that would abort it.
    open: BTreeMap<i64, (i64, Marker)>,
    /// Whether compaction has taken only their records so far, going by the source's `delete.retention.ms`.
    pub(super) markers_are_kept: bool,
}

impl Orphans {
    /// All that are open in `log`.
    pub(super) fn open_in(log: &Log) -> Self {
        let open = log.producers().filter_map(|producer| {
            let marker = Marker {
                producer_id: producer.producer_id,
                producer_epoch: producer.epoch,
                coordinator_epoch: producer.coordinator_epoch.max(0),
                committed: false,
            };
            Some((producer.producer_id, (producer.transaction_start_offset?, marker)))
        });
        Self { open: open.collect(), markers_are_kept: false }
    }

    pub(super) fn first_offset(&self) -> Option<i64> {
        self.open.values().map(|(first_offset, _)| *first_offset).min()
    }

    /// Keeps those whose first offset `keep` accepts.
    pub(super) fn retain(&mut self, keep: impl Fn(i64) -> bool) {
        self.open.retain(|_, (first_offset, _)| keep(*first_offset));
    }

    /// Forgets the transaction that this batch of the source belongs to.
    pub(super) fn forget_if_part_of(&mut self, batch: &BatchHeader) {
        let id = mirrored_id(batch.producer_id());
        if self.open.get(&id).is_some_and(|(first_offset, _)| *first_offset <= batch.base_offset())
        {
            self.open.remove(&id);
        }
    }

    /// Refuses a gap of this many offsets if it may have held the marker of one, and cannot hold those of all.
    pub(super) fn check_gap(&self, offset_count: i64) -> Result<(), Cause> {
        let count = self.open.len();
        let is_too_small = (1..count as i64).contains(&offset_count);
        if is_too_small && !self.markers_are_kept { Err(Cause::Undecided(count)) } else { Ok(()) }
    }

    /// Says that they are aborted, and why, unless there are none.
    pub(super) fn notice(&self, tap: &Tap, reason: &str) -> Option<Notice> {
        let (first_offset, count) = (self.first_offset()?, self.open.len());
        let detail = format!("open transactions are aborted in the copy ({count}): {reason}");
        Some(tap.notice_of(Trouble::Aborted, first_offset..first_offset, detail))
    }
}

/// It is the same along a chain of links. An id that a cluster in the chain gave out itself can then meet the same one
/// from further up, but only after a promotion, which has ended all transactions from further up.
fn mirrored_id(producer_id: i64) -> i64 {
    producer_id | FIRST_MIRRORED_PRODUCER_ID
}

/// Collects batches that can be appended to a log as they are.
pub(super) struct Restamper<'a> {
    output: &'a mut Vec<u8>,
    /// Of the log, once it has the output.
    pub(super) end_offset: i64,
    /// The highest timestamp among the source's batches.
    pub(super) newest_ms: i64,
    leader_epoch: i32,
    orphans: &'a mut Orphans,
    now_ms: i64,
}

impl<'a> Restamper<'a> {
    pub(super) fn new(
        output: &'a mut Vec<u8>,
        end_offset: i64,
        leader_epoch: i32,
        orphans: &'a mut Orphans,
        now_ms: i64,
    ) -> Self {
        output.clear();
        Self { output, end_offset, newest_ms: NO_TIMESTAMP, leader_epoch, orphans, now_ms }
    }

    /// Takes the answer to a fetch from `fetch_offset`, as far as it is sound.
    pub(super) fn take(&mut self, records: &[u8], fetch_offset: i64) -> Result<(), Flaw> {
        let mut position = 0;
        for batch in batch::batches(records) {
            let taken = batch.map_err(Cause::from).and_then(|it| self.take_one(it, fetch_offset));
            position += taken.map_err(|cause| Flaw { position, cause })?;
        }
        Ok(())
    }

    fn take_one(&mut self, batch: Batch<'_>, fetch_offset: i64) -> Result<usize, Cause> {
        let header = batch.header();
        check_offsets(header, self.end_offset)?;
        let is_partly_deleted = header.base_offset() < fetch_offset;
        // The log checks the others, but these get a new checksum, which would hide the damage.
        if header.has_producer_id() || is_partly_deleted {
            batch.verify_checksum()?;
        }
        self.orphans.check_gap(header.base_offset() - self.end_offset)?;
        self.abort_orphans(header.base_offset());
        let orphan = self.orphans.open.remove(&mirrored_id(header.producer_id()));
        let start = self.output.len();
        match orphan {
            // Compaction has emptied its marker.
            Some((_, abort)) if header.is_control() && header.record_count() == 0 => {
                self.output.extend(abort.to_batch(self.now_ms));
            }
            // No transaction spans two epochs, so its marker is gone after all.
            Some((_, abort))
                if !header.is_control() && header.producer_epoch() != abort.producer_epoch =>
            {
                return Err(Cause::Undecided(self.orphans.open.len() + 1));
            }
            _ if is_partly_deleted => {
                let scratch = &mut Scratch::new();
                batch::retain(batch, None, scratch, self.output, |it| it.offset >= fetch_offset)?;
            }
            _ => self.output.extend_from_slice(batch.as_bytes()),
        }
        self.stamp(start, header.base_offset());
        self.newest_ms = self.newest_ms.max(header.max_timestamp());
        Ok(header.size_bytes())
    }

    /// Aborts the orphans, if there is a free offset below `limit_offset` for each.
    pub(super) fn abort_orphans(&mut self, limit_offset: i64) {
        let count = self.orphans.open.len() as i64;
        if count == 0 || limit_offset - self.end_offset < count {
            return;
        }
        let mut oldest_first: Vec<_> =
            std::mem::take(&mut self.orphans.open).into_values().collect();
        oldest_first.sort_unstable_by_key(|(first_offset, _)| *first_offset);
        for (offset, (_, abort)) in (self.end_offset..limit_offset).zip(oldest_first) {
            let start = self.output.len();
            self.output.extend(abort.to_batch(self.now_ms));
            self.stamp(start, offset);
        }
    }

    /// Makes the log end at `offset`, with a batch like those that compaction has emptied. The gap must have passed
    /// [`Orphans::check_gap`].
    pub(super) fn fill_to(&mut self, offset: i64) {
        self.abort_orphans(offset);
        if self.end_offset < offset {
            let (mut builder, scratch) = (BatchBuilder::new(), &mut Scratch::new());
            builder.push(NO_TIMESTAMP, None, None, []);
            let full = builder.finish(Compression::None, ProducerStamp::NONE, scratch);
            let start = self.output.len();
            Batch::parse(&full)
                .and_then(|full| batch::retain(full, None, scratch, self.output, |_| false))
                .expect("it was just built");
            self.stamp(start, offset - 1);
        }
    }

    /// Makes the batch from `start` to the end of the output the log's own.
    fn stamp(&mut self, start: usize, base_offset: i64) {
        let (header, payload) =
            BatchHeader::split_mut(&mut self.output[start..]).expect("a whole batch");
        header.set_base_offset(base_offset);
        header.set_partition_leader_epoch(self.leader_epoch);
        if (0..FIRST_MIRRORED_PRODUCER_ID).contains(&header.producer_id()) {
            let (epoch, base_sequence) = (header.producer_epoch(), header.base_sequence());
            let id = mirrored_id(header.producer_id());
            header.restamp_producer(ProducerStamp { id, epoch, base_sequence }, payload);
        }
        self.end_offset = header.next_offset();
    }
}

#[cfg(test)]
mod tests;
