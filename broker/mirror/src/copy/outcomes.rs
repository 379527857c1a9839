//! Remembers, without I/O, how each producer's first transaction after an interruption ended in one
//! partition. Another partition, whose marker for that transaction is deleted, may learn the
//! outcome from it.

use foldhash::HashMap;
use ringlog_protocol::batch::{self, Marker};
use ringlog_protocol::{Offset, ProducerEpoch};

use super::open_transactions::{OpenTransaction, OpenTransactions, mirrored_id};
use crate::wire::TransactionOutcome;

/// The limit for one partition, since one response holds the outcomes of all partitions.
const MAX_OUTCOMES: usize = 64;

/// A transaction that spans an interruption ends soon after it, so later responses are not looked
/// at.
const RESPONSES_WATCHED: u32 = 64;

#[derive(Default)]
pub(super) struct OutcomeTracker {
    /// The epoch of each producer's first transaction, or `None` once that has ended.
    epochs: HashMap<i64, Option<ProducerEpoch>>,
    responses_left: u32,
    /// The oldest first.
    pub(super) ended: Vec<TransactionOutcome>,
}

impl OutcomeTracker {
    /// Starts watching after an interruption, with the transactions that are open in the copy.
    pub(super) fn watch(&mut self, open: &OpenTransactions) {
        self.epochs = open.iter().map(|it| (it.producer_id, Some(it.producer_epoch))).collect();
        self.responses_left = RESPONSES_WATCHED;
    }

    /// Scans the records of a fetch from `offset`. After a gap, a marker may belong to another
    /// transaction.
    pub(super) fn observe(&mut self, records: &[u8], mut offset: Offset) {
        if self.responses_left == 0 {
            return;
        }
        self.responses_left -= 1;
        for batch in batch::batches(records).map_while(Result::ok) {
            let (header, producer_id) = (batch.header(), mirrored_id(batch.header().producer_id()));
            if std::mem::replace(&mut offset, header.next_offset()) < header.base_offset() {
                self.epochs.clear();
            }
            if !header.is_transactional() {
                continue;
            }
            if !header.is_control() {
                if self.epochs.len() < MAX_OUTCOMES {
                    self.epochs.entry(producer_id).or_insert(Some(header.producer_epoch()));
                }
            } else if let Some(producer_epoch) =
                self.epochs.get_mut(&producer_id).and_then(Option::take)
                && batch.verify_checksum().is_ok()
                && let Some(Marker { producer_epoch: marker_epoch, committed, .. }) =
                    Marker::parse(&batch)
            {
                self.ended.push(TransactionOutcome {
                    producer_id,
                    producer_epoch,
                    marker_epoch,
                    committed,
                });
            }
        }
        self.ended.drain(..self.ended.len().saturating_sub(MAX_OUTCOMES));
    }
}

/// Whether `outcome` may be that of `transaction`. Before Kafka 4 a producer has many transactions
/// in one epoch.
pub(super) fn may_be_of(outcome: &TransactionOutcome, transaction: &OpenTransaction) -> bool {
    (outcome.producer_id, outcome.producer_epoch)
        == (transaction.producer_id, transaction.producer_epoch)
}

/// Only a producer that gets a new epoch for each transaction has its commit marker in the next
/// epoch. An abort in the next epoch proves nothing, since that is also how an older producer is
/// fenced.
pub(super) fn proves_commit(outcome: &TransactionOutcome, transaction: &OpenTransaction) -> bool {
    may_be_of(outcome, transaction)
        && outcome.committed
        && outcome.producer_epoch.0.checked_add(1) == Some(outcome.marker_epoch.0)
}
