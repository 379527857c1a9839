//! Why a replica does not serve a request.

use std::cmp::Ordering;

use ringlog_protocol::LeaderEpoch;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplicaError {
    #[error("this broker does not lead the partition")]
    NotLeader,
    #[error("the sender does not follow the partition")]
    NotFollower,
    #[error("the client's leader epoch is out of date")]
    FencedEpoch,
    #[error("the client's leader epoch is ahead of this broker's")]
    UnknownEpoch,
    #[error("{in_sync} of the replicas are in sync, and min.insync.replicas asks for {required}")]
    TooFewInSync { in_sync: usize, required: usize },
    #[error("the new leader does not know yet how much of its log is replicated")]
    OffsetNotAvailable,
}

/// Compares the leader epoch that a request names, if it names one, with the current one.
pub fn check_epoch(named: LeaderEpoch, current: LeaderEpoch) -> Result<(), ReplicaError> {
    match named.cmp(&current) {
        _ if named == LeaderEpoch::NONE => Ok(()),
        Ordering::Less => Err(ReplicaError::FencedEpoch),
        Ordering::Greater => Err(ReplicaError::UnknownEpoch),
        Ordering::Equal => Ok(()),
    }
}
