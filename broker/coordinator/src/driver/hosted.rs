//! What a kind of coordinator provides so that the runtime can run it.

use std::sync::Arc;

use ringlog_metadata::Image;
use ringlog_protocol::LeaderEpoch;
use ringlog_shard::Shard;

use crate::{Now, StateMachine};

/// What ties a kind of coordinator to the broker around it.
pub trait HostedCoordinator: StateMachine {
    /// The topic whose partitions' leaders are such coordinators.
    const TOPIC: &str;

    fn take_over(replay: Self::Replay, shard: &Shard, leader_epoch: LeaderEpoch, now: Now) -> Self;

    /// Topics have been created, changed or deleted, or who may see them has changed.
    fn follow_topics(&mut self, _image: &Arc<Image>, _now: Now) {}
}
