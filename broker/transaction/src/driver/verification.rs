//! What keeps transactions from hanging (KIP-890). A write that would open a transaction on a
//! partition waits until the coordinator has confirmed that the partition belongs to it, and that a
//! marker will therefore follow. A write that continues one passes at once.
//!
//! The transaction may end while the confirmation is on its way. If its markers raise the epoch,
//! the log refuses the write by itself. If they do not, the verifier notices that one has passed, and
//! asks again.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use foldhash::HashMap;
use ringlog_group::driver::GroupRuntime;
use ringlog_protocol::{ErrorCode, LeaderEpoch};
use ringlog_runtime::spawn;
use ringlog_shard::{Anchors, Mailboxes, Partition, PartitionError, PartitionKey, Shard, Sharded};

use super::add_partitions::{AddPartitionsManager, TransactionalWrite};
use crate::limits::{MAX_ID_BYTES, MAX_PARTITIONS};
use crate::{Partitions, Producer};

/// How often the coordinator is asked about one write before the client has to try again.
const ATTEMPTS: usize = 2;

/// Why a partition does not take a transactional write.
#[derive(Clone, Debug, thiserror::Error)]
pub enum VerificationError {
    #[error("the transaction has ended, or a newer producer has taken over its transactional id")]
    Fenced,
    #[error("the producer id does not belong to the transactional id")]
    UnknownProducer,
    #[error("the partition has not been added to the transaction")]
    NotAdded,
    #[error("a transaction may write to at most {MAX_PARTITIONS} partitions")]
    TooManyPartitions,
    #[error("the transaction's coordinator cannot confirm the write yet: {0}")]
    Unconfirmed(ErrorCode),
    #[error(transparent)]
    Partition(#[from] PartitionError),
}

impl VerificationError {
    fn from_coordinator(code: ErrorCode) -> Self {
        match code {
            ErrorCode::PRODUCER_FENCED => Self::Fenced,
            ErrorCode::INVALID_PRODUCER_ID_MAPPING => Self::UnknownProducer,
            ErrorCode::POLICY_VIOLATION => Self::TooManyPartitions,
            code => Self::Unconfirmed(code),
        }
    }

    /// `retry` is the code on which clients of the API send the write again.
    pub fn code(&self, knows_abortable: bool, retry: ErrorCode) -> ErrorCode {
        match self {
            Self::Fenced => ErrorCode::INVALID_PRODUCER_EPOCH,
            Self::UnknownProducer => ErrorCode::INVALID_PRODUCER_ID_MAPPING,
            Self::NotAdded if knows_abortable => ErrorCode::TRANSACTION_ABORTABLE,
            Self::NotAdded => ErrorCode::INVALID_TXN_STATE,
            Self::TooManyPartitions => ErrorCode::POLICY_VIOLATION,
            Self::Unconfirmed(_) => retry,
            Self::Partition(error) => error.code(),
        }
    }
}

type VerificationResults = Vec<Result<(), VerificationError>>;
type Proceed = dyn FnOnce(&Rc<Shard>, VerificationResults);

struct Write {
    txn_write: TransactionalWrite,
    keys: Vec<PartitionKey>,
    proceed: Box<Proceed>,
    /// If a partition left, later writes and markers would pass this one unseen.
    _anchors: Anchors,
}

/// What is under way for one producer on one shard.
#[derive(Default)]
struct ProducerState {
    /// Whether a write is with the coordinator. Later ones keep their order behind it.
    is_verifying: bool,
    waiting: VecDeque<Write>,
    /// The producer's markers that keep its epoch: those not acknowledged yet, and all that came.
    markers_in_flight: usize,
    markers_seen: u64,
}

/// By producer id. A producer has a state only while something is under way for it.
#[derive(Default)]
pub struct VerificationStates(RefCell<HashMap<i64, ProducerState>>);

impl VerificationStates {
    fn update<T>(&self, producer_id: i64, change: impl FnOnce(&mut ProducerState) -> T) -> T {
        let mut producers = self.0.borrow_mut();
        let mut state = match producers.entry(producer_id) {
            Entry::Occupied(state) => state,
            Entry::Vacant(free) => free.insert_entry(ProducerState::default()),
        };
        let result = change(state.get_mut());
        if !state.get().is_verifying && state.get().markers_in_flight == 0 {
            state.remove();
        }
        result
    }
}

/// A marker that keeps its producer's epoch, from before it is queued until it is in the log.
pub struct MarkerGuard(Rc<VerificationStates>, i64);

impl MarkerGuard {
    pub fn begin(states: &Rc<VerificationStates>, producer_id: i64) -> Self {
        states.update(producer_id, |state| {
            state.markers_in_flight += 1;
            state.markers_seen += 1;
        });
        Self(states.clone(), producer_id)
    }
}

impl Drop for MarkerGuard {
    fn drop(&mut self) {
        self.0.update(self.1, |state| state.markers_in_flight -= 1);
    }
}

/// Verifies the transactional writes to one shard's partitions.
pub struct Verifier {
    pub(super) shard: Rc<Shard>,
    mailboxes: Mailboxes<Self>,
    pub(super) groups: Rc<GroupRuntime>,
    states: Rc<VerificationStates>,
    add_partitions: AddPartitionsManager,
}

impl Sharded for Verifier {
    fn mailboxes(&self) -> &Mailboxes<Self> {
        &self.mailboxes
    }
}

impl Verifier {
    pub(super) fn new(
        shard: &Rc<Shard>,
        mailboxes: Mailboxes<Self>,
        groups: Rc<GroupRuntime>,
        states: Rc<VerificationStates>,
        add_partitions: AddPartitionsManager,
    ) -> Rc<Self> {
        Rc::new(Self { shard: shard.clone(), mailboxes, groups, states, add_partitions })
    }

