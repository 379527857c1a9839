//! The leader's side of replication. Each fetch shows a follower's progress, from which the leader derives the high
//! watermark and the ISR that it proposes to the controller.
//!
//! The leader learns the result of a proposal only from the metadata. Until the partition epoch changes, any proposal
//! made under it may still be accepted, so the high watermark waits for every replica that one of them names (Kafka's
//! maximal ISR). Lost, delayed and duplicated messages are therefore harmless.

use ringlog_common::safeguard::Safeguard;
use ringlog_metadata::{Image, IsrMember};
use ringlog_protocol::{BrokerEpoch, LeaderEpoch, NodeId, Offset, PartitionEpoch};
use ringlog_storage::EpochEnd;

use super::leadership::{FetchPosition, FollowerProgress, LeaderTransfer, Leadership, member};
use super::{LogView, Millis, PROPOSAL_RETRY_MS, Replica, ReplicaError, check_epoch};

/// The high watermark waits for a follower outside the ISR that lags by no more than this. Under steady writes the
/// follower could otherwise never reach it.
const APPROACH_MS: Millis = 200;

/// What to answer a follower.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FetchOutcome {
    /// Send the records from the follower's end offset on, with the high watermark and the log start offset.
    Records { is_in_sync: bool },
    /// The follower's last records are not the leader's, whose log has that epoch only up to here.
    Diverged(EpochEnd),
    /// The follower's end offset is outside the leader's log.
    OutOfRange,
}

impl Replica {
    fn leadership(&self) -> Result<&Leadership, ReplicaError> {
        self.leadership.as_ref().ok_or(ReplicaError::NotLeader)
    }

    /// Whether a write with `acks=all` may be appended.
    #[inline]
    pub fn check_replicable(&self) -> Result<(), ReplicaError> {
        let leadership = self.leadership()?;
        if leadership.transfer != LeaderTransfer::Idle {
            return Err(ReplicaError::NotLeader);
        }
        leadership.check_in_sync()
    }

    /// Whether a write with `acks=1` may be appended.
    pub fn is_writable(&self) -> bool {
        self.check_replicable() != Err(ReplicaError::NotLeader)
    }

    /// The result of a write with `acks=all` that ends at `end_offset`, or `None` while it has to wait. A former
    /// leader's high watermark keeps rising, but over records that may be the new leader's.
    #[inline]
    pub fn replication_result(&self, end_offset: Offset) -> Option<Result<(), ReplicaError>> {
        match &self.leadership {
            None if Safeguard::FailWaitingWrites.is_enabled() => Some(Err(ReplicaError::NotLeader)),
            _ if self.high_watermark >= end_offset => Some(Ok(())),
            leadership => leadership.as_ref()?.check_in_sync().err().map(Err),
        }
    }

    /// The high watermark, once it cannot be below one that an earlier leader has returned (KIP-207).
    pub fn latest_offset(&self) -> Result<Offset, ReplicaError> {
        let first_offset = self.leadership()?.first_offset;
        if Safeguard::WithholdEndOffset.is_enabled() && self.high_watermark < first_offset {
            return Err(ReplicaError::OffsetNotAvailable);
        }
        Ok(self.high_watermark)
    }

    /// For a leader, the higher of its high watermark and the start of its epoch. For any other replica, 0.
    pub(super) fn trusted_offset(&self) -> Offset {
        self.leadership.as_ref().map_or(Offset(0), |it| it.first_offset.max(self.high_watermark))
    }

    /// The lowest log start offset among the replicas that could become the leader.
    pub fn low_watermark(&self, start_offset: Offset) -> Result<Offset, ReplicaError> {
        let in_sync = self.leadership()?.followers.iter().filter(|it| it.may_be_in_sync);
        Ok(in_sync.fold(start_offset, |lowest, follower| lowest.min(follower.start_offset)))
    }

    /// The leader has appended the records at `offsets`.
    #[inline]
    pub fn appended(&mut self, offsets: std::ops::Range<Offset>, now: Millis) {
        let followers = self.leadership.iter_mut().flat_map(|it| &mut it.followers);
        for follower in followers.filter(|follower| follower.end_offset == offsets.start) {
            follower.caught_up_at = now;
        }
        self.advance(offsets.end);
    }

    /// Keeps the high watermark from passing `offset`, since the leader's own copy is not safe beyond that.
    #[inline]
    pub fn limit_to(&mut self, offset: Offset, end_offset: Offset) {
        self.committable_offset = offset;
        self.advance(end_offset);
    }

