//! The way from a leader's log to its followers.

use std::rc::Rc;
use std::sync::Arc;

use ringlog_protocol::Offset;
use ringlog_replica::FetchOutcome;

use super::fetch::Readable;
use super::records::ReadLimits;
use super::session::follower::{FollowerData, FollowerRead, FollowerReadResult};
use super::session::part::Part;
use super::{Partition, PartitionError, PartitionKey, Payload, Shard};

impl Readable for FollowerRead {
    fn offset(&self) -> Offset {
        self.position.end_offset
    }

    /// Takes in where the follower's log ends, and finds what comes next.
    fn read(
        &self,
        shard: &Shard,
        partition: &Rc<Partition>,
        part: &Arc<Part<Self>>,
        limits: &mut ReadLimits,
    ) -> Result<FollowerReadResult, PartitionError> {
        let (Self { key, follower, position, max_bytes, .. }, now) = (*self, shard.steady_ms());
        let fetched = shard.step(partition, |machine, effects| {
            machine.fetched_by(follower, position, &shard.image.borrow(), now, effects)
        })?;
        let log = &mut *partition.log()?;

        let content = match fetched {
            FetchOutcome::Diverged(end) => FollowerData::Diverged(end),
            FetchOutcome::OutOfRange => FollowerData::OutOfRange,
            FetchOutcome::Records { is_in_sync } => {
                partition.followers.borrow_mut().add(key, part);
                let offsets = position.end_offset..log.end_offset();
                let rate = if is_in_sync { None } else { shard.leader_rate(key) };
                let throttle = &shard.node.leader_throttle;
                if offsets.is_empty() {
                    FollowerData::Records(Payload::Nothing)
                } else if rate.is_some_and(|rate| !throttle.delay(rate).is_zero()) {
                    FollowerData::Withheld
                } else {
                    match shard.take_records((partition, log), offsets, max_bytes, limits, None)? {
                        Payload::Nothing => FollowerData::Withheld,
                        payload => {
                            rate.inspect(|_| throttle.charge(payload.len()));
                            FollowerData::Records(payload)
                        }
                    }
                }
            }
        };
        let (high_watermark, log_start_offset) = (log.high_watermark(), log.start_offset());
        Ok(FollowerReadResult { high_watermark, log_start_offset, content })
    }
}

impl Shard {
    /// The rate that this partition is sent at to replicas that are catching up, if it has one.
    fn leader_rate(&self, key: PartitionKey) -> Option<u64> {
        let image = self.image();
        let rate = image.throttle().leader_bytes_per_second?;
        let throttled = &image.topic_by_id(key.topic_id)?.config.leader_throttled;
        throttled.contains(key.index, self.config().node_id).then_some(rate)
    }
}
