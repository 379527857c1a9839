//! What the replicas of partitions without a leader have reported about their logs. It is not stored: replicas repeat
//! their reports to a new controller.

use std::collections::BTreeMap;
use std::time::Duration;

use ringlog_metadata::{Image, NO_LEADER, PartitionKey};
use ringlog_protocol::{BrokerEpoch, LeaderEpoch, NodeId};

use super::log_summary::LogSummary;

#[derive(Default)]
pub(super) struct Recoveries(pub BTreeMap<PartitionKey, Recovery>);

pub(super) struct Recovery {
    /// The epoch without a leader, in which no log changes.
    pub leader_epoch: LeaderEpoch,
    pub opened_at: Duration,
    pub reports: BTreeMap<NodeId, ReplicaReport>,
}

pub(super) struct ReplicaReport {
    pub broker_epoch: BrokerEpoch,
    /// `None` if its log is out of service.
    pub log: Option<LogSummary>,
    /// The replicas that have nothing to fill its holes with.
    pub lacking: Vec<NodeId>,
}

impl Recoveries {
    pub(super) fn remove_finished(&mut self, image: &Image) {
        self.0.retain(|&key, _| image.partition(key).is_some_and(|it| it.leader == NO_LEADER));
    }
}
