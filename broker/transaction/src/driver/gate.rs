//! What keeps transactions from hanging (KIP-890). A write that would open a transaction on a
//! partition waits until the coordinator has confirmed that the partition belongs to it, and that a
//! marker will therefore follow. A write that continues one passes at once.
//!
//! The transaction may end while the confirmation is on its way. If its markers raise the epoch,
//! the log refuses the write by itself. If they do not, the gate notices that one has passed, and
//! asks again.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use foldhash::HashMap;
use ringlog_group::driver::GroupRuntime;
use ringlog_protocol::{ErrorCode, LeaderEpoch};
use ringlog_runtime::spawn;
use ringlog_shard::{Mailboxes, Partition, PartitionError, PartitionKey, Shard, Sharded};

use super::enlist::{AddPartitionsManager, TransactionalWrite};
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

type Verdicts = Vec<Result<(), VerificationError>>;
type Proceed = dyn FnOnce(&Rc<Shard>, Verdicts);

struct Write {
    claim: TransactionalWrite,
    keys: Vec<PartitionKey>,
    proceed: Box<Proceed>,
}

/// One producer at one shard's gate.
#[derive(Default)]
struct Lane {
    /// Whether a write is with the coordinator. Later ones keep their order behind it.
    is_asking: bool,
    waiting: VecDeque<Write>,
    /// The producer's markers that keep its epoch: those not acknowledged yet, and all that came.
    markers_passing: usize,
    markers_seen: u64,
}

/// A shard's lanes, by producer id. There is one only while something is happening in it.
#[derive(Default)]
pub struct Gate(RefCell<HashMap<i64, Lane>>);

impl Gate {
    fn in_lane<T>(&self, producer_id: i64, change: impl FnOnce(&mut Lane) -> T) -> T {
        let mut lanes = self.0.borrow_mut();
        let mut lane = match lanes.entry(producer_id) {
            Entry::Occupied(lane) => lane,
            Entry::Vacant(free) => free.insert_entry(Lane::default()),
        };
        let result = change(lane.get_mut());
        if !lane.get().is_asking && lane.get().markers_passing == 0 {
            lane.remove();
        }
        result
    }
}

/// A marker that keeps its producer's epoch, from before it is queued until it is in the log.
pub struct Passing(Rc<Gate>, i64);

impl Passing {
    pub fn begin(gate: &Rc<Gate>, producer_id: i64) -> Self {
        gate.in_lane(producer_id, |lane| {
            lane.markers_passing += 1;
            lane.markers_seen += 1;
        });
        Self(gate.clone(), producer_id)
    }
}

impl Drop for Passing {
    fn drop(&mut self) {
        self.0.in_lane(self.1, |lane| lane.markers_passing -= 1);
    }
}

