//! What the shared [driver](ringlog_coordinator::driver) needs in order to run transaction coordinators.

use std::sync::Arc;

use ringlog_coordinator::Now;
use ringlog_coordinator::driver::{CoordinatorRoute, CoordinatorRuntime, HostedCoordinator};
use ringlog_metadata::TRANSACTIONS_TOPIC;
use ringlog_protocol::LeaderEpoch;
use ringlog_shard::Shard;

use crate::Coordinator;

pub type Route = CoordinatorRoute<Coordinator>;
pub type TransactionRuntime = CoordinatorRuntime<Coordinator>;

impl HostedCoordinator for Coordinator {
    const TOPIC: &str = TRANSACTIONS_TOPIC;

    fn take_over(replay: Self::Replay, shard: &Shard, leader_epoch: LeaderEpoch, now: Now) -> Self {
        Self::new(replay, Arc::new(shard.config().transactions.clone()), leader_epoch, now)
    }
}
