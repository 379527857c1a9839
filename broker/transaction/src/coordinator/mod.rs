//! The transactional ids of one partition of `__transaction_state`, as a state machine without I/O.
//! Requests and the time go in; batches to store, replies and markers to deliver come out.
//!
//! A record is a snapshot of its id, made when the driver asks for output, so any number of changes
//! between two writes cost one record. That a transaction's markers are all written is not worth
//! a write of its own: the producer's next transaction supersedes the fact, and a coordinator that
//! never learns it only sends the markers again.

mod deadlines;
mod describe;
mod ending;
mod requests;
mod senders;
#[cfg(test)]
mod tests;
mod trust;

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;

use ringlog_config::TransactionConfig;
use ringlog_coordinator::{Moment, Now, Output, RecordBuffer, RequestToken, StateMachine};
use ringlog_protocol::batch::BatchHeader;
use ringlog_protocol::{DecodeError, LeaderEpoch};

use super::record;
use super::state::{Phase, Transaction};
use trust::Trusted;

pub use ending::PendingMarkers;
pub use requests::{EndTransaction, TransactionError};
pub use trust::ClientConnection;

/// How long a change that nobody waits for may go unwritten.
const LAZY_WRITE_DELAY_MS: i32 = 100;

struct Slot {
    id: Arc<str>,
    transaction: Transaction,
    /// Whether the id is in [`Coordinator::unwritten`].
    is_unwritten: bool,
    /// When the transaction times out, while it is ongoing.
    deadline: Moment,
    /// The requests that wait for its markers, while it is ending.
    waiters: Vec<RequestToken>,
    trusted: Trusted,
}

/// The transactions that a log holds. It is built on any thread, and then becomes a coordinator.
#[derive(Default)]
pub struct Replay {
    /// Ordered, so that a simulation can be repeated.
    slots: BTreeMap<Arc<str>, Slot>,
}

impl ringlog_coordinator::Replay for Replay {
    fn apply_record(
        &mut self,
        _: &BatchHeader,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<(), DecodeError> {
        let id = Arc::<str>::from(record::decode_key(key)?);
        match value.map(record::decode_value).transpose()?.flatten() {
            Some(transaction) => self.slots.insert(id.clone(), Slot::new(id, transaction)),
            None => self.slots.remove(&id),
        };
        Ok(())
    }
}

impl Slot {
    fn new(id: Arc<str>, transaction: Transaction) -> Self {
        Self {
            id,
            transaction,
            is_unwritten: false,
            deadline: Moment::NEVER,
            waiters: Vec::new(),
            trusted: Trusted::None,
        }
    }
}

pub struct Coordinator {
    config: Arc<TransactionConfig>,
    /// The leader epoch of its partition.
    epoch: LeaderEpoch,
    slots: BTreeMap<Arc<str>, Slot>,

    /// The ids whose last record is out of date.
    unwritten: Vec<Arc<str>>,
    /// Whether they have to be written before anything else leaves.
    must_write: bool,
    write_at: Moment,
    journal: RecordBuffer,
    replies: Vec<(RequestToken, ())>,
    dispatches: Vec<PendingMarkers>,

    /// Markers that could not be delivered, each with the moment of its next attempt, in order.
    retries: VecDeque<(Moment, PendingMarkers)>,
    timeout_check_at: Moment,
    earliest_timeout_check: Moment,
    expiry_check_at: Moment,
}

impl Coordinator {
    /// Takes over from whoever wrote the log, and finishes the transactions that it had decided.
    pub fn new(
        replay: Replay,
        config: Arc<TransactionConfig>,
        epoch: LeaderEpoch,
        now: Now,
    ) -> Self {
        let mut coordinator = Self {
            journal: RecordBuffer::new(config.topic_segment_bytes as usize),
            expiry_check_at: now.steady.after(config.id_expiration_check_interval_ms),
            // As in Kafka. A producer that was waiting for a coordinator can still end its transaction.
            earliest_timeout_check: now.steady.after(config.timeout_check_interval_ms),
            config,
            epoch,
            slots: replay.slots,
            unwritten: Vec::new(),
            must_write: false,
            write_at: Moment::NEVER,
            replies: Vec::new(),
            dispatches: Vec::new(),
            retries: VecDeque::new(),
            timeout_check_at: Moment::NEVER,
        };
        for slot in coordinator.slots.values_mut() {
            let Transaction { phase, started_ms, timeout_ms, .. } = slot.transaction;
            if phase == Phase::Ongoing {
                let elapsed_ms = now.wall_ms.saturating_sub(started_ms).max(0);
                slot.deadline = now.steady.after(i64::from(timeout_ms) - elapsed_ms);
                let check_at = slot.deadline.max(coordinator.earliest_timeout_check);
                coordinator.timeout_check_at = coordinator.timeout_check_at.min(check_at);
            }
            coordinator.dispatches.extend(PendingMarkers::of(slot, epoch));
        }
        coordinator
    }

    /// Changes a known id. No answer leaves before the change is stored.
    fn change(&mut self, id: &str, now: Now, change: impl FnOnce(&mut Transaction)) -> &mut Slot {
        self.must_write = true;
        self.change_lazily(id, now, change)
    }

    fn change_lazily(
        &mut self,
        id: &str,
        now: Now,
        change: impl FnOnce(&mut Transaction),
    ) -> &mut Slot {
        let slot = self.slots.get_mut(id).expect("the caller has looked it up");
        change(&mut slot.transaction);
        slot.transaction.updated_ms = now.wall_ms;
        if !mem::replace(&mut slot.is_unwritten, true) {
            self.unwritten.push(slot.id.clone());
        }
        if !self.must_write {
            self.write_at = self.write_at.min(now.steady.after(LAZY_WRITE_DELAY_MS));
        }
        slot
    }

    fn write(&mut self, now: Now) {
        for id in self.unwritten.drain(..) {
            let slot = self.slots.get_mut(&id);
            self.journal.append(now.wall_ms, |key, value| {
                record::encode_key(&id, key);
                let Some(slot) = slot else { return };
                record::encode_value(&slot.transaction, value);
                slot.is_unwritten = false;
            });
            self.journal.allow_cut();
        }
        (self.must_write, self.write_at) = (false, Moment::NEVER);
    }
}

impl StateMachine for Coordinator {
    type Replay = Replay;
    /// That [`Coordinator::await_markers`] is over.
    type Reply = ();
    type Effect = PendingMarkers;

    fn next_alarm(&self) -> Moment {
        let retry_at = self.retries.front().map_or(Moment::NEVER, |(moment, _)| *moment);
        retry_at.min(self.write_at).min(self.timeout_check_at).min(self.expiry_check_at)
    }

    fn wake(&mut self, now: Now) {
        let due = self.retries.partition_point(|(moment, _)| *moment <= now.steady);
        self.dispatches.extend(self.retries.drain(..due).map(|(_, pending)| pending));
        if self.timeout_check_at <= now.steady {
            self.abort_timed_out(now);
        }
        if self.expiry_check_at <= now.steady {
            self.forget_expired(now);
        }
        if self.write_at <= now.steady {
            (self.must_write, self.write_at) = (true, Moment::NEVER);
        }
    }

    fn has_output(&self) -> bool {
        self.must_write || !self.replies.is_empty() || !self.dispatches.is_empty()
    }

    fn take_output(&mut self, now: Now) -> Output<Self> {
        if self.must_write {
            self.write(now);
        }
        Output {
            batches: self.journal.take(),
            replies: mem::take(&mut self.replies),
            effects: mem::take(&mut self.dispatches),
        }
    }
}
