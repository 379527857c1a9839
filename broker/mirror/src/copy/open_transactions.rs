//! The transactions that are open in an exact copy while its source has a gap that may have held their markers. Without
//! I/O. Nothing tells whose marker a gap held, and a producer's next marker may be that of a later transaction, so a gap
//! is passed only when each of them gets a marker of its own that is known to be right.

use std::collections::BTreeMap;

use ringlog_controller::FIRST_MIRRORED_PRODUCER_ID;
use ringlog_protocol::batch::{self, BatchHeader, Marker};
use ringlog_protocol::{LeaderEpoch, Offset};
use ringlog_storage::Log;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Outcome {
    Unknown,
    /// Compaction has removed all its records at the source. Whatever its outcome, no reader there sees them, and an
    /// abort makes that so here.
    Compacted,
    Committed,
    Aborted,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct OpenTransaction {
    pub(super) producer_id: i64,
    pub(super) producer_epoch: i16,
    pub(super) coordinator_epoch: LeaderEpoch,
    pub(super) first_offset: Offset,
    pub(super) outcome: Outcome,
    /// Whether a gap had no offset for it, so that it takes the place of its producer's next marker.
    pub(super) is_deferred: bool,
}

/// Why a gap is not passed, with the transaction that it is about.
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

/// By producer id.
#[derive(Default)]
pub(super) struct OpenTransactions {
    open: BTreeMap<i64, OpenTransaction>,
    /// Whether the source should still have all markers, going by its `delete.retention.ms`.
    pub(super) markers_are_kept: bool,
}

/// It is the same along a chain of links. An id that a cluster in the chain gave out itself can then meet the same one
/// from further up, but only after a promotion, which has ended all transactions from further up.
pub(super) fn mirrored_id(producer_id: i64) -> i64 {
    producer_id | FIRST_MIRRORED_PRODUCER_ID
}

fn source_id(producer_id: i64) -> i64 {
    producer_id & !FIRST_MIRRORED_PRODUCER_ID
}

/// Whether any transaction is open in `log`. It takes no time.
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
    /// All that are open in `log`.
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

    /// Lets `keep` set their fates, and forgets those for which it says no.
    pub(super) fn retain(&mut self, mut keep: impl FnMut(&mut OpenTransaction) -> bool) {
        self.open.retain(|_, transaction| keep(transaction));
    }

    /// Takes out the transaction that this batch of the source belongs to or ends.
    #[inline]
    pub(super) fn take_for(&mut self, batch: &BatchHeader) -> Option<OpenTransaction> {
        let id = mirrored_id(batch.producer_id());
        self.open.get(&id).filter(|transaction| transaction.first_offset <= batch.base_offset())?;
        self.open.remove(&id)
    }

    /// Takes out those that end in a gap of `offset_count` offsets, the oldest first. `following` are the source's batches
    /// after the gap.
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
            // A successor that finds the gap passed would take the source's marker, so that should be the right one too.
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

/// Whether the first of its producer's among `batches` is a marker.
fn ends_next(transaction: &OpenTransaction, batches: &[u8]) -> bool {
    let mut headers = batch::batches(batches).map_while(Result::ok).map(|batch| batch.header());
    let next = headers.find(|header| mirrored_id(header.producer_id()) == transaction.producer_id);
    next.is_some_and(BatchHeader::is_control)
}
