//! What producers ask of their coordinator, and what partitions ask on their behalf. Any of it may
//! arrive late or twice, so each request is judged by the producer id and epoch that it carries.

use ringlog_coordinator::Now;
use ringlog_protocol::ErrorCode;

use super::{Coordinator, Slot, Trusted};
use crate::limits::{MAX_ID_BYTES, MAX_IDS, MAX_PARTITIONS};
use crate::state::{Partitions, Phase, Producer, Transaction};

/// Why a request changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionError {
    Code(ErrorCode),
    /// It has to be repeated with a producer id that nobody has had.
    NeedsProducerId,
}

impl From<ErrorCode> for TransactionError {
    fn from(code: ErrorCode) -> Self {
        Self::Code(code)
    }
}

/// An EndTxn request.
#[derive(Clone, Copy, Debug)]
pub struct EndTransaction {
    pub producer: Producer,
    pub committed: bool,
    /// Whether the client takes a new epoch for each transaction (KIP-890).
    pub ends_epoch: bool,
}

impl Coordinator {
    /// InitProducerId. A client that names the current producer as `expected` gets its next epoch; one
    /// that names none takes the id over, and fences whoever had it.
    pub fn initialise(
        &mut self,
        now: Now,
        id: &str,
        timeout_ms: i32,
        expected: Option<Producer>,
        fresh_id: Option<i64>,
    ) -> Result<Producer, TransactionError> {
        if id.is_empty() || id.len() > MAX_ID_BYTES {
            return Err(ErrorCode::INVALID_REQUEST.into());
        }
        if !(1..=self.config.max_timeout_ms).contains(&timeout_ms) {
            return Err(ErrorCode::INVALID_TRANSACTION_TIMEOUT.into());
        }
        let fresh = fresh_id.map(Producer::new).ok_or(TransactionError::NeedsProducerId);
        let Some(Slot { transaction, .. }) = self.slots.get(id) else {
            if self.slots.len() >= MAX_IDS {
                return Err(ErrorCode::POLICY_VIOLATION.into());
            }
            let slot = Slot::new(id.into(), Transaction::empty(fresh?, expected, timeout_ms));
            self.slots.insert(slot.id.clone(), slot);
            return Ok(self.change(id, now, |_| {}).transaction.producer);
        };

        let current = transaction.next_producer();
        let is_behind = expected.is_some() && expected == transaction.predecessor;
        if expected.is_some_and(|expected| expected != current) && !is_behind {
            return Err(ErrorCode::PRODUCER_FENCED.into());
        }
        match transaction.phase {
            Phase::Ongoing => {
                self.abort_unasked(now, id, expected);
                Err(ErrorCode::CONCURRENT_TRANSACTIONS.into())
            }
            Phase::Ending { .. } => Err(ErrorCode::CONCURRENT_TRANSACTIONS.into()),
            _ if is_behind && current.is_usable() => Ok(current),
            _ => {
                let producer = if current.bumped().is_usable() { current.bumped() } else { fresh? };
                self.change(id, now, |old| {
                    *old = Transaction::empty(producer, expected, timeout_ms)
                });
                Ok(producer)
            }
        }
    }

    /// AddPartitionsToTxn and AddOffsetsToTxn. The first call begins the transaction.
    pub fn add(
        &mut self,
        now: Now,
        id: &str,
        producer: Producer,
        partitions: &Partitions,
    ) -> Result<(), ErrorCode> {
        let transaction = self.held_by(id, producer)?;
        let is_new = |&(topic, index): &(&str, i32)| !transaction.partitions.contains(topic, index);
        let new_count = partitions.iter().filter(is_new).count();
        if transaction.partitions.len() + new_count > MAX_PARTITIONS {
            return Err(ErrorCode::POLICY_VIOLATION);
        }
        if transaction.phase != Phase::Ongoing {
            let trusted =
                if transaction.phase == Phase::Empty { Trusted::All } else { Trusted::None };
            let slot = self.change(id, now, |transaction| {
                transaction.phase = Phase::Ongoing;
                transaction.predecessor = None;
                transaction.started_ms = now.wall_ms;
                transaction.partitions = partitions.clone();
            });
            let deadline = now.steady.after(slot.transaction.timeout_ms);
            (slot.deadline, slot.trusted) = (deadline, trusted);
            self.check_timeouts_by(deadline);
        } else if new_count > 0 {
            self.change(id, now, |transaction| transaction.partitions.extend(partitions.iter()));
        }
        Ok(())
    }

