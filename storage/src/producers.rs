//! What a log remembers about idempotent producers: each one's epoch, its next sequence number and
//! its last five batches, which is as many as a client may have in flight. A batch that repeats one
//! of those is answered with its first offset, and one that skips ahead is refused.

use foldhash::HashMap;
use zerocopy::little_endian::{I16, I32, I64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::error::AppendError;
use crate::outline::Outline;

const REMEMBERED_BATCHES: usize = 5;

/// A full table drops one producer in this many at once, so that the search for the idlest is paid
/// for by many insertions.
const EVICTED_SHARE: usize = 8;

/// One producer, as DescribeProducers shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProducerSummary {
    pub producer_id: i64,
    pub epoch: i16,
    pub last_sequence: i32,
    pub last_timestamp: i64,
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
    next_sequence: I32,
    epoch: I16,
    batch_count: u8,
    /// Newest first.
    batches: [RememberedBatch; REMEMBERED_BATCHES],
}

impl Producer {
    /// A producer whose next batch must be `batch`.
    fn expecting(batch: &Outline, now_ms: i64) -> Self {
        Self {
            id: batch.producer_id.into(),
            active_ms: now_ms.into(),
            next_sequence: batch.base_sequence.into(),
            epoch: batch.producer_epoch.into(),
            ..Self::new_zeroed()
        }
    }

    fn batches(&self) -> &[RememberedBatch] {
        &self.batches[..REMEMBERED_BATCHES.min(self.batch_count.into())]
    }

    /// The batch that `batch` repeats, if it is a repeat.
    fn check(&self, batch: &Outline) -> Result<Option<RememberedBatch>, AppendError> {
        let (producer_id, current) = (batch.producer_id, self.epoch.get());
        if batch.producer_epoch < current {
            let found = batch.producer_epoch;
            return Err(AppendError::StaleProducerEpoch { producer_id, current, found });
        }
        let same_epoch = batch.producer_epoch == current;
        let expected = if same_epoch { self.next_sequence.get() } else { 0 };
        if batch.base_sequence == expected {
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

    fn remember(&mut self, batch: &Outline, now_ms: i64) {
        if self.epoch != batch.producer_epoch {
            *self = Self::expecting(batch, now_ms);
        }
        self.batches.copy_within(..REMEMBERED_BATCHES - 1, 1);
        self.batches[0] = RememberedBatch {
            base_offset: batch.base_offset.into(),
            max_timestamp: batch.max_timestamp.into(),
            base_sequence: batch.base_sequence.into(),
            last_offset_delta: batch.last_offset_delta.into(),
        };
        self.batch_count = REMEMBERED_BATCHES.min(self.batches().len() + 1) as u8;
        let last_sequence = add_to_sequence(batch.base_sequence, batch.last_offset_delta);
        self.next_sequence = add_to_sequence(last_sequence, 1).into();
        self.active_ms = now_ms.into();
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
        batch: &Outline,
        now_ms: i64,
        undo: &mut Vec<Producer>,
    ) -> Result<Option<RememberedBatch>, AppendError> {
        if !batch.has_producer() {
            return Ok(None);
        }
        let producer = self.entry(batch, now_ms);
        let repeated = producer.check(batch)?;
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
    pub(crate) fn replay(&mut self, batch: &Outline, now_ms: i64) {
        if batch.has_producer() {
            self.entry(batch, now_ms).remember(batch, now_ms);
        }
    }

    fn entry(&mut self, batch: &Outline, now_ms: i64) -> &mut Producer {
        self.by_id.entry(batch.producer_id).or_insert_with(|| Producer::expecting(batch, now_ms))
    }

    /// Forgets the idlest producers if there are more than `limit`.
    #[inline]
    pub(crate) fn keep_within(&mut self, limit: usize) {
        if self.by_id.len() > limit {
            self.evict(self.by_id.len() - limit + limit / EVICTED_SHARE);
        }
    }

    #[cold]
    fn evict(&mut self, count: usize) {
        let by_last_write = |(&id, producer): (_, &Producer)| (producer.batches[0].base_offset, id);
        let mut idlest: Vec<(I64, i64)> = self.by_id.iter().map(by_last_write).collect();
        idlest.select_nth_unstable(count - 1);
        for (_, id) in &idlest[..count] {
            self.by_id.remove(id);
        }
    }

    /// Forgets producers last active at or before `deadline_ms`, and says whether there were any.
    pub(crate) fn expire(&mut self, deadline_ms: i64) -> bool {
        let count = self.by_id.len();
        self.by_id.retain(|_, producer| producer.active_ms > deadline_ms);
        self.by_id.shrink_to(2 * self.by_id.len());
        self.by_id.len() < count
    }

    /// Forgets the batches from `end_offset` on, so that they are stored if they are sent again.
    pub(crate) fn truncate(&mut self, end_offset: i64) {
        self.by_id.retain(|_, producer| {
            let batches = producer.batches();
            let lost = batches.iter().take_while(|batch| batch.base_offset >= end_offset).count();
            let kept = batches.len() - lost;
            if lost > 0 {
                producer.next_sequence = batches[lost - 1].base_sequence;
                producer.batches.copy_within(lost.., 0);
                producer.batch_count = kept as u8;
            }
            kept > 0
        });
    }

    /// The base offset of each producer's last batch.
    pub(crate) fn last_batches(&self) -> impl Iterator<Item = i64> {
        self.by_id
            .values()
            .filter_map(|producer| Some(producer.batches().first()?.base_offset.get()))
    }

    pub(crate) fn summaries(&self) -> impl Iterator<Item = ProducerSummary> {
        self.by_id.values().filter_map(|producer| {
            let last = producer.batches().first()?;
            Some(ProducerSummary {
                producer_id: producer.id.get(),
                epoch: producer.epoch.get(),
                last_sequence: add_to_sequence(producer.next_sequence.get(), -1),
                last_timestamp: last.max_timestamp.get(),
            })
        })
    }
}
