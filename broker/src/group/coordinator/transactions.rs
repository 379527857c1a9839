//! The coordinator's part in transactions: it takes offsets that count only once their producer's
//! marker arrives, and like any partition it fences producers and coordinators by their epochs.

use std::collections::BTreeSet;
use std::mem;

use foldhash::HashMap;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::batch::Marker;
use ringlog_protocol::messages::offset_commit::OffsetCommitRequest;

use super::Coordinator;
use crate::coordination::Now;
use crate::group::offsets::Committer;

/// How long the epochs of a producer without an open transaction are kept: Kafka's default for
/// `producer.id.expiration.ms`, and far longer than any request can be under way.
const IDLE_PRODUCER_MS: i64 = 24 * 60 * 60 * 1000;

/// An offset's group, topic and partition.
pub(super) type Place = (String, String, i32);

#[derive(Default)]
struct Producer {
    epoch: i16,
    coordinator_epoch: i32,
    /// What its open transaction has written.
    places: BTreeSet<Place>,
    active_ms: i64,
}

/// The transactional producers that have written to this partition.
#[derive(Default)]
pub(super) struct Producers {
    by_id: HashMap<i64, Producer>,
    /// The count at which idle ones are next looked for, so that new ones pay for the search.
    sweep_at_count: usize,
}

impl Producers {
    pub(super) fn wrote(&mut self, id: i64, epoch: i16, place: Place) {
        let producer = self.by_id.entry(id).or_default();
        producer.epoch = epoch;
        producer.places.insert(place);
    }

    /// Returns what the marker settles.
    pub(super) fn ended(&mut self, marker: Marker, now_ms: i64) -> BTreeSet<Place> {
        if self.by_id.len() >= self.sweep_at_count {
            self.by_id.retain(|_, producer| {
                !producer.places.is_empty() || producer.active_ms > now_ms - IDLE_PRODUCER_MS
            });
            self.sweep_at_count = 2 * self.by_id.len() + 1;
        }
        let producer = self.by_id.entry(marker.producer_id).or_default();
        producer.epoch = marker.producer_epoch;
        producer.coordinator_epoch = marker.coordinator_epoch;
        producer.active_ms = now_ms;
        mem::take(&mut producer.places)
    }

    fn check_write(&self, id: i64, epoch: i16) -> Result<(), ErrorCode> {
        match self.by_id.get(&id) {
            Some(known) if epoch < known.epoch => Err(ErrorCode::INVALID_PRODUCER_EPOCH),
            Some(known) if epoch > known.epoch && !known.places.is_empty() => {
                Err(ErrorCode::INVALID_TXN_STATE)
            }
            _ => Ok(()),
        }
    }

    fn check_marker(&self, marker: Marker, ends_epoch: bool) -> Result<(), ErrorCode> {
        let Some(known) = self.by_id.get(&marker.producer_id) else { return Ok(()) };
        // Such a marker has the epoch of the transaction after the one that it ends.
        let is_late_copy =
            ends_epoch && marker.producer_epoch == known.epoch && !known.places.is_empty();
        if marker.producer_epoch < known.epoch || is_late_copy {
            Err(ErrorCode::INVALID_PRODUCER_EPOCH)
        } else if marker.coordinator_epoch < known.coordinator_epoch {
            Err(ErrorCode::TRANSACTION_COORDINATOR_FENCED)
        } else {
            Ok(())
        }
    }
}

impl Coordinator {
    /// TxnOffsetCommit, for a transaction that this partition is known to belong to. The outcome
    /// for each partition, in the order of the request.
    pub fn commit_in_transaction(
        &mut self,
        now: Now,
        version: i16,
        (producer_id, epoch): (i64, i16),
        mut request: OffsetCommitRequest,
    ) -> Result<Vec<ErrorCode>, ErrorCode> {
        self.check_room(&request.group_id)?;
        self.producers.check_write(producer_id, epoch)?;
        let group_id = mem::take(&mut request.group_id);
        let mut written = Vec::new();
        let outcomes = self.visit(&group_id, now, |group, step| {
            step.journal.cut();
            let committer = Committer::Producer { id: producer_id, version, written: &mut written };
            let outcomes = group.commit(step, committer, request);
            step.journal.cut_as_transaction(producer_id, epoch);
            outcomes
        });
        for (topic, partition) in written {
            self.producers.wrote(producer_id, epoch, (group_id.clone(), topic, partition));
        }
        outcomes
    }

    /// Stores a marker, and commits or drops the offsets of its transaction.
    pub fn end_transaction(
        &mut self,
        now: Now,
        marker: Marker,
        ends_epoch: bool,
    ) -> Result<(), ErrorCode> {
        self.producers.check_marker(marker, ends_epoch)?;
        self.journal.append_marker(marker, now.wall_ms);
        for (group_id, topic, partition) in self.producers.ended(marker, now.wall_ms) {
            self.visit(&group_id, now, |group, step| {
                group.settle(&topic, partition, marker);
                group.check_expiry_in(step, 0);
            });
        }
        Ok(())
    }
}
