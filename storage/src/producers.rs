//! What a log remembers about idempotent producers: each one's epoch, its next sequence number and
//! its last five batches, which is as many as a client may have in flight. A batch that repeats one
//! of those is answered with its first offset, and one that skips ahead is refused. A marker
//! with a later epoch fences the earlier ones, and makes sequence numbers start again.

use foldhash::HashMap;
use ringlog_protocol::batch::ProducerStamp;
use ringlog_protocol::{LeaderEpoch, Offset, ProducerEpoch};
use zerocopy::little_endian::{I16, I32, I64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::batch_info::{BatchInfo, Role};
use crate::error::AppendError;
use crate::origin::Origin;
use crate::transactions::Transactions;

const REMEMBERED_BATCHES: usize = 5;

/// For a producer whose place in its sequence is not known.
const ANY_SEQUENCE: i32 = -1;

/// A full table drops one producer in this many at once, so that the search for the idlest is paid
/// for by many insertions.
const EVICTED_SHARE: usize = 8;

/// One producer, as DescribeProducers shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProducerSummary {
    pub producer_id: i64,
    pub epoch: ProducerEpoch,
    /// -1 if it has written nothing in this epoch.
    pub last_sequence: i32,
    pub last_timestamp: i64,
    /// Of its last marker, or -1.
    pub coordinator_epoch: LeaderEpoch,
    /// Where its open transaction began.
    pub transaction_start_offset: Option<Offset>,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct RememberedBatch {
    pub(crate) base_offset: I64,
    pub(crate) max_timestamp: I64,
    base_sequence: I32,
    last_offset_delta: I32,
}

/// Laid out as the checkpoint stores it.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct Producer {
    id: I64,
    /// By the broker's clock: a producer that replays old records is not idle.
    active_ms: I64,
    /// Of its last marker, or -1.
    marker_offset: I64,
    coordinator_epoch: I32,
    next_sequence: I32,
    epoch: I16,
    batch_count: u8,
    /// Newest first.
    batches: [RememberedBatch; REMEMBERED_BATCHES],
}

impl Producer {
    /// A producer whose next batch must have this stamp.
    fn expecting(next: ProducerStamp, now_ms: i64) -> Self {
        Self {
            id: next.id.into(),
            active_ms: now_ms.into(),
            marker_offset: (-1).into(),
            coordinator_epoch: (-1).into(),
            next_sequence: next.base_sequence.into(),
            epoch: next.epoch.0.into(),
            ..Self::new_zeroed()
        }
    }

    fn batches(&self) -> &[RememberedBatch] {
        &self.batches[..REMEMBERED_BATCHES.min(self.batch_count.into())]
    }

    /// The batch that `batch` repeats, if it is a repeat.
    fn check(&self, batch: &BatchInfo) -> Result<Option<RememberedBatch>, AppendError> {
        let (producer_id, current) = (batch.producer_id, ProducerEpoch(self.epoch.get()));
        if batch.producer_epoch < current {
            let found = batch.producer_epoch;
            return Err(AppendError::StaleProducerEpoch { producer_id, current, found });
        }
        if let Role::Marker { coordinator_epoch: found, .. } = batch.role {
            let current = LeaderEpoch(self.coordinator_epoch.get());
            let fenced = AppendError::StaleCoordinatorEpoch { current, found };
            return if found < current { Err(fenced) } else { Ok(None) };
        }
        let same_epoch = batch.producer_epoch == current;
        let expected = if same_epoch { self.next_sequence.get() } else { 0 };
        if batch.base_sequence == expected || expected == ANY_SEQUENCE {
            return Ok(None);
        }
        let repeated = self.batches().iter().find(|earlier| {
            earlier.base_sequence == batch.base_sequence
                && earlier.last_offset_delta == batch.last_offset_delta
        });
        let found = batch.base_sequence;
        match repeated {
            Some(earlier) if same_epoch => Ok(Some(*earlier)),
            _ => Err(AppendError::OutOfOrderSequence { producer_id, expected, found }),
        }
    }