    /// Those of `partitions` that are not in the producer's transaction, and so would never get a
    /// marker for what it writes there.
    pub fn verify(
        &self,
        id: &str,
        producer: Producer,
        partitions: &Partitions,
    ) -> Result<Partitions, ErrorCode> {
        let added = &self.held_by(id, producer)?.partitions;
        Ok(partitions.iter().filter(|&(topic, index)| !added.contains(topic, index)).collect())
    }

    /// EndTxn. Returns who the client is from now on.
    pub fn end(
        &mut self,
        now: Now,
        id: &str,
        ending: EndTransaction,
        fresh_id: Option<i64>,
    ) -> Result<Producer, TransactionError> {
        let EndTransaction { producer, committed, ends_epoch } = ending;
        if let Some(answer) = self.slots.get(id).and_then(|slot| repeat(&slot.transaction, ending))
        {
            return Ok(answer?);
        }
        // A client that does not know whether its first write arrived aborts to be safe, and that
        // write has to be fenced.
        let may_be_empty = ends_epoch && !committed;
        if self.held_by(id, producer)?.phase != Phase::Ongoing && !may_be_empty {
            return Err(ErrorCode::INVALID_TXN_STATE.into());
        }
        let successor_id = match ends_epoch && !producer.bumped().is_usable() {
            true => Some(fresh_id.ok_or(TransactionError::NeedsProducerId)?),
            false => None,
        };
        Ok(self.decide(now, id, committed, |transaction| {
            transaction.ends_epoch = ends_epoch;
            if ends_epoch {
                transaction.producer = producer.bumped();
                transaction.predecessor = Some(producer);
                transaction.successor_id = successor_id;
            }
        }))
    }

    /// The id's transaction, if `producer` is the one that may change it, and may do so now.
    fn held_by(&self, id: &str, producer: Producer) -> Result<&Transaction, ErrorCode> {
        let slot = self.slots.get(id).ok_or(ErrorCode::INVALID_PRODUCER_ID_MAPPING)?;
        let current = slot.transaction.next_producer();
        if ![current.id, slot.transaction.producer.id].contains(&producer.id) {
            Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING)
        } else if producer != current || !producer.is_usable() {
            Err(ErrorCode::PRODUCER_FENCED)
        } else if matches!(slot.transaction.phase, Phase::Ending { .. }) {
            Err(ErrorCode::CONCURRENT_TRANSACTIONS)
        } else {
            Ok(&slot.transaction)
        }
    }
}

/// The answer to `ending` if it is about a transaction that has been decided already.
fn repeat(
    transaction: &Transaction,
    ending: EndTransaction,
) -> Option<Result<Producer, ErrorCode>> {
    let committed = transaction.phase.outcome()?;
    let ended_by = match ending.ends_epoch {
        true => transaction.predecessor?,
        false => transaction.producer,
    };
    let next = transaction.next_producer();
    (ending.producer == ended_by).then_some(match (committed, ending.committed) {
        // The coordinator has aborted on its own, which applications know how to recover from.
        (false, true) if ending.ends_epoch => Err(ErrorCode::PRODUCER_FENCED),
        (false, true) | (true, false) => Err(ErrorCode::INVALID_TXN_STATE),
        _ if !next.is_usable() => Err(ErrorCode::PRODUCER_FENCED),
        _ => Ok(next),
    })
}
