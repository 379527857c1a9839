//! What a replica proposes to the controller for its partition, as in Kafka's AlterPartition.

use ringlog_protocol::{BrokerEpoch, LeaderEpoch, NodeId, Offset, PartitionEpoch, wire_structs};
use uuid::Uuid;

use crate::{OffsetRange, PartitionKey};

/// A replica reports the epochs from its high watermark on, which are seldom more than two. The bound keeps a node's
/// proposals for all its partitions within one message.
pub const EPOCH_RUNS_MAX: usize = 32;

wire_structs! {
    pub struct IsrProposal {
        topic_id: Uuid,
        index: i32,
        leader_epoch: LeaderEpoch,
        partition_epoch: PartitionEpoch,
        /// A list without the sender means that the sender's log has failed. An empty list for a partition without a
        /// leader is a report of the sender's log, for an election.
        isr: Vec<IsrMember>,
        /// For an election: the leader epoch of the replica's last record.
        log_epoch: LeaderEpoch = LeaderEpoch::NONE,
        /// For an election: where its log ends, or -1 if that is out of service.
        log_end_offset: Offset = Offset::NONE,
        /// For an election: how far it knows its log to be committed.
        high_watermark: Offset [0.., tag 0],
        /// For an election: the epochs of its last committed record and of all after it, the latest first.
        log_epochs: Vec<EpochRun> [0.., tag 1],
        /// For an election: the offsets that its log has lost, before its end or after.
        holes: Vec<OffsetRange> [0.., tag 2],
        /// For an election: the replicas that it has asked for the lost offsets, and that do not have them.
        lacking: Vec<NodeId> [0.., tag 3],
        /// The sender's log may lack records that it had reported having.
        is_damaged: bool [0.., tag 4],
        /// Committed offsets that the sender would have to truncate to follow the leader. The fields for an election
        /// are filled in too.
        disputed: Vec<OffsetRange> [0.., tag 5],
        /// From a leader: the successor has all its records, and the leader has stopped taking writes.
        yields: bool [0.., tag 6],
        /// For an election: the digest with which it now answers a replica that asks it for lost offsets.
        log_digest: i32 [0.., tag 7],
        /// For an election: the digest with which each of `lacking` answered.
        lacking_digests: Vec<i32> [0.., tag 8],
    }

    /// The records of one leader epoch.
    pub struct EpochRun {
        epoch: LeaderEpoch,
        start_offset: Offset,
    }

    pub struct IsrMember {
        node_id: NodeId,
        /// The epoch of the incarnation that caught up. It only matters for a member that is joining.
        broker_epoch: BrokerEpoch = BrokerEpoch::NONE,
    }

}

impl IsrProposal {
    pub fn key(&self) -> PartitionKey {
        PartitionKey { topic_id: self.topic_id, index: self.index }
    }
}