    fn remember(&mut self, batch: &BatchInfo, now_ms: i64) {
        if self.epoch != batch.producer_epoch.0 {
            let is_later = self.epoch < batch.producer_epoch.0;
            self.next_sequence = if is_later { 0 } else { ANY_SEQUENCE }.into();
            (self.epoch, self.batch_count) = (batch.producer_epoch.0.into(), 0);
        }
        self.active_ms = now_ms.into();
        if let Role::Marker { coordinator_epoch, .. } = batch.role {
            self.marker_offset = batch.base_offset.0.into();
            self.coordinator_epoch = coordinator_epoch.0.into();
            return;
        }
        self.batches.copy_within(..REMEMBERED_BATCHES - 1, 1);
        self.batches[0] = RememberedBatch {
            base_offset: batch.base_offset.0.into(),
            max_timestamp: batch.max_timestamp.into(),
            base_sequence: batch.base_sequence.into(),
            last_offset_delta: batch.last_offset_delta.into(),
        };
        self.batch_count = REMEMBERED_BATCHES.min(self.batches().len() + 1) as u8;
        let last_sequence = add_to_sequence(batch.base_sequence, batch.last_offset_delta);
        self.next_sequence = add_to_sequence(last_sequence, 1).into();
    }

    /// Where its last batch of records and its last marker are.
    fn last_writes(&self) -> impl Iterator<Item = Offset> + use<> {
        let batch = self.batches().first().map(|batch| Offset(batch.base_offset.get()));
        batch.into_iter().chain(Some(Offset(self.marker_offset.get())).filter(|it| it.is_known()))
    }

    /// `None` if nothing that it wrote is in the log.
    fn summary(&self, transactions: &Transactions) -> Option<ProducerSummary> {
        let (open, last) = (transactions.of(self.id.get()), self.batches().first());
        let latest = last.filter(|batch| batch.base_offset > self.marker_offset.get());
        (open.is_some() || self.last_writes().next().is_some()).then(|| ProducerSummary {
            producer_id: self.id.get(),
            epoch: ProducerEpoch(self.epoch.get()),
            last_sequence: last.map_or(-1, |_| add_to_sequence(self.next_sequence.get(), -1)),
            last_timestamp: latest.map_or(self.active_ms, |batch| batch.max_timestamp).get(),
            coordinator_epoch: LeaderEpoch(self.coordinator_epoch.get()),
            transaction_start_offset: open.map(|open| Offset(open.first_offset.get())),
        })
    }
}

/// Sequence numbers wrap from the largest `i32` to zero.
fn add_to_sequence(sequence: i32, increment: i32) -> i32 {
    sequence.wrapping_add(increment) & i32::MAX
}

#[derive(Default)]
pub(crate) struct Producers {
    by_id: HashMap<i64, Producer>,
}

impl Producers {
    pub(crate) fn from_snapshot(snapshot: &[Producer]) -> Self {
        Self { by_id: snapshot.iter().map(|producer| (producer.id.get(), *producer)).collect() }
    }

    pub(crate) fn snapshot(&self) -> Vec<Producer> {
        self.by_id.values().copied().collect()
    }

    /// Decides on a batch that is about to be written. A repeat returns the batch that it repeats;
    /// a new one is remembered, and the producer's earlier state is pushed onto `undo`.
    ///
    /// As in Kafka, a producer that is unknown, perhaps because it expired, may start anywhere.
    /// Undoing its first batch leaves it expected at that batch, so that its second, already in
    /// flight, cannot overtake a first that met a full disk.
    #[inline]
    pub(crate) fn admit(
        &mut self,
        batch: &BatchInfo,
        origin: Origin,
        now_ms: i64,
        undo: &mut Vec<Producer>,
    ) -> Result<Option<RememberedBatch>, AppendError> {
        if !batch.has_producer() {
            return Ok(None);
        }
        let producer = self.entry(batch, now_ms);
        let repeated = match origin {
            Origin::Coordinator => None,
            // Records in the marker's own epoch are the next transaction's. If they are only
            // staged, that transaction is not yet known to be open.
            Origin::Marker { ends_epoch: true }
                if producer.epoch == batch.producer_epoch.0 && producer.batch_count > 0 =>
            {
                let (producer_id, found) = (batch.producer_id, batch.producer_epoch);
                return Err(AppendError::StaleProducerEpoch { producer_id, current: found, found });
            }
            _ => producer.check(batch)?,
        };
        if repeated.is_none() {
            undo.push(*producer);
            producer.remember(batch, now_ms);
        }
        Ok(repeated)
    }

