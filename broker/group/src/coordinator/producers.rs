//! The transactional producers that have written offsets to a coordinator's partition.

use std::collections::BTreeSet;
use std::mem;

use foldhash::HashMap;
use ringlog_protocol::batch::Marker;
use ringlog_protocol::{ErrorCode, LeaderEpoch, ProducerEpoch};

use crate::limits::MAX_PRODUCERS;

/// How long the epochs of a producer without an open transaction are kept: Kafka's default for
/// `producer.id.expiration.ms`, and far longer than any request can be under way.
const IDLE_PRODUCER_MS: i64 = 24 * 60 * 60 * 1000;

/// An offset's group, topic and partition.
pub(super) type OffsetKey = (String, String, i32);

#[derive(Default)]
struct Producer {
    epoch: ProducerEpoch,
    coordinator_epoch: LeaderEpoch,
    /// What its open transaction has written.
    offset_keys: BTreeSet<OffsetKey>,
    active_ms: i64,
}

/// The transactional producers that have written to this partition.
#[derive(Default)]
pub(super) struct Producers {
    by_id: HashMap<i64, Producer>,
    /// How many have a transaction open.
    open_count: usize,
    /// The count at which idle ones are next looked for, so that new ones pay for the search.
    sweep_at_count: usize,
}

impl Producers {
    pub(super) fn wrote(&mut self, id: i64, epoch: ProducerEpoch, offset_key: OffsetKey) {
        self.make_room_for(id);
        let producer = self.by_id.entry(id).or_default();
        self.open_count += usize::from(producer.offset_keys.is_empty());
        producer.epoch = epoch;
        producer.offset_keys.insert(offset_key);
    }

    /// Returns what the marker settles.
    pub(super) fn ended(&mut self, marker: Marker, now_ms: i64) -> BTreeSet<OffsetKey> {
        if self.by_id.len() >= self.sweep_at_count {
            self.by_id.retain(|_, producer| {
                !producer.offset_keys.is_empty() || producer.active_ms > now_ms - IDLE_PRODUCER_MS
            });
            self.sweep_at_count = 2 * self.by_id.len() + 1;
        }
        self.make_room_for(marker.producer_id);
        let producer = self.by_id.entry(marker.producer_id).or_default();
        self.open_count -= usize::from(!producer.offset_keys.is_empty());
        producer.epoch = marker.producer_epoch;
        producer.coordinator_epoch = marker.coordinator_epoch;
        producer.active_ms = now_ms;
        mem::take(&mut producer.offset_keys)
    }

    /// Forgets the older half of the idle producers at once, so that searches are rare. Their
    /// transaction coordinators still fence them.
    pub(super) fn make_room_for(&mut self, id: i64) {
        if self.by_id.len() < MAX_PRODUCERS || self.by_id.contains_key(&id) {
            return;
        }
        let idle = self.by_id.iter().filter(|(_, producer)| producer.offset_keys.is_empty());
        let mut idle: Vec<_> = idle.map(|(&id, producer)| (producer.active_ms, id)).collect();
        idle.sort_unstable();
        for (_, id) in &idle[..idle.len().div_ceil(2)] {
            self.by_id.remove(id);
        }
    }

    pub(super) fn check_write(&self, id: i64, epoch: ProducerEpoch) -> Result<(), ErrorCode> {
        let known = self.by_id.get(&id);
        let opens = known.is_none_or(|known| known.offset_keys.is_empty());
        match known {
            Some(known) if epoch < known.epoch => Err(ErrorCode::INVALID_PRODUCER_EPOCH),
            // The last transaction's marker has gone to a successor that is not known here yet.
            Some(known) if epoch > known.epoch && !known.offset_keys.is_empty() => {
                Err(ErrorCode::NOT_COORDINATOR)
            }
            _ if opens && self.open_count >= MAX_PRODUCERS / 2 => Err(ErrorCode::POLICY_VIOLATION),
            _ => Ok(()),
        }
    }

    pub(super) fn check_marker(&self, marker: Marker, ends_epoch: bool) -> Result<(), ErrorCode> {
        let Some(known) = self.by_id.get(&marker.producer_id) else { return Ok(()) };
        // Such a marker has the epoch of the transaction after the one that it ends.
        let is_late_copy =
            ends_epoch && marker.producer_epoch == known.epoch && !known.offset_keys.is_empty();
        if marker.producer_epoch < known.epoch || is_late_copy {
            Err(ErrorCode::INVALID_PRODUCER_EPOCH)
        } else if marker.coordinator_epoch < known.coordinator_epoch {
            Err(ErrorCode::TRANSACTION_COORDINATOR_FENCED)
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: i64 = MAX_PRODUCERS as i64;

    fn end(producers: &mut Producers, producer_id: i64, now_ms: i64) {
        let marker = Marker {
            producer_id,
            producer_epoch: ProducerEpoch(1),
            coordinator_epoch: LeaderEpoch(0),
            committed: true,
        };
        producers.ended(marker, now_ms);
    }

    #[test]
    fn a_full_table_forgets_the_longest_idle_and_never_an_open_transaction() {
        let mut producers = Producers::default();
        producers.wrote(-5, ProducerEpoch(1), OffsetKey::default());
        for id in 0..LIMIT + 10 {
            end(&mut producers, id, id);
            assert!(producers.by_id.len() <= MAX_PRODUCERS);
        }
        let fenced = Err(ErrorCode::INVALID_PRODUCER_EPOCH);
        assert_eq!(
            [-5, 0, LIMIT - 10].map(|id| producers.check_write(id, ProducerEpoch(0))),
            [fenced, Ok(()), fenced]
        );
    }

    #[test]
    fn beyond_the_limit_a_transaction_opens_only_when_another_has_ended() {
        let mut producers = Producers::default();
        (0..LIMIT / 2).for_each(|id| producers.wrote(id, ProducerEpoch(1), OffsetKey::default()));
        assert_eq!(producers.check_write(0, ProducerEpoch(1)), Ok(()));
        assert_eq!(
            producers.check_write(LIMIT, ProducerEpoch(1)),
            Err(ErrorCode::POLICY_VIOLATION)
        );
        end(&mut producers, 0, 0);
        assert_eq!(producers.check_write(LIMIT, ProducerEpoch(1)), Ok(()));
    }
}
