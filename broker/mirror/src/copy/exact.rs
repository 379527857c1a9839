//! Rewrites the headers of a source's batches for an exact copy, without I/O. Each batch gets the
//! leader epoch of the local log, and a producer id that no local producer can have. Two kinds of
//! batch are added, and only at offsets where the source has nothing: markers for [transactions
//! whose own markers are lost](super::open_transactions), and an empty batch that advances the log
//! end offset.

use ringlog_controller::FIRST_MIRRORED_PRODUCER_ID;
use ringlog_protocol::batch::{
    self, Batch, BatchError, BatchHeader, Marker, NO_TIMESTAMP, ProducerStamp, Scratch,
};
use ringlog_protocol::{LeaderEpoch, Offset};

use super::open_transactions::{OpenTransactions, Outcome, Undecided, mirrored_id};

/// Higher offsets could overflow, and no real log reaches them.
pub(super) const OFFSET_LIMIT: Offset = Offset(1 << 62);

/// Where in a response copying stopped, and why.
#[derive(Debug, PartialEq)]
pub(super) struct RejectedBatch {
    pub(super) byte_offset: usize,
    pub(super) cause: Cause,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Cause {
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error("its offsets, {first} to {last}, do not follow those before it")]
    Offsets { first: Offset, last: Offset },
    #[error(transparent)]
    Undecided(#[from] Undecided),
}

impl RejectedBatch {
    pub(super) fn old_format(&self) -> Option<i8> {
        match self.cause {
            Cause::Batch(BatchError::OldFormat(format)) => Some(format),
            _ => None,
        }
    }
}

/// Refuses a batch that begins below `lowest_offset`, or whose offsets are impossible.
pub(super) fn check_offsets(header: &BatchHeader, lowest_offset: Offset) -> Result<(), Cause> {
    let (first, last) = (header.base_offset(), header.last_offset());
    let is_valid = lowest_offset <= first && first <= last && last < OFFSET_LIMIT;
    if is_valid { Ok(()) } else { Err(Cause::Offsets { first, last }) }
}

/// Collects batches that can be appended to a log as they are.
pub(super) struct BatchRewriter<'a> {
    output: &'a mut Vec<u8>,
    /// The log end offset after the output is appended.
    pub(super) end_offset: Offset,
    /// The highest timestamp among the source's batches.
    pub(super) newest_ms: i64,
    leader_epoch: LeaderEpoch,
    transactions: &'a mut OpenTransactions,
    now_ms: i64,
}

impl<'a> BatchRewriter<'a> {
    pub(super) fn new(
        output: &'a mut Vec<u8>,
        end_offset: Offset,
        leader_epoch: LeaderEpoch,
        transactions: &'a mut OpenTransactions,
        now_ms: i64,
    ) -> Self {
        output.clear();
        Self { output, end_offset, newest_ms: NO_TIMESTAMP, leader_epoch, transactions, now_ms }
    }

    /// Rewrites the records of a fetch from `fetch_offset`, up to the first invalid batch.
    pub(super) fn take(
        &mut self,
        records: &[u8],
        fetch_offset: Offset,
    ) -> Result<(), RejectedBatch> {
        let mut byte_offset = 0;
        for batch in batch::batches(records) {
            let take = |batch| self.take_one(batch, &records[byte_offset..], fetch_offset);
            let taken = batch.map_err(Cause::from).and_then(take);
            byte_offset += taken.map_err(|cause| RejectedBatch { byte_offset, cause })?;
        }
        Ok(())
    }

    /// `rest` are the batches from this one on.
    fn take_one(
        &mut self,
        batch: Batch<'_>,
        rest: &[u8],
        fetch_offset: Offset,
    ) -> Result<usize, Cause> {
        let header = batch.header();
        check_offsets(header, self.end_offset)?;
        let is_partly_deleted = header.base_offset() < fetch_offset;
        // The log verifies all other batches, but these get a new checksum, which would hide
        // corruption.
        if header.has_producer_id() || is_partly_deleted {
            batch.verify_checksum()?;
        }
        self.end_transactions(header.base_offset(), rest)?;
        let start = self.output.len();
        match self.transactions.take_for(header) {
            // Compaction has emptied the marker, or it may be that of a later transaction.
            Some(transaction)
                if header.is_control()
                    && (header.record_count() == 0 || transaction.is_deferred) =>
            {
                if transaction.outcome == Outcome::Unknown {
                    return Err(Undecided::UnknownOutcome(transaction).into());
                }
                let marker =
                    Marker { producer_epoch: header.producer_epoch(), ..transaction.marker() };
                self.output.extend(marker.to_batch(self.now_ms));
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

    /// Writes the markers of the open transactions, if there is a gap below `limit_offset`.
    /// `following` are the batches after the gap.
    #[inline]
    pub(super) fn end_transactions(
        &mut self,
        limit_offset: Offset,
        following: &[u8],
    ) -> Result<(), Undecided> {
        if limit_offset > self.end_offset {
            for transaction in
                self.transactions.take_for_gap(limit_offset - self.end_offset, following)?
            {
                let start = self.output.len();
                self.output.extend(transaction.marker().to_batch(self.now_ms));
                self.stamp(start, self.end_offset);
            }
        }
        Ok(())
    }

    /// Makes the log end at `offset`, with a batch like those that compaction has emptied.
    pub(super) fn fill_to(&mut self, offset: Offset) -> Result<(), Undecided> {
        self.end_transactions(offset, &[])?;
        if self.end_offset < offset {
            let start = self.output.len();
            self.output.extend(batch::placeholder(offset - 1, self.leader_epoch));
            self.stamp(start, offset - 1);
        }
        Ok(())
    }

    /// Sets the offset, leader epoch and producer id of the output's last batch, which begins at
    /// `start`.
    fn stamp(&mut self, start: usize, base_offset: Offset) {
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
