//! Keeps a delayed copy of a marker from ending its producer's next transaction, when both have the same epoch.
//!
//! A coordinator goes on only after some attempt has written the marker. That attempt either reached the same leader,
//! which then refuses earlier ones by their numbers, or a later leader, and then the copy names an old leader epoch.

use std::cell::RefCell;

use foldhash::HashMap;
use ringlog_metadata::TRANSACTIONS_TOPIC;
use ringlog_protocol::{ErrorCode, LeaderEpoch};
use ringlog_shard::{PartitionKey, Shard};

/// When a marker for one partition was sent.
#[derive(Clone, Copy)]
pub struct AttemptId {
    pub coordinator_partition: i32,
    pub number: i64,
    /// The partition's, as the coordinator knew it.
    pub leader_epoch: LeaderEpoch,
}

/// For each partition of `__transaction_state`, the highest coordinator epoch and number that have come from it.
#[derive(Clone, Default)]
pub struct Attempts(RefCell<HashMap<i32, (LeaderEpoch, i64)>>);

impl Attempts {
    /// For the shard that owns the partition. A coordinator that still waits for the marker tries again after an error.
    pub fn check(
        &self,
        shard: &Shard,
        key: PartitionKey,
        coordinator_epoch: LeaderEpoch,
        attempt_id: AttemptId,
    ) -> Result<(), ErrorCode> {
        if shard.led_partition(key).is_ok_and(|led| led.leader_epoch() > attempt_id.leader_epoch) {
            return Err(ErrorCode::FENCED_LEADER_EPOCH);
        }
        let image = shard.image();
        let coordinators = image.topic(TRANSACTIONS_TOPIC);
        (coordinators.and_then(|topic| topic.partition(attempt_id.coordinator_partition)))
            .ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)?;
        let this = (coordinator_epoch, attempt_id.number);
        let latest = self.note(attempt_id.coordinator_partition, this);
        if this < latest { Err(ErrorCode::TRANSACTION_COORDINATOR_FENCED) } else { Ok(()) }
    }

    /// Takes in those of a shard that is handing a partition over to this one.
    pub fn merge(&self, other: Self) {
        for (coordinator_partition, attempt) in other.0.into_inner() {
            self.note(coordinator_partition, attempt);
        }
    }

    /// Returns the latest.
    fn note(&self, coordinator_partition: i32, attempt: (LeaderEpoch, i64)) -> (LeaderEpoch, i64) {
        let mut all = self.0.borrow_mut();
        let latest = all.entry(coordinator_partition).or_insert(attempt);
        *latest = attempt.max(*latest);
        *latest
    }
}
