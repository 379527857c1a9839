//! What the replicas of partitions without a leader have reported about their logs. It is not stored: replicas repeat
//! their reports to a new controller.

use std::collections::BTreeMap;
use std::time::Duration;

use ringlog_metadata::{Image, IsrProposal, NO_LEADER, PartitionKey};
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
    log_digest: i32,
    /// The replicas that had nothing to fill its holes with, and the digests of their logs then.
    lacking: BTreeMap<NodeId, i32>,
}

impl ReplicaReport {
    pub(super) fn new(broker_epoch: BrokerEpoch, proposal: &IsrProposal) -> Self {
        let digests = proposal.lacking_digests.iter().copied();
        let lacking = proposal.lacking.iter().copied().zip(digests).collect();
        Self {
            broker_epoch,
            log: LogSummary::of(proposal),
            log_digest: proposal.log_digest,
            lacking,
        }
    }

    /// Whether it has nothing to get from `source`, whose log is as `theirs` says, if that is known.
    pub(super) fn is_done_with(&self, source: NodeId, theirs: Option<&Self>) -> bool {
        let present = theirs.filter(|it| it.log.is_some()).map(|it| it.log_digest);
        let is_current = |&then: &i32| present.is_none_or(|now| now == then);
        self.log.as_ref().is_none_or(|log| log.inner_holes().next().is_none())
            || self.lacking.get(&source).is_some_and(is_current)
    }
}

impl Recoveries {
    pub(super) fn remove_finished(&mut self, image: &Image) {
        self.0.retain(|&key, _| image.partition(key).is_some_and(|it| it.leader == NO_LEADER));
    }
}
