//! One partition's unfinished batches, and the rules that keep them in order. No I/O, no clock.
//!
//! An idempotent producer numbers its records, and the broker takes only the next number or a
//! repeat of one of the last five batches. On top of that:
//!
//! - Batches overlap only while all is well. The first batch of an epoch, and any retry, travels
//!   alone: a broker that does not know the producer accepts any number, and a repeat must arrive
//!   before five newer batches have pushed the original out of the broker's memory.
//!   Nor does a batch get five ahead of the oldest, which may still be waiting at a former leader.
//! - Numbers never change on suspicion, since a batch whose answer was lost may be stored. Only
//!   when the broker refuses the number of the *oldest* batch is it certain that none is; then all
//!   are numbered afresh in a new epoch. That also closes the gap left by a batch that was given up.
//!   A transactional producer cannot choose its epoch, so there the transaction fails instead.

use std::collections::VecDeque;
use std::time::Instant;

use bytes::Bytes;
use ringlog_protocol::batch::{ProducerStamp, Scratch};
use ringlog_protocol::{Compression, ErrorCode, ProducerEpoch};

use super::batch::Batch;
use crate::ProducerConfig;
use crate::config::MAX_IDEMPOTENT_IN_FLIGHT;
use crate::error::Result;

/// One sending of one batch.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    batch_id: u64,
    /// Whether every earlier batch was finished when it left.
    was_oldest: bool,
}

/// Whether the coordinator has been told that the open transaction writes to a partition, where
/// that is the producer's job.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum TransactionMembership {
    #[default]
    NotAdded,
    /// Nothing may leave until it has.
    Pending,
    Added,
}

#[derive(Default)]
pub struct Queue {
    /// Oldest first.
    pub batches: VecDeque<Batch>,
    /// The stamp of the next batch; `None` until one is needed, and when the epochs have run out.
    next_stamp: Option<ProducerStamp>,
    /// Whether a batch of the current epoch has been acknowledged.
    is_established: bool,
    /// Set once the epochs of the producer's id have run out here.
    pub spent_producer_id: Option<i64>,
    pub in_transaction: TransactionMembership,
    retry_at: Option<Instant>,
    /// Retries do not count.
    sent_count: u64,
}

impl Queue {
    /// The batch that may leave next, and the time before which it may not.
    pub fn next_to_send(&self, idempotent: bool) -> Option<(&Batch, Option<Instant>)> {
        let (index, batch) = self.batches.iter().enumerate().find(|(_, batch)| !batch.in_flight)?;
        let oldest = &self.batches[0];
        let all_is_well = self.is_established
            && oldest.is_stamped
            && (oldest.attempts, batch.attempts) == (1, 0)
            && self.sent_count - oldest.sent_before < MAX_IDEMPOTENT_IN_FLIGHT as u64;
        let may_leave = index == 0 || all_is_well || !idempotent;
        (may_leave && self.in_transaction != TransactionMembership::Pending)
            .then_some((batch, self.retry_at))
    }

    /// Takes off the batch that [`next_to_send`](Self::next_to_send) named. `producer` is the first
    /// stamp of the producer's id.
    pub fn send(
        &mut self,
        producer: ProducerStamp,
        compression: Compression,
        scratch: &mut Scratch,
    ) -> (Attempt, Bytes) {
        let waiting = self.batches.iter_mut().enumerate().find(|(_, batch)| !batch.in_flight);
        let (index, batch) = waiting.expect("a batch is waiting");
        let bytes = batch.seal(compression, scratch, |record_count| {
            let stamp = self.next_stamp.unwrap_or(producer);
            if stamp != ProducerStamp::NONE {
                // Sequence numbers wrap from the largest to zero.
                let base_sequence =
                    stamp.base_sequence.wrapping_add(record_count as i32) & i32::MAX;
                self.next_stamp = Some(ProducerStamp { base_sequence, ..stamp });
            }
            stamp
        });
        if batch.attempts == 0 {
            batch.sent_before = self.sent_count;
            self.sent_count += 1;
        }
        batch.in_flight = true;
        batch.attempts = batch.attempts.saturating_add(1);
        self.retry_at = None;
        (Attempt { batch_id: batch.id, was_oldest: index == 0 }, bytes)
    }

    /// Takes in how an attempt went. Gives back the batch, with its result, if that is final.
    pub fn complete(
        &mut self,
        attempt: Attempt,
        result: Result<Option<i64>>,
        written_at: Option<Instant>,
        config: &ProducerConfig,
        now: Instant,
    ) -> Option<(Batch, Result<Option<i64>>)> {
        // It is gone if it expired on the way.
        let index = self.batches.binary_search_by_key(&attempt.batch_id, |batch| batch.id).ok()?;
        let batch = &mut self.batches[index];
        batch.in_flight = false;
        batch.sent_at = batch.sent_at.or(written_at);
        let failure = match result {
            Err(failure) if failure.wire_code() != Some(ErrorCode::DUPLICATE_SEQUENCE_NUMBER) => {
                failure
            }
            stored => {
                self.is_established |= batch.is_stamped;
                return Some((self.batches.remove(index)?, Ok(stored.unwrap_or(None))));
            }
        };

        // A refused number is another batch's fault, so it does not count against `retries`.
        let number_refused = matches!(
            failure.wire_code(),
            Some(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER | ErrorCode::UNKNOWN_PRODUCER_ID)
        );
        let is_hopeless = attempt.was_oldest && config.transactional_id.is_some();
        if !number_refused || is_hopeless {
            batch.failures += 1;
            if !failure.is_retriable() || batch.failures > config.retries {
                return Some((self.batches.remove(index)?, Err(failure)));
            }
        }
        batch.last_failure = Some(failure);
        self.retry_at = Some(now + config.client.backoff(batch.attempts));
        if number_refused && attempt.was_oldest {
            self.start_new_epoch();
        }
        None
    }

    /// There must be no batches.
    pub fn end_transaction(&mut self, is_new_epoch: bool) {
        (self.in_transaction, self.retry_at) = (TransactionMembership::NotAdded, None);
        if is_new_epoch {
            (self.next_stamp, self.is_established) = (None, false);
        }
    }

    fn start_new_epoch(&mut self) {
        self.is_established = false;
        self.batches.iter_mut().for_each(|batch| batch.is_stamped = false);
        let Some(stamp) = self.next_stamp.take() else { return };
        match stamp.epoch.0.checked_add(1) {
            Some(epoch) => {
                self.next_stamp =
                    Some(ProducerStamp { epoch: ProducerEpoch(epoch), base_sequence: 0, ..stamp })
            }
            None => self.spent_producer_id = Some(stamp.id),
        }
    }
}

#[cfg(test)]
mod tests;