    /// Takes in a fetch by node `node_id`, in its incarnation `broker_epoch`.
    pub fn fetched_by(
        &mut self,
        (node_id, broker_epoch): (NodeId, BrokerEpoch),
        position: FetchPosition,
        log: LogView<'_>,
        now: Millis,
    ) -> Result<FetchOutcome, ReplicaError> {
        if Safeguard::FenceFetches.is_enabled() {
            check_epoch(position.leader_epoch, self.leader_epoch)?;
        }
        let followers = &mut self.leadership.as_mut().ok_or(ReplicaError::NotLeader)?.followers;
        let follower = followers.iter_mut().find(|follower| follower.node_id == node_id);
        let follower = follower.ok_or(ReplicaError::NotFollower)?;
        if Safeguard::RefuseStaleReplicas.is_enabled() && broker_epoch < follower.broker_epoch {
            return Err(ReplicaError::NotFollower);
        }
        if broker_epoch != follower.broker_epoch {
            // The new incarnation may have lost records that the earlier one had.
            follower.broker_epoch = broker_epoch;
            (follower.start_offset, follower.end_offset) = (Offset::NONE, Offset::NONE);
        }

        if position.last_epoch != LeaderEpoch::NONE {
            let shared = log.epochs.end_of(position.last_epoch, log.end_offset);
            let shared = shared.ok_or(ReplicaError::UnknownEpoch)?;
            if shared.epoch < position.last_epoch || shared.end_offset < position.end_offset {
                return Ok(FetchOutcome::Diverged(shared));
            }
        }
        if !(log.start_offset..=log.end_offset).contains(&position.end_offset) {
            return Ok(FetchOutcome::OutOfRange);
        }
        follower.record_fetch(position, log.end_offset, now);
        let is_in_sync = follower.may_be_in_sync;
        self.advance(log.end_offset);
        Ok(FetchOutcome::Records { is_in_sync })
    }

    /// The leader's log has failed, so another in-sync replica should lead.
    pub fn resign(&mut self) {
        if let Some(leadership) = self.leadership.as_mut().filter(|it| it.in_sync > 1) {
            leadership.is_resigning = true;
        }
    }

    /// The ISR to ask for now, if any, with the partition epoch that it builds on and whether the
    /// successor may take over.
    pub(super) fn next_isr(
        &mut self,
        image: &Image,
        end_offset: Offset,
        now: Millis,
    ) -> Option<(PartitionEpoch, Vec<IsrMember>, bool)> {
        let leadership = self.leadership.as_mut()?;
        let mut has_changed = leadership.is_resigning && leadership.proposed_at.is_none();
        has_changed |= leadership.update_transfer(end_offset, now);
        for follower in &mut leadership.followers {
            let is_lagging =
                follower.end_offset != end_offset && now - follower.caught_up_at > self.lag_max_ms;
            let is_eligible =
                follower.is_eligible(image) || !Safeguard::RefuseStaleReplicas.is_enabled();
            follower.is_approaching = is_eligible
                && follower.end_offset != Offset::NONE
                && now - follower.caught_up_at <= APPROACH_MS;
            let may_join = follower.end_offset >= self.high_watermark
                && (follower.end_offset >= leadership.first_offset
                    || !Safeguard::RejoinAtEpochStart.is_enabled())
                && is_eligible;
            let is_wanted = !is_lagging && (follower.is_in_sync || may_join);
            has_changed |= std::mem::replace(&mut follower.is_wanted, is_wanted) != is_wanted;
            follower.may_be_in_sync |= is_wanted;
        }
        let is_overdue = leadership.proposed_at.is_some_and(|at| now - at >= PROPOSAL_RETRY_MS);
        if !has_changed && !is_overdue {
            return None;
        }
        leadership.proposed_at = Some(now);

        let wanted = leadership.followers.iter().filter(|follower| follower.is_wanted);
        let mut isr: Vec<_> = wanted.map(FollowerProgress::as_member).collect();
        leadership.is_resigning &= !isr.is_empty();
        if !leadership.is_resigning {
            isr.insert(0, member(self.node_id));
        }
        Some((leadership.partition_epoch, isr, leadership.transfer == LeaderTransfer::Yielded))
    }

    #[inline]
    pub(super) fn advance(&mut self, end_offset: Offset) {
        let Some(leadership) = &self.leadership else { return };
        // With too few in sync, only what every replica has is committed. That lets retention empty full disks.
        let needs_all =
            Safeguard::HoldBelowMinimum.is_enabled() && leadership.check_in_sync().is_err();
        let own_offset = end_offset.min(self.committable_offset);
        let holding = leadership.followers.iter().filter(|it| needs_all || it.holds_watermark());
        let lowest = holding.fold(own_offset, |lowest, follower| lowest.min(follower.end_offset));
        self.high_watermark = self.high_watermark.max(lowest);
    }
}
