//! From the decision on a transaction to its end. Once the decision is stored, markers go out, and
//! go out again until every partition has one; only then may the id's next transaction begin.

use std::sync::Arc;

use ringlog_coordinator::{Now, RequestToken};
use ringlog_protocol::batch::Marker;
use ringlog_protocol::{ErrorCode, LeaderEpoch};

use super::{Coordinator, Slot};
use crate::state::{Partitions, Phase, Producer, Transaction};

/// The pause before markers are sent again, typically to a partition's next leader.
const RETRY_DELAY_MS: i32 = 50;

/// One attempt to write a transaction's markers. It comes back through
/// [`Coordinator::report`] exactly once, and never to another coordinator.
#[derive(Clone, Debug)]
pub struct PendingMarkers {
    pub id: Arc<str>,
    pub marker: Marker,
    pub ends_epoch: bool,
    /// Those that do not have the marker yet.
    pub partitions: Partitions,
}

impl PendingMarkers {
    /// Whether a partition that answers with `code` has the marker. One that is at a later epoch of
    /// the producer has had it before.
    pub fn is_settled_by(code: ErrorCode) -> bool {
        matches!(code, ErrorCode::NONE | ErrorCode::INVALID_PRODUCER_EPOCH)
    }

    /// All of the markers, if the transaction is ending.
    pub(super) fn of(slot: &Slot, coordinator_epoch: LeaderEpoch) -> Option<Self> {
        let Transaction { producer, phase, ends_epoch, partitions, .. } = &slot.transaction;
        let Phase::Ending { committed } = *phase else { return None };
        Some(Self {
            id: slot.id.clone(),
            marker: Marker {
                producer_id: producer.id,
                producer_epoch: producer.epoch,
                coordinator_epoch,
                committed,
            },
            ends_epoch: *ends_epoch,
            partitions: partitions.clone(),
        })
    }
}

impl Coordinator {
    /// Settles the outcome, together with what `amend` changes. Returns who may go on.
    pub(super) fn decide(
        &mut self,
        now: Now,
        id: &str,
        committed: bool,
        amend: impl FnOnce(&mut Transaction),
    ) -> Producer {
        let epoch = self.epoch;
        let slot = self.change(id, now, |transaction| {
            amend(transaction);
            transaction.phase = Phase::Ending { committed };
            if transaction.partitions.is_empty() {
                transaction.finish(committed);
            }
        });
        let (next, pending) = (slot.transaction.next_producer(), PendingMarkers::of(slot, epoch));
        self.dispatches.extend(pending);
        next
    }

    /// Aborts a transaction behind its producer's back, with markers of the next epoch so that
    /// nothing more of it is accepted. Only `survivor` can learn that epoch.
    pub(super) fn abort_unasked(&mut self, now: Now, id: &str, survivor: Option<Producer>) {
        self.decide(now, id, false, |transaction| {
            transaction.producer = transaction.producer.bumped();
            transaction.predecessor = survivor;
            transaction.ends_epoch = true;
        });
    }

    /// Takes back a dispatch, less the partitions that now have their marker.
    pub fn report(&mut self, now: Now, pending: PendingMarkers) {
        let slot = self.slots.get_mut(&pending.id).expect("an id that is ending is kept");
        self.replies.extend(slot.waiters.drain(..).map(|token| (token, ())));
        if pending.partitions.is_empty() {
            let committed = pending.marker.committed;
            self.change_lazily(&pending.id, now, |transaction| transaction.finish(committed));
        } else {
            self.retries.push_back((now.steady.after(RETRY_DELAY_MS), pending));
        }
    }

    /// Answers the token when the id's markers are written, or an attempt to write them has failed.
    pub fn await_markers(&mut self, id: &str, token: RequestToken) {
        match self.slots.get_mut(id) {
            Some(slot) if matches!(slot.transaction.phase, Phase::Ending { .. }) => {
                slot.waiters.push(token);
            }
            _ => self.replies.push((token, ())),
        }
    }
}