    /// Calls `proceed` with a result for each of this shard's partitions in `keys`, after the
    /// producer's earlier writes. The results hold only if it queues its batches without waiting.
    pub(super) fn when_verified(
        self: &Rc<Self>,
        txn_write: TransactionalWrite,
        keys: Vec<PartitionKey>,
        proceed: impl FnOnce(&Rc<Shard>, VerificationResults) + 'static,
    ) {
        let (shard, states, producer) = (&self.shard, &self.states, txn_write.producer);
        if txn_write.id.len() > MAX_ID_BYTES {
            return proceed(shard, vec![Err(VerificationError::UnknownProducer); keys.len()]);
        }
        let is_trusted = !txn_write.adds && !shard.config().transactions.verify_partitions;
        let continues =
            |&key| partition_status(shard, key, producer).is_ok_and(|found| found.is_open);
        if is_trusted || !states.0.borrow().contains_key(&producer.id) && keys.iter().all(continues)
        {
            return proceed(shard, vec![Ok(()); keys.len()]);
        }
        let (_anchors, proceed) = (shard.anchor(keys.iter().copied()), Box::new(proceed));
        let was_verifying = states.update(producer.id, |state| {
            state.waiting.push_back(Write { txn_write, keys, proceed, _anchors });
            std::mem::replace(&mut state.is_verifying, true)
        });
        if !was_verifying {
            spawn(self.clone().verify_waiting(producer.id));
        }
    }

    async fn verify_waiting(self: Rc<Self>, producer_id: i64) {
        let next = |state: &mut ProducerState| {
            state.is_verifying = !state.waiting.is_empty();
            state.waiting.pop_front()
        };
        while let Some(write) = self.states.update(producer_id, next) {
            let verifications = self.verify(&write).await;
            (write.proceed)(&self.shard, verifications);
        }
    }

    async fn verify(&self, Write { txn_write, keys, .. }: &Write) -> VerificationResults {
        let (shard, states, producer) = (&self.shard, &self.states, txn_write.producer);
        let markers =
            || states.update(producer.id, |state| (state.markers_seen, state.markers_in_flight));
        for _ in 0..ATTEMPTS {
            let (markers_seen, markers_in_flight) = markers();
            let before: Vec<_> =
                keys.iter().map(|&key| partition_status(shard, key, producer)).collect();
            let needs_verifying = |found: &PartitionStatus| !found.is_open || markers_in_flight > 0;
            let unverified = before.iter().flatten().filter(|found| needs_verifying(found));
            let unverified: Partitions = unverified.map(PartitionStatus::name).collect();
            let least_epoch = before.iter().flatten().map(|found| found.coordinator_epoch).max();
            let missing = match unverified.is_empty() {
                true => Ok(unverified),
                false => {
                    self.add_partitions
                        .add_or_verify(
                            txn_write,
                            unverified,
                            least_epoch.unwrap_or(LeaderEpoch::NONE),
                        )
                        .await
                }
            };
            if markers().0 != markers_seen || missing == Err(ErrorCode::CONCURRENT_TRANSACTIONS) {
                continue;
            }
            let verified = |found: Result<PartitionStatus, PartitionError>| {
                let found = found?;
                // Markers do not pass this shard while another node leads.
                if partition_status(shard, found.partition.key, producer)?.leader_epoch
                    != found.leader_epoch
                {
                    return Err(VerificationError::Unconfirmed(ErrorCode::FENCED_LEADER_EPOCH));
                }
                let (topic, index) = found.name();
                match &missing {
                    Ok(missing) if missing.contains(topic, index) => {
                        Err(VerificationError::NotAdded)
                    }
                    Err(code) if needs_verifying(&found) => {
                        Err(VerificationError::from_coordinator(*code))
                    }
                    _ => Ok(()),
                }
            };
            return before.into_iter().map(verified).collect();
        }
        vec![Err(VerificationError::Unconfirmed(ErrorCode::CONCURRENT_TRANSACTIONS)); keys.len()]
    }
}

/// What a partition that this node leads knows of a producer.
struct PartitionStatus {
    partition: Rc<Partition>,
    leader_epoch: LeaderEpoch,
    /// Whether it has a transaction open there, at its present epoch.
    is_open: bool,
    /// That of its last marker there, if it has one.
    coordinator_epoch: LeaderEpoch,
}

impl PartitionStatus {
    fn name(&self) -> (&str, i32) {
        (&self.partition.topic_name, self.partition.key.index)
    }
}

fn partition_status(
    shard: &Shard,
    key: PartitionKey,
    who: Producer,
) -> Result<PartitionStatus, PartitionError> {
    let partition = shard.led_partition(key)?;
    let log = partition.log()?;
    let is_open = log.has_open_transaction(who.id, who.epoch);
    let coordinator_epoch =
        log.producer(who.id).map_or(LeaderEpoch::NONE, |known| known.coordinator_epoch);
    drop(log);
    Ok(PartitionStatus {
        leader_epoch: partition.leader_epoch(),
        is_open,
        coordinator_epoch,
        partition,
    })
}