/// Verifies the transactional writes to one shard's partitions.
pub struct Verifier {
    shard: Rc<Shard>,
    mailboxes: Mailboxes<Self>,
    pub(super) groups: Rc<GroupRuntime>,
    gate: Rc<Gate>,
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
        gate: Rc<Gate>,
        add_partitions: AddPartitionsManager,
    ) -> Rc<Self> {
        Rc::new(Self { shard: shard.clone(), mailboxes, groups, gate, add_partitions })
    }

    /// Calls `proceed` with a verdict for each of this shard's partitions in `keys`, after the
    /// producer's earlier writes. The verdicts hold only if it queues its batches without waiting.
    pub(super) fn admit(
        self: &Rc<Self>,
        claim: TransactionalWrite,
        keys: Vec<PartitionKey>,
        proceed: impl FnOnce(&Rc<Shard>, Verdicts) + 'static,
    ) {
        let (shard, gate, producer) = (&self.shard, &self.gate, claim.producer);
        if claim.id.len() > MAX_ID_BYTES {
            return proceed(shard, vec![Err(VerificationError::UnknownProducer); keys.len()]);
        }
        let is_trusted = !claim.adds && !shard.config().transactions.verify_partitions;
        let continues = |&key| standing(shard, key, producer).is_ok_and(|found| found.is_open);
        if is_trusted || !gate.0.borrow().contains_key(&producer.id) && keys.iter().all(continues) {
            return proceed(shard, vec![Ok(()); keys.len()]);
        }
        let was_asking = gate.in_lane(producer.id, |lane| {
            lane.waiting.push_back(Write { claim, keys, proceed: Box::new(proceed) });
            std::mem::replace(&mut lane.is_asking, true)
        });
        if !was_asking {
            spawn(self.clone().clear_lane(producer.id));
        }
    }

    async fn clear_lane(self: Rc<Self>, producer_id: i64) {
        let next = |lane: &mut Lane| {
            lane.is_asking = !lane.waiting.is_empty();
            lane.waiting.pop_front()
        };
        while let Some(write) = self.gate.in_lane(producer_id, next) {
            let verdicts = self.judge(&write).await;
            (write.proceed)(&self.shard, verdicts);
        }
    }

    async fn judge(&self, Write { claim, keys, .. }: &Write) -> Verdicts {
        let (shard, gate, producer) = (&self.shard, &self.gate, claim.producer);
        let markers =
            || gate.in_lane(producer.id, |lane| (lane.markers_seen, lane.markers_passing));
        for _ in 0..ATTEMPTS {
            let (markers_seen, markers_passing) = markers();
            let before: Vec<_> = keys.iter().map(|&key| standing(shard, key, producer)).collect();
            let is_doubtful = |found: &Standing| !found.is_open || markers_passing > 0;
            let doubtful = before.iter().flatten().filter(|found| is_doubtful(found));
            let doubtful: Partitions = doubtful.map(Standing::name).collect();
            let least_epoch = before.iter().flatten().map(|found| found.coordinator_epoch).max();
            let strangers = match doubtful.is_empty() {
                true => Ok(doubtful),
                false => {
                    self.add_partitions
                        .enlist(claim, doubtful, least_epoch.unwrap_or(LeaderEpoch::NONE))
                        .await
                }
            };
            if markers().0 != markers_seen || strangers == Err(ErrorCode::CONCURRENT_TRANSACTIONS) {
                continue;
            }
            let verdict = |found: Result<Standing, PartitionError>| {
                let found = found?;
                // Markers do not pass this gate while another node leads.
                if standing(shard, found.partition.key, producer)?.leader_epoch
                    != found.leader_epoch
                {
                    return Err(VerificationError::Unconfirmed(ErrorCode::FENCED_LEADER_EPOCH));
                }
                let (topic, index) = found.name();
                match &strangers {
                    Ok(strangers) if strangers.contains(topic, index) => {
                        Err(VerificationError::NotAdded)
                    }
                    Err(code) if is_doubtful(&found) => {
                        Err(VerificationError::from_coordinator(*code))
                    }
                    _ => Ok(()),
                }
            };
            return before.into_iter().map(verdict).collect();
        }
        vec![Err(VerificationError::Unconfirmed(ErrorCode::CONCURRENT_TRANSACTIONS)); keys.len()]
    }
}

/// How a producer stands with a partition that this node leads.
struct Standing {
    partition: Rc<Partition>,
    leader_epoch: LeaderEpoch,
    /// Whether it has a transaction open there, at its present epoch.
    is_open: bool,
    /// That of its last marker there, or -1.
    coordinator_epoch: LeaderEpoch,
}

impl Standing {
    fn name(&self) -> (&str, i32) {
        (&self.partition.topic_name, self.partition.key.index)
    }
}

fn standing(shard: &Shard, key: PartitionKey, who: Producer) -> Result<Standing, PartitionError> {
    let partition = shard.led_partition(key)?;
    let log = partition.log()?;
    let is_open = log.has_open_transaction(who.id, who.epoch);
    let coordinator_epoch =
        log.producer(who.id).map_or(LeaderEpoch::NONE, |known| known.coordinator_epoch);
    drop(log);
    Ok(Standing { leader_epoch: partition.leader_epoch(), is_open, coordinator_epoch, partition })
}
