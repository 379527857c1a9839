//! A partition's state, like Kafka's PartitionRegistration: its replicas, leader, ISR and eligible leader replicas.

use std::ops::Index;
use std::sync::Arc;

use ringlog_protocol::messages::losses::OffsetRange;
use ringlog_protocol::{LeaderEpoch, NodeId, Offset, PartitionEpoch, wire_structs};
use uuid::Uuid;

pub const NO_LEADER: NodeId = NodeId::NONE;

/// A change to one partition copies its chunk, and a pointer for each other chunk of its topic.
const PARTITIONS_PER_CHUNK: usize = 32;

/// Names a partition for good: a topic that is deleted and created again has another id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionKey {
    pub topic_id: Uuid,
    pub index: i32,
}

wire_structs! {
    pub struct PartitionState {
        leader: NodeId = NO_LEADER,
        /// Rises when the leader changes, or a replica is removed.
        leader_epoch: LeaderEpoch,
        /// Rises with every change.
        partition_epoch: PartitionEpoch,
        /// With fewer in-sync replicas, the high watermark waits for all replicas. It is kept here instead of in each
        /// node's settings, because `eligible` is only correct while the leader and the controller agree on it.
        min_isr: i32 = 1,
        /// The preferred leader comes first. During a reassignment, this is the target followed by `removing`.
        replicas: Vec<NodeId>,
        isr: Vec<NodeId>,
        /// The eligible leader replicas (KIP-966). They left the ISR while the high watermark waited for all replicas,
        /// so they have every committed record.
        eligible: Vec<NodeId>,
        /// Replicas that would be in sync or eligible, but restarted uncleanly and may have lost their tails.
        last_known: Vec<NodeId>,
        adding: Vec<NodeId>,
        removing: Vec<NodeId>,
        /// The replica that is to lead once it has all the leader's records. The leader takes no writes meanwhile.
        successor: NodeId [0.., tag 0] = NO_LEADER,
        /// The last leader epoch whose election discarded records.
        unclean_epoch: LeaderEpoch [0.., tag 1] = LeaderEpoch::NONE,
        /// The offsets below this one have been used, even if no replica has their records.
        min_end_offset: Offset [0.., tag 2],
        /// The lost offsets, in order. They stay until an operator acknowledges them.
        losses: Vec<OffsetRange> [0.., tag 3],
        /// The last leader epoch that was elected because a follower found that the previous leader lacked records.
        reelected_epoch: LeaderEpoch [0.., tag 4] = LeaderEpoch::NONE,
        /// If it got fewer replicas than the default for lack of brokers, how many it gains as brokers join.
        wanted_replicas: i16 [0.., tag 7],
    }
}

impl PartitionState {
    pub fn is_reassigning(&self) -> bool {
        !self.adding.is_empty() || !self.removing.is_empty()
    }

    /// The replicas that it will have when any reassignment in progress completes.
    pub fn target(&self) -> &[NodeId] {
        &self.replicas[..self.replicas.len() - self.removing.len()]
    }

    /// Whether it has a leader that is not its preferred replica.
    pub fn is_imbalanced(&self) -> bool {
        self.leader != NO_LEADER && self.replicas.first() != Some(&self.leader)
    }
}

/// A topic's partitions, in chunks that images share.
#[derive(Debug, Clone, Default)]
pub struct Partitions(Vec<Arc<Vec<PartitionState>>>);

impl Partitions {
    pub fn len(&self) -> usize {
        self.0.last().map_or(0, |last| (self.0.len() - 1) * PARTITIONS_PER_CHUNK + last.len())
    }

    pub fn get(&self, index: usize) -> Option<&PartitionState> {
        self.0.get(index / PARTITIONS_PER_CHUNK)?.get(index % PARTITIONS_PER_CHUNK)
    }

    pub fn iter(&self) -> impl Iterator<Item = &PartitionState> {
        self.0.iter().flat_map(|chunk| chunk.iter())
    }

    pub(super) fn get_mut(&mut self, index: usize) -> Option<&mut PartitionState> {
        let chunk = self.0.get_mut(index / PARTITIONS_PER_CHUNK)?;
        Arc::make_mut(chunk).get_mut(index % PARTITIONS_PER_CHUNK)
    }
}

impl Index<usize> for Partitions {
    type Output = PartitionState;

    fn index(&self, index: usize) -> &PartitionState {
        &self.0[index / PARTITIONS_PER_CHUNK][index % PARTITIONS_PER_CHUNK]
    }
}

impl Extend<PartitionState> for Partitions {
    fn extend<I: IntoIterator<Item = PartitionState>>(&mut self, partitions: I) {
        for partition in partitions {
            match self.0.last_mut().filter(|last| last.len() < PARTITIONS_PER_CHUNK) {
                Some(last) => Arc::make_mut(last).push(partition),
                None => self.0.push(Arc::new(vec![partition])),
            }
        }
    }
}

impl FromIterator<PartitionState> for Partitions {
    fn from_iter<I: IntoIterator<Item = PartitionState>>(partitions: I) -> Self {
        let mut collected = Self::default();
        collected.extend(partitions);
        collected
    }
}
