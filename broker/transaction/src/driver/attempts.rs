//! Keeps a delayed copy of a marker from ending its producer's next transaction, when both have the same epoch.
//!
//! A coordinator goes on only after some attempt has written the marker. That attempt either reached the same leader,
//! which then refuses earlier ones by their numbers, or a later leader, and then the copy names an old leader epoch.

use std::cell::{Cell, RefCell};

use foldhash::HashMap;
use ringlog_metadata::TRANSACTIONS_TOPIC;
use ringlog_protocol::{ErrorCode, LeaderEpoch};
use ringlog_shard::{PartitionKey, Shard};

/// When a marker for one partition was sent.
#[derive(Clone, Copy)]
pub struct Sent {
    pub coordinator_partition: i32,
    pub number: i64,
    /// The partition's, as the coordinator knew it.
    pub leader_epoch: LeaderEpoch,
}

/// A shard's part, as a sender and as a receiver.
#[derive(Default)]
pub struct Attempts {
    sent: Cell<i64>,
    /// For each partition of `__transaction_state`, the highest coordinator epoch and number that have come from it.
    latest: RefCell<HashMap<i32, (LeaderEpoch, i64)>>,
}

/// A coordinator stays on one shard for as long as its epoch lasts, so its numbers rise.
pub fn next_number(shard: &Shard) -> i64 {
    let sent = &shard.service::<Attempts>().sent;
    sent.set(sent.get() + 1);
    sent.get()
}

/// For the shard that owns the partition. A coordinator that still waits for the marker tries again after an error.
pub fn check(
    shard: &Shard,
    key: PartitionKey,
    coordinator_epoch: LeaderEpoch,
    sent: Sent,
) -> Result<(), ErrorCode> {
    if shard.led_partition(key).is_ok_and(|led| led.leader_epoch() > sent.leader_epoch) {
        return Err(ErrorCode::FENCED_LEADER_EPOCH);
    }
    let image = shard.image();
    let coordinators = image.topic(TRANSACTIONS_TOPIC);
    (coordinators.and_then(|topic| topic.partition(sent.coordinator_partition)))
        .ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)?;
    let (attempts, this) = (shard.service::<Attempts>(), (coordinator_epoch, sent.number));
    let mut latest = attempts.latest.borrow_mut();
    let latest = latest.entry(sent.coordinator_partition).or_insert(this);
    *latest = this.max(*latest);
    if this < *latest { Err(ErrorCode::TRANSACTION_COORDINATOR_FENCED) } else { Ok(()) }
}
