//! What the replicas of partitions without a leader have reported about their logs. It is not stored: replicas repeat
//! their reports to a new controller.

use std::collections::BTreeMap;
use std::time::Duration;

use ringlog_metadata::{Image, NO_LEADER, PartitionKey};
use ringlog_protocol::{BrokerEpoch, LeaderEpoch, NodeId};

use super::lineage::Lineage;

#[derive(Default)]
pub(super) struct Ballots(pub BTreeMap<PartitionKey, Ballot>);

pub(super) struct Ballot {
    /// The epoch without a leader, in which no log changes.
    pub leader_epoch: LeaderEpoch,
    pub opened_at: Duration,
    pub candidates: BTreeMap<NodeId, Candidate>,
}

pub(super) struct Candidate {
    pub broker_epoch: BrokerEpoch,
    /// `None` if its log is out of service.
    pub log: Option<Lineage>,
    /// The replicas that have nothing to fill its holes with.
    pub lacking: Vec<NodeId>,
}

impl Ballots {
    pub(super) fn forget_the_decided(&mut self, image: &Image) {
        self.0.retain(|&key, _| image.partition(key).is_some_and(|it| it.leader == NO_LEADER));
    }
}
