//! What a follower's session asks for, and gets.

use ringlog_metadata::PartitionKey;
use ringlog_protocol::{BrokerEpoch, NodeId, Offset};
use ringlog_replica::FetchPosition;
use ringlog_storage::EpochEnd;

use super::part::Wanted;
use crate::payload::Payload;

/// What a follower wants of one partition.
#[derive(Clone, Copy)]
pub struct FollowerRead {
    pub key: PartitionKey,
    /// Its node id and broker epoch.
    pub follower: (NodeId, BrokerEpoch),
    pub position: FetchPosition,
    pub max_bytes: usize,
    pub rank: u64,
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

impl Wanted for FollowerRead {
    type Found = FollowerReadResult;

    /// A read tells the leader that the follower is alive.
    const READS_AHEAD: bool = false;

    fn key(&self) -> PartitionKey {
        self.key
    }

    fn rank(&self) -> u64 {
        self.rank
    }

    fn moves_reader(found: &FollowerReadResult) -> bool {
        !matches!(found.content, FollowerData::Records(Payload::Nothing))
    }
}
