//! Writing markers to partitions that this node leads. A marker queues with the partition's other
//! batches and is acknowledged like one with `acks=all`. Those for `__consumer_offsets` go through
//! the group coordinator, which has offsets to commit or drop with them.

use std::rc::Rc;

use ringlog_common::clock::now_ms;
use ringlog_group::driver::{GroupRuntime, Route};
use ringlog_metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use ringlog_protocol::batch::Marker;
use ringlog_protocol::{ErrorCode, ProducerEpoch};
use ringlog_runtime::spawn;
use ringlog_shard::{
    Acks, Mailboxes, PartitionError, PartitionKey, Reply, Shard, Sharded, ShardedRequest,
};
use ringlog_storage::Origin;

use super::attempts::{AttemptId, Attempts};
use super::verification::{MarkerGuard, VerificationStates};

/// A marker for one partition.
pub struct MarkerWrite<'a> {
    pub topic: &'a str,
    pub index: i32,
    pub marker: Marker,
    pub ends_epoch: bool,
    /// Given for a marker that keeps the epoch and comes from another node.
    pub attempt_id: Option<AttemptId>,
}

#[derive(Clone, Copy)]
struct Routed {
    key: PartitionKey,
    holds_offsets: bool,
    marker: Marker,
    ends_epoch: bool,
    attempt_id: Option<AttemptId>,
}

/// Writes markers to one shard's partitions.
pub struct MarkerWriter {
    shard: Rc<Shard>,
    mailboxes: Mailboxes<Self>,
    groups: Rc<GroupRuntime>,
    states: Rc<VerificationStates>,
    attempts: Attempts,
}

impl Sharded for MarkerWriter {
    fn mailboxes(&self) -> &Mailboxes<Self> {
        &self.mailboxes
    }
}

impl MarkerWriter {
    pub(super) fn new(
        shard: &Rc<Shard>,
        mailboxes: Mailboxes<Self>,
        groups: Rc<GroupRuntime>,
        states: Rc<VerificationStates>,
    ) -> Rc<Self> {
        let writer = Rc::new(Self {
            shard: shard.clone(),
            mailboxes,
            groups,
            states,
            attempts: Attempts::default(),
        });
        let source = writer.clone();
        shard.on_hand_over(move |target| {
            let attempts = source.attempts.clone();
            source.post(target, |writer| writer.attempts.merge(attempts));
        });
        writer
    }

    /// One outcome for each write. All of them are on their way before the first wait.
    pub async fn write(self: &Rc<Self>, writes: &[MarkerWrite<'_>]) -> Vec<ErrorCode> {
        let image = self.shard.image();
        let (mut request, mut sent) = (ShardedRequest::with_capacity(writes.len()), Vec::new());
        let route =
            |&MarkerWrite { topic: name, index, marker, ends_epoch, attempt_id }: &MarkerWrite| {
                let Some(topic) =
                    image.topic(name).filter(|topic| topic.partition(index).is_some())
                else {
                    return ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
                };
                if name == TRANSACTIONS_TOPIC {
                    return ErrorCode::INVALID_TOPIC_EXCEPTION;
                }
                if marker.producer_id < 0 || marker.producer_epoch < ProducerEpoch(0) {
                    return ErrorCode::INVALID_REQUEST;
                }
                let (key, holds_offsets) =
                    (PartitionKey { topic_id: topic.id, index }, name == OFFSETS_TOPIC);
                let owner = self.shard.owner(topic, index);
                let routed = Routed { key, holds_offsets, marker, ends_epoch, attempt_id };
                request.push(owner, routed);
                sent.push((owner, routed));
                ErrorCode::NONE
            };
        let mut codes: Vec<_> = writes.iter().map(route).collect();
        let unknown = codes.iter_mut().filter(|code| **code == ErrorCode::NONE);
        let mut unanswered: Vec<_> = unknown.zip(sent).collect();
        // Markers are not held back during a hand-over, since it may be waiting for a write that is waiting for them.
        // Those whose partitions have moved are sent again together, in their order.
        while !unanswered.is_empty() {
            let mut outcomes = request.invoke(self, Self::write_here).await.into_iter();
            unanswered.retain_mut(|(code, _)| {
                let Some(outcome) = outcomes.next().expect("one each") else { return true };
                **code = outcome;
                false
            });
            request = ShardedRequest::with_capacity(unanswered.len());
            for (_, (owner, routed)) in &mut unanswered {
                *owner = self.shard.find_moved(routed.key, *owner).await;
                request.push(*owner, *routed);
            }
        }
        codes
    }

    /// The outcome is `None` for a partition that has moved to another shard.
    fn write_here(self: &Rc<Self>, markers: Vec<Routed>, reply: Reply<Vec<Option<ErrorCode>>>) {
        let (shard, now_ms) = (&self.shard, now_ms());
        let (mut guards, mut batches) = (Vec::new(), Vec::new());
        let start = |Routed { key, holds_offsets, marker, ends_epoch, attempt_id }| {
            if let Some(Err(code)) =
                attempt_id.map(|it| self.attempts.check(shard, key, marker.coordinator_epoch, it))
            {
                return Some(Err(code));
            }
            if !ends_epoch {
                guards.push(MarkerGuard::begin(&self.states, marker.producer_id));
            }
            if !holds_offsets {
                batches.push((key, marker.to_batch(now_ms).into(), Origin::Marker { ends_epoch }));
                return None;
            }
            let route = Route::to_partition(shard, key.index);
            Some(route.map(|route| {
                self.groups
                    .run(route, move |groups, now| groups.end_transaction(now, marker, ends_epoch))
            }))
        };
        // `None` for each marker that is among the batches.
        let with_groups: Vec<_> = markers.into_iter().map(start).collect();
        let appended = shard.append_own(batches, Acks::INTERNAL);
        spawn(async move {
            let mut appended = appended.await.results.into_iter();
            let mut codes = Vec::with_capacity(with_groups.len());
            for ending in with_groups {
                let outcome = match ending {
                    Some(ending) => async { ending?.await? }.await.map_err(as_partition_error),
                    None => match appended.next().expect("one each") {
                        Err(PartitionError::Moved) => {
                            codes.push(None);
                            continue;
                        }
                        result => result.map(drop).map_err(|error| error.code()),
                    },
                };
                codes.push(Some(outcome.err().unwrap_or(ErrorCode::NONE)));
            }
            drop(guards);
            reply.send(codes);
        });
    }
}

/// The sender of a marker knows of leaders, and not of group coordinators.
fn as_partition_error(code: ErrorCode) -> ErrorCode {
    match code {
        ErrorCode::NOT_COORDINATOR
        | ErrorCode::COORDINATOR_NOT_AVAILABLE
        | ErrorCode::COORDINATOR_LOAD_IN_PROGRESS => ErrorCode::NOT_LEADER_OR_FOLLOWER,
        code => code,
    }
}
