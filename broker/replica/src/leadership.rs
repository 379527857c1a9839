//! The state that a leader keeps for one leader epoch: the progress of each follower, and any leadership transfer.

use ringlog_common::safeguard::Safeguard;
use ringlog_metadata::{Image, IsrMember, NO_LEADER, PartitionState};
use ringlog_protocol::{BrokerEpoch, LeaderEpoch, NodeId, Offset, PartitionEpoch};

use super::ReplicaError;

/// Milliseconds on a clock that never goes back.
pub type Millis = i64;

/// During a leadership transfer, the leader takes writes again if its successor has not fetched for this long.
const SUCCESSOR_TIMEOUT_MS: Millis = 1000;

/// Where a follower's log ends, as its fetch says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FetchPosition {
    /// The epoch in which it believes that it follows.
    pub leader_epoch: LeaderEpoch,
    pub start_offset: Offset,
    pub end_offset: Offset,
    /// The epoch of its last record.
    pub last_epoch: LeaderEpoch,
}

pub(super) struct Leadership {
    /// Where the log ended when this leadership began.
    pub first_offset: Offset,
    pub partition_epoch: PartitionEpoch,
    /// `min.insync.replicas`, but no more than there are replicas.
    pub required: usize,
    pub in_sync: usize,
    pub followers: Vec<FollowerProgress>,
    /// When the last proposal under `partition_epoch` was made.
    pub proposed_at: Option<Millis>,
    pub is_resigning: bool,
    pub successor: NodeId,
    pub transfer: LeaderTransfer,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum LeaderTransfer {
    /// There is no successor, or it is not fetching.
    Idle,
    /// No writes are taken, so that the successor catches up.
    Draining,
    /// The controller may make the successor the leader at any moment.
    Yielded,
}

pub(super) struct FollowerProgress {
    pub node_id: NodeId,
    pub broker_epoch: BrokerEpoch,
    pub start_offset: Offset,
    pub end_offset: Offset,
    /// The last moment of which the follower is known to have every record.
    pub caught_up_at: Millis,
    /// When it last fetched, and where the leader's log ended then.
    pub last_fetch: (Millis, Offset),
    /// Whether it is in the ISR of the metadata.
    pub is_in_sync: bool,
    /// Whether it is in the last proposed ISR.
    pub is_wanted: bool,
    /// Whether it is in any ISR that the controller may yet accept.
    pub may_be_in_sync: bool,
    pub is_approaching: bool,
}

impl Leadership {
    pub(super) fn new(first_offset: Offset) -> Self {
        Self {
            first_offset,
            partition_epoch: PartitionEpoch::NONE,
            required: 1,
            in_sync: 1,
            followers: Vec::new(),
            proposed_at: None,
            is_resigning: false,
            successor: NO_LEADER,
            transfer: LeaderTransfer::Idle,
        }
    }

    pub(super) fn update(&mut self, state: &PartitionState, now: Millis) {
        self.required = state.min_isr as usize;
        if std::mem::replace(&mut self.partition_epoch, state.partition_epoch)
            == state.partition_epoch
        {
            return;
        }
        (self.in_sync, self.proposed_at) = (state.isr.len(), None);
        self.successor = state.successor;
        self.transfer = if state.successor == NO_LEADER {
            LeaderTransfer::Idle
        } else {
            LeaderTransfer::Draining
        };
        self.followers.retain(|follower| state.replicas.contains(&follower.node_id));
        for &node_id in state.replicas.iter().filter(|&&node_id| node_id != state.leader) {
            if self.followers.iter().all(|follower| follower.node_id != node_id) {
                self.followers.push(FollowerProgress::unknown(node_id, now));
            }
        }
        for follower in &mut self.followers {
            let is_in_sync = state.isr.contains(&follower.node_id);
            if follower.is_in_sync && !is_in_sync {
                // Whatever removed it from the ISR, it must fetch again before it may return.
                follower.end_offset = Offset::NONE;
            }
            follower.is_in_sync = is_in_sync;
            (follower.is_wanted, follower.may_be_in_sync) = (is_in_sync, is_in_sync);
        }
    }

    #[inline]
    pub(super) fn is_idle(&self, end_offset: Offset) -> bool {
        let is_idle = |follower: &FollowerProgress| match follower.is_in_sync {
            true => follower.end_offset == end_offset,
            false => follower.end_offset == Offset::NONE && !follower.is_approaching,
        };
        self.proposed_at.is_none()
            && !self.is_resigning
            && self.successor == NO_LEADER
            && self.followers.iter().all(is_idle)
    }

    /// Returns whether the successor has just caught up.
    pub fn update_transfer(&mut self, end_offset: Offset, now: Millis) -> bool {
        let successor = self.followers.iter().find(|follower| follower.node_id == self.successor);
        let Some(successor) = successor.filter(|_| self.transfer != LeaderTransfer::Yielded) else {
            return false;
        };
        self.transfer = if successor.end_offset == end_offset {
            LeaderTransfer::Yielded
        } else if now - successor.last_fetch.0 <= SUCCESSOR_TIMEOUT_MS {
            LeaderTransfer::Draining
        } else {
            LeaderTransfer::Idle
        };
        self.transfer == LeaderTransfer::Yielded
    }

    pub fn check_in_sync(&self) -> Result<(), ReplicaError> {
        let Self { in_sync, required, .. } = *self;
        if in_sync < required {
            Err(ReplicaError::TooFewInSync { in_sync, required })
        } else {
            Ok(())
        }
    }
}

impl FollowerProgress {
    pub fn unknown(node_id: NodeId, now: Millis) -> Self {
        Self {
            node_id,
            broker_epoch: BrokerEpoch::NONE,
            start_offset: Offset::NONE,
            end_offset: Offset::NONE,
            caught_up_at: now,
            last_fetch: (now, Offset::MAX),
            is_in_sync: false,
            is_wanted: false,
            may_be_in_sync: false,
            is_approaching: false,
        }
    }

    /// Under steady writes a follower never has the very last record, so having all that there was
    /// at its previous fetch counts too.
    pub fn record_fetch(&mut self, position: FetchPosition, log_end_offset: Offset, now: Millis) {
        // Within an epoch a follower loses nothing that it has reported, so a lower offset is from an older fetch.
        self.start_offset = self.start_offset.max(position.start_offset);
        self.end_offset = self.end_offset.max(position.end_offset);
        for (at, end_offset) in [self.last_fetch, (now, log_end_offset)] {
            if self.end_offset >= end_offset {
                self.caught_up_at = self.caught_up_at.max(at);
            }
        }
        self.last_fetch = (now, log_end_offset);
    }

    pub fn as_member(&self) -> IsrMember {
        let broker_epoch = if self.is_in_sync { BrokerEpoch::NONE } else { self.broker_epoch };
        IsrMember { node_id: self.node_id, broker_epoch }
    }

    pub fn holds_watermark(&self) -> bool {
        self.is_in_sync
            || Safeguard::CountPendingReplicas.is_enabled()
                && (self.may_be_in_sync || self.is_approaching)
    }

    /// Whether the incarnation that fetched is one that the controller would accept into the ISR.
    pub fn is_eligible(&self, image: &Image) -> bool {
        image.can_join_isr(self.node_id)
            && image.broker(self.node_id).is_some_and(|broker| broker.epoch == self.broker_epoch)
    }
}

/// A replica that is in the ISR already, and so needs no broker epoch.
pub(super) fn member(node_id: NodeId) -> IsrMember {
    IsrMember { node_id, broker_epoch: BrokerEpoch::NONE }
}
