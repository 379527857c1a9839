//! Writing markers to partitions that this node leads. A marker queues with the partition's other
//! batches and is acknowledged like one with `acks=all`. Those for `__consumer_offsets` go through
//! the group coordinator, which has offsets to commit or drop with them.

use std::rc::Rc;

use ringlog_common::clock::now_ms;
use ringlog_metadata::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use ringlog_protocol::ErrorCode;
use ringlog_protocol::batch::Marker;
use ringlog_runtime::spawn;
use ringlog_shard::{Acks, PartitionKey, Reply, Scatter, Shard};
use ringlog_storage::Origin;

use super::attempts::{self, Sent};
use super::gate::Passing;

/// A marker for one partition.
pub struct MarkerWrite<'a> {
    pub topic: &'a str,
    pub index: i32,
    pub marker: Marker,
    pub ends_epoch: bool,
    /// Given for a marker that keeps the epoch and comes from another node.
    pub sent: Option<Sent>,
}

struct Routed {
    key: PartitionKey,
    holds_offsets: bool,
    marker: Marker,
    ends_epoch: bool,
    sent: Option<Sent>,
}

/// One outcome for each order. All of them are on their way before the first wait.
pub async fn write_markers(shard: &Rc<Shard>, orders: &[MarkerWrite<'_>]) -> Vec<ErrorCode> {
    let image = shard.image();
    let mut scatter = Scatter::with_capacity(orders.len());
    let route = |&MarkerWrite { topic: name, index, marker, ends_epoch, sent }: &MarkerWrite| {
        let Some(topic) = image.topic(name).filter(|topic| topic.partition(index).is_some()) else {
            return ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
        };
        if name == TRANSACTIONS_TOPIC {
            return ErrorCode::INVALID_TOPIC_EXCEPTION;
        }
        if marker.producer_id < 0 || marker.producer_epoch < 0 {
            return ErrorCode::INVALID_REQUEST;
        }
        let (key, holds_offsets) =
            (PartitionKey { topic_id: topic.id, index }, name == OFFSETS_TOPIC);
        scatter.push(
            shard.owner(topic, index),
            Routed { key, holds_offsets, marker, ends_epoch, sent },
        );
        ErrorCode::NONE
    };
    let mut codes: Vec<_> = orders.iter().map(route).collect();
    let outcomes = scatter.gather(shard, write_here).await;
    let routed = codes.iter_mut().filter(|code| **code == ErrorCode::NONE);
    routed.zip(outcomes).for_each(|(code, outcome)| *code = outcome);
    codes
}

fn write_here(shard: &Rc<Shard>, markers: Vec<Routed>, reply: Reply<Vec<ErrorCode>>) {
    let now_ms = now_ms();
    let (mut passing, mut batches) = (Vec::new(), Vec::new());
    let start = |Routed { key, holds_offsets, marker, ends_epoch, sent }| {
        if let Some(Err(code)) =
            sent.map(|it| attempts::check(shard, key, marker.coordinator_epoch, it))
        {
            return Some(Err(code));
        }
        if !ends_epoch {
            passing.push(Passing::begin(shard, marker.producer_id));
        }
        if !holds_offsets {
            batches.push((key, marker.to_batch(now_ms).into(), Origin::Marker { ends_epoch }));
            return None;
        }
        let route = ringlog_group::driver::Route::to_partition(shard, key.index);
        Some(route.map(|route| {
            route.run(shard, move |groups, now| groups.end_transaction(now, marker, ends_epoch))
        }))
    };
    // `None` for each marker that is among the batches.
    let with_groups: Vec<_> = markers.into_iter().map(start).collect();
    let appended = shard.append_own(batches, Acks::INTERNAL);
    spawn(async move {
        let mut appended = appended.await.into_iter();
        let mut codes = Vec::with_capacity(with_groups.len());
        for ending in with_groups {
            let outcome = match ending {
                Some(ending) => async { ending?.await? }.await.map_err(as_partition_error),
                None => appended.next().expect("one each").map(drop).map_err(|error| error.code()),
            };
            codes.push(outcome.err().unwrap_or(ErrorCode::NONE));
        }
        drop(passing);
        reply.send(codes);
    });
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