    pub(crate) fn undo(&mut self, undo: &mut Vec<Producer>) {
        self.by_id.extend(undo.drain(..).rev().map(|producer| (producer.id.get(), producer)));
    }

    /// Takes in a batch found in the log at start-up.
    pub(crate) fn replay(&mut self, batch: &BatchInfo, now_ms: i64) {
        if batch.has_producer() {
            self.entry(batch, now_ms).remember(batch, now_ms);
        }
    }

    fn entry(&mut self, batch: &BatchInfo, now_ms: i64) -> &mut Producer {
        // A marker's sequence number is `ANY_SEQUENCE`.
        let BatchInfo { producer_id: id, producer_epoch: epoch, base_sequence, .. } = *batch;
        let next = ProducerStamp { id, epoch, base_sequence };
        self.by_id.entry(id).or_insert_with(|| Producer::expecting(next, now_ms))
    }

    /// Makes `next` the only batch that may come next, unless the log knows better.
    pub(crate) fn expect(&mut self, next: ProducerStamp, now_ms: i64) {
        let producer =
            self.by_id.entry(next.id).or_insert_with(|| Producer::expecting(next, now_ms));
        if producer.epoch == next.epoch.0 && producer.next_sequence == ANY_SEQUENCE {
            producer.next_sequence = next.base_sequence.into();
        }
    }

    /// Forgets the idlest producers if there are more than `limit` without an open transaction.
    #[inline]
    pub(crate) fn keep_within(&mut self, limit: usize, transactions: &Transactions) {
        let excess =
            self.by_id.len().saturating_sub(transactions.open_count()).saturating_sub(limit);
        if excess > 0 {
            self.evict(excess + limit / EVICTED_SHARE, transactions);
        }
    }

    #[cold]
    fn evict(&mut self, count: usize, transactions: &Transactions) {
        let free = self.by_id.iter().filter(|&(&id, _)| transactions.of(id).is_none());
        let mut idlest: Vec<_> = free.map(|(&id, it)| (it.last_writes().max(), id)).collect();
        idlest.select_nth_unstable(count - 1);
        for (_, id) in &idlest[..count] {
            self.by_id.remove(id);
        }
    }

    /// Forgets producers last active at or before `deadline_ms`, and says whether there were any.
    pub(crate) fn expire(&mut self, deadline_ms: i64, transactions: &Transactions) -> bool {
        let count = self.by_id.len();
        self.by_id.retain(|&id, producer| {
            producer.active_ms > deadline_ms || transactions.of(id).is_some()
        });
        self.by_id.shrink_to(2 * self.by_id.len());
        self.by_id.len() < count
    }

    /// Forgets the batches from `end_offset` on, so that they are stored if they are sent again.
    /// `transactions` are those that are open there.
    pub(crate) fn truncate(&mut self, end_offset: Offset, transactions: &Transactions) {
        self.by_id.retain(|&id, producer| {
            let batches = producer.batches();
            let lost = batches.iter().take_while(|batch| batch.base_offset >= end_offset.0).count();
            let kept = batches.len() - lost;
            if lost > 0 {
                producer.next_sequence = batches[lost - 1].base_sequence;
                producer.batches.copy_within(lost.., 0);
                producer.batch_count = kept as u8;
            }
            let marker_is_lost = producer.marker_offset >= end_offset.0;
            if marker_is_lost {
                producer.marker_offset = (-1).into();
            }
            let open = transactions.of(id);
            if kept == 0 && (lost > 0 || marker_is_lost) {
                producer.next_sequence = ANY_SEQUENCE.into();
                producer.epoch = open.map_or(producer.epoch, |open| open.epoch);
            }
            open.is_some() || producer.last_writes().next().is_some()
        });
    }

    /// The base offset of each producer's last batch of records, and of its last marker.
    pub(crate) fn last_batches(&self) -> impl Iterator<Item = Offset> {
        self.by_id.values().flat_map(Producer::last_writes)
    }

    pub(crate) fn summary(&self, id: i64, transactions: &Transactions) -> Option<ProducerSummary> {
        self.by_id.get(&id)?.summary(transactions)
    }

    pub(crate) fn summaries(
        &self,
        transactions: &Transactions,
    ) -> impl Iterator<Item = ProducerSummary> {
        self.by_id.values().filter_map(|producer| producer.summary(transactions))
    }
}
