//! The transactions that are open in an exact copy when its source has a gap that may have held
//! their markers. There is no I/O here. Nothing tells whose marker a gap held, and a producer's
//! next marker may belong to a later transaction. So the copy passes a gap only if each open
//! transaction can be given a marker that is known to be right.

use std::collections::BTreeMap;

use ringlog_controller::FIRST_MIRRORED_PRODUCER_ID;
use ringlog_protocol::batch::{self, BatchHeader, Marker};
use ringlog_protocol::{LeaderEpoch, Offset, ProducerEpoch};
use ringlog_storage::Log;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Outcome {
    Unknown,
    /// Compaction has removed all its records at the source. No consumer there sees them, whatever
    /// the outcome was, and aborting it has the same effect here.
    Compacted,
    Committed,
    Aborted,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct OpenTransaction {
    pub(super) producer_id: i64,
    pub(super) producer_epoch: ProducerEpoch,
    pub(super) coordinator_epoch: LeaderEpoch,
    pub(super) first_offset: Offset,
    pub(super) outcome: Outcome,
    /// Whether the gap had no offset for its marker, which therefore replaces its producer's next
    /// marker.
    pub(super) is_deferred: bool,
}

/// Why a gap cannot be passed, with the transaction that prevents it.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Undecided {
    #[error(
        "the transaction that producer {} began at offset {} is open here, and the source may have deleted \
         its marker", source_id(.0.producer_id), .0.first_offset
    )]
    UnknownOutcome(OpenTransaction),
    #[error(
        "the transaction that producer {} began at offset {} is open here, and the source's gap has too few \
         offsets to end all that are open", source_id(.0.producer_id), .0.first_offset
    )]
    NoRoom(OpenTransaction),
}

/// The transactions, by producer id.
#[derive(Default)]
pub(super) struct OpenTransactions {
    open: BTreeMap<i64, OpenTransaction>,
    /// Whether the source should still have all markers, going by its `delete.retention.ms`.
    pub(super) markers_are_kept: bool,
}

/// The id that a source's producer has here. It does not change again along a chain of links. It
/// can then equal the id of a producer of another cluster in the chain, but only after a promotion,
/// which has ended all transactions from upstream.
pub(super) fn mirrored_id(producer_id: i64) -> i64 {
    producer_id | FIRST_MIRRORED_PRODUCER_ID
}

fn source_id(producer_id: i64) -> i64 {
    producer_id & !FIRST_MIRRORED_PRODUCER_ID
}

/// Whether a transaction may be open in `log`. This takes constant time.
pub(super) fn has_open(log: &Log) -> bool {
    log.last_stable_offset(log.end_offset()) < log.end_offset() || is_empty(log)
}

/// Retention may have deleted all the records of a transaction that is open.
fn is_empty(log: &Log) -> bool {
    log.start_offset() == log.end_offset()
}

impl OpenTransaction {
    pub(super) fn marker(&self) -> Marker {
        let Self { producer_id, producer_epoch, coordinator_epoch, .. } = *self;
        let committed = self.outcome == Outcome::Committed;
        Marker { producer_id, producer_epoch, coordinator_epoch, committed }
    }
}

impl Undecided {
    pub(super) fn transaction(&self) -> &OpenTransaction {
        let (Self::UnknownOutcome(transaction) | Self::NoRoom(transaction)) = self;
        transaction
    }
}

impl FromIterator<OpenTransaction> for OpenTransactions {
    fn from_iter<I: IntoIterator<Item = OpenTransaction>>(transactions: I) -> Self {
        let open =
            transactions.into_iter().map(|transaction| (transaction.producer_id, transaction));
        Self { open: open.collect(), markers_are_kept: false }
    }
}

impl OpenTransactions {
    /// All the transactions that are open in `log`.
    pub(super) fn open_in(log: &Log) -> Self {
        if !has_open(log) {
            return Self::default();
        }
        let open = log.producers().filter_map(|producer| {
            Some(OpenTransaction {
                producer_id: producer.producer_id,
                producer_epoch: producer.epoch,
                coordinator_epoch: producer.coordinator_epoch.max(LeaderEpoch(0)),
                first_offset: producer.transaction_start_offset?,
                outcome: Outcome::Unknown,
                is_deferred: false,
            })
        });
        open.collect()
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = &OpenTransaction> {
        self.open.values()
    }

    pub(super) fn first_offset(&self) -> Option<Offset> {
        self.iter().map(|transaction| transaction.first_offset).min()
    }

    pub(super) fn has_unknown(&self) -> bool {
        self.iter().any(|transaction| transaction.outcome == Outcome::Unknown)
    }

    /// Lets `keep` set each transaction's outcome, and drops those for which it returns false.
    pub(super) fn retain(&mut self, mut keep: impl FnMut(&mut OpenTransaction) -> bool) {
        self.open.retain(|_, transaction| keep(transaction));
    }

    /// Removes and returns the transaction that this batch of the source belongs to or ends.
    #[inline]
    pub(super) fn take_for(&mut self, batch: &BatchHeader) -> Option<OpenTransaction> {
        let id = mirrored_id(batch.producer_id());
        self.open.get(&id).filter(|transaction| transaction.first_offset <= batch.base_offset())?;
        self.open.remove(&id)
    }

    /// Removes and returns the transactions that end in a gap of `offset_count` offsets, the oldest
    /// first. `following` are the source's batches after the gap.
    pub(super) fn take_for_gap(
        &mut self,
        offset_count: i64,
        following: &[u8],
    ) -> Result<Vec<OpenTransaction>, Undecided> {
        let mut ending: Vec<_> = self.iter().filter(|it| !it.is_deferred).copied().collect();
        ending.sort_unstable_by_key(|transaction| transaction.first_offset);
        if let Some(unknown) =
            ending.iter().find(|transaction| transaction.outcome == Outcome::Unknown)
        {
            return Err(Undecided::UnknownOutcome(*unknown));
        }
        if ending.len() as i64 > offset_count {
            // A new leader that finds the gap passed would copy the source's marker, so that marker
            // should be the right one too.
            let can_wait = |transaction: &mut OpenTransaction| {
                self.markers_are_kept
                    && transaction.outcome == Outcome::Compacted
                    && ends_next(transaction, following)
            };
            let deferred: Vec<_> = ending.extract_if(.., can_wait).collect();
            if ending.len() as i64 > offset_count {
                return Err(Undecided::NoRoom(ending[0]));
            }
            for transaction in deferred {
                self.open.insert(
                    transaction.producer_id,
                    OpenTransaction { is_deferred: true, ..transaction },
                );
            }
        }
        self.open.retain(|_, transaction| transaction.is_deferred);
        Ok(ending)
    }
}

/// Whether the producer's first batch among `batches` is a marker.
fn ends_next(transaction: &OpenTransaction, batches: &[u8]) -> bool {
    let mut headers = batch::batches(batches).map_while(Result::ok).map(|batch| batch.header());
    let next = headers.find(|header| mirrored_id(header.producer_id()) == transaction.producer_id);
    next.is_some_and(BatchHeader::is_control)
}
