//! The way from a leader's log to its followers.

use std::rc::Rc;
use std::sync::Arc;

use ringlog_protocol::Offset;
use ringlog_replica::{FetchOutcome, FetchPosition, Millis};
use ringlog_storage::EpochEnd;

use super::read::ReadLimits;
use super::subscriptions::FollowerSubscriber;
use super::{Partition, PartitionError, PartitionKey, Payload, Reply, Shard};

/// What a follower wants of one partition.
#[derive(Clone, Copy)]
pub struct FollowerRead {
    pub key: PartitionKey,
    pub position: FetchPosition,
    pub max_bytes: usize,
}

pub struct FollowerReadResult {
    pub high_watermark: Offset,
    pub log_start_offset: Offset,
    pub content: FollowerData,
}

pub enum FollowerData {
    Records(Payload),
    /// There are records, but a limit on the response or on the rate holds them back.
    Withheld,
    Diverged(EpochEnd),
    OutOfRange,
}

impl Shard {
    /// Takes in where a follower's logs end, and replies with what comes next in each, within
    /// `max_bytes` together.
    pub fn serve_follower(
        self: &Rc<Self>,
        subscriber: Arc<FollowerSubscriber>,
        requests: Vec<FollowerRead>,
        max_bytes: usize,
        reply: Reply<Vec<Result<FollowerReadResult, PartitionError>>>,
    ) {
        let cold = self.cold_indexes(requests.iter().map(|it| (it.key, it.position.end_offset)));
        self.after_checking(cold, move |shard, _| {
            let (mut limits, now) = (ReadLimits::new(max_bytes), shard.steady_ms());
            let serve = |&request: &FollowerRead| {
                let partition = shard.partition(request.key)?;
                shard.check_for_damage(
                    &partition,
                    shard.serve(&partition, &subscriber, request, &mut limits, now),
                )
            };
            let mut results: Vec<_> = requests.iter().map(serve).collect();
            shard.after_checking(limits.checks, move |_, failures| {
                failures.void(requests.iter().map(|request| request.key), &mut results);
                reply.send(results);
            });
        });
    }

    fn serve(
        &self,
        partition: &Rc<Partition>,
        subscriber: &Arc<FollowerSubscriber>,
        FollowerRead { key, position, max_bytes }: FollowerRead,
        limits: &mut ReadLimits,
        now: Millis,
    ) -> Result<FollowerReadResult, PartitionError> {
        let fetched = self.step(partition, |machine, effects| {
            machine.fetched_by(subscriber.follower, position, &self.image.borrow(), now, effects)
        })?;
        let log = &mut *partition.log()?;

        let content = match fetched {
            FetchOutcome::Diverged(end) => FollowerData::Diverged(end),
            FetchOutcome::OutOfRange => FollowerData::OutOfRange,
            FetchOutcome::Records { is_in_sync } => {
                partition.followers.borrow_mut().renew(subscriber);
                let offsets = position.end_offset..log.end_offset();
                let rate = if is_in_sync { None } else { self.leader_rate(key) };
                let throttle = &self.node.leader_throttle;
                if offsets.is_empty() {
                    FollowerData::Records(Payload::Nothing)
                } else if rate.is_some_and(|rate| !throttle.delay(rate).is_zero()) {
                    FollowerData::Withheld
                } else {
                    match self.take_records((partition, log), offsets, max_bytes, limits, None)? {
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

    /// The rate that this partition is sent at to replicas that are catching up, if it has one.
    fn leader_rate(&self, key: PartitionKey) -> Option<u64> {
        let image = self.image();
        let rate = image.throttle().leader_bytes_per_second?;
        let throttled = &image.topic_by_id(key.topic_id)?.config.leader_throttled;
        throttled.contains(key.index, self.config().node_id).then_some(rate)
    }

    /// Lets followers know at once that the leader's log starts later.
    pub fn announce_start(&self, partition: &Partition) {
        partition.followers.borrow_mut().wake(partition.key);
    }
}
