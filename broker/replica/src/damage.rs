//! Repair of a log that has lost records. The replica neither leads nor follows until the controller knows of the
//! damage and no hole is left before the log's end. Any other replica, leader or not, may fill a hole with records that
//! it can show to be the same.

use std::ops::Range;

use ringlog_common::safeguard::Safeguard;
use ringlog_metadata::{EPOCH_RUNS_MAX, NO_LEADER, PartitionKey, PartitionState};
use ringlog_protocol::messages::losses::FetchMissingRequest;
use ringlog_protocol::{LeaderEpoch, NodeId, Offset, batch};

use super::{LogView, Replica, Truncation};

/// What a replica can do for another that asks for missing records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RepairOffer {
    /// It has the same records at these offsets, except those that compaction has removed.
    Records(Range<Offset>),
    /// All below this offset has been deleted.
    Deleted(Offset),
    Nothing,
}

impl LogView<'_> {
    /// The holes that have records after them.
    pub fn inner_holes(&self) -> &[Range<Offset>] {
        &self.holes[..self.holes.partition_point(|hole| hole.start < self.end_offset)]
    }

    fn has(&self, offset: Offset, epoch: LeaderEpoch) -> bool {
        (self.start_offset..self.end_offset).contains(&offset)
            && epoch != LeaderEpoch::NONE
            && self.epochs.at(offset) == epoch
            && !self.holes.iter().any(|hole| hole.contains(&offset))
    }

    /// How far it is known to agree with a log that has records of `epochs`, up to the last of those records. Two logs
    /// that have had the same epoch are both prefixes of its leader's log, even if their records of it do not overlap.
    fn agreed_offset(&self, epochs: &[LeaderEpoch]) -> Offset {
        let shared = epochs.iter().take(EPOCH_RUNS_MAX).filter_map(|&epoch| {
            self.epochs
                .end_of(epoch, self.end_offset)
                .filter(|own| own.epoch == epoch && self.epochs.at(own.end_offset - 1) == epoch)
        });
        shared.map(|own| own.end_offset).max().unwrap_or(Offset(0))
    }
}

impl Replica {
    /// Returns the replica that replaces this one after its log was reopened, and may have turned out to lack records.
    pub fn successor(&self, log: LogView<'_>) -> Self {
        let high_watermark = self.high_watermark.clamp(log.start_offset, log.end_offset);
        let new = Self::new(self.key, self.node_id, self.lag_max_ms, high_watermark);
        Self { is_suspect: true, last_active_epoch: self.last_active_epoch, ..new }
    }

    /// Decides whether the log is fit for the role that `state` gives it.
    pub(super) fn check_log(&mut self, state: &PartitionState, log: LogView<'_>) {
        let is_given_up = |hole: &Range<Offset>| match hole.start < log.end_offset {
            true => state.has_lost(hole),
            false => hole.end <= state.min_end_offset,
        };
        let is_to_lead = state.leader == self.node_id;
        let is_new = self.leader_epoch == LeaderEpoch::NONE;
        if !log.holes.is_empty() && (is_new || is_to_lead && !log.holes.iter().all(is_given_up)) {
            self.is_suspect = true;
        }
        let is_counted_on = self.is_in_sync || state.eligible.contains(&self.node_id);
        let is_forgotten = state.leader_epoch > self.last_active_epoch
            || !Safeguard::FenceDamagedReplica.is_enabled();
        self.is_suspect &= (is_counted_on || !is_forgotten) && Safeguard::ReportDamage.is_enabled();
        self.has_inner_holes = !log.inner_holes().is_empty() && !is_to_lead;
        if !self.is_suspect && !self.has_inner_holes {
            self.last_active_epoch = state.leader_epoch;
        }
    }

    /// Whether to forget the log's holes, because the replica leads or is in sync in spite of them.
    pub fn gives_up_holes(&self) -> bool {
        self.is_in_sync && !self.is_suspect && !self.has_inner_holes
    }

    /// Whether it is to ask the other replicas for records.
    pub fn is_repairing(&self) -> bool {
        self.has_inner_holes
    }

    /// The replicas that are worth asking, the leader first. Without a leader that is all of them, again and again,
    /// since one that had nothing may since have filled its own holes.
    pub fn repair_sources(&self, state: &PartitionState) -> Vec<NodeId> {
        let may_have =
            |id| [id, NO_LEADER].contains(&self.leader) || !self.lacking.contains_key(&id);
        let is_worth_asking = |&id: &NodeId| id != self.node_id && may_have(id);
        let mut sources: Vec<_> = state.replicas.iter().copied().filter(is_worth_asking).collect();
        sources.sort_by_key(|&id| id != self.leader);
        sources
    }

    /// The request for `offsets`, which run to the end of a hole. The log's epochs were read from its batches from
    /// `listed_offset` on, and so may lack an epoch that began in a hole there.
    pub fn request_for(
        &self,
        offsets: Range<Offset>,
        log: LogView<'_>,
        listed_offset: Offset,
    ) -> FetchMissingRequest {
        let PartitionKey { topic_id, index } = self.key;
        let (first_epoch, next_epoch) = (log.epochs.at(offsets.start), log.epochs.at(offsets.end));
        let end =
            log.epochs.end_of(first_epoch, log.end_offset).map_or(Offset(0), |it| it.end_offset);
        let later_runs =
            if offsets.end < log.end_offset { log.runs_from(offsets.end + 1) } else { Vec::new() };
        FetchMissingRequest {
            topic_id,
            partition: index,
            offsets: offsets.into(),
            first_epoch,
            first_epoch_end_offset: if first_epoch == next_epoch {
                end
            } else {
                end.min(listed_offset)
            },
            next_epoch,
            high_watermark: self.high_watermark,
            leader_epoch: self.leader_epoch,
            later_epochs: later_runs.iter().map(|run| run.epoch).collect(),
        }
    }

    /// A checksum of what its [offers](Self::offer) depend on. From it, the controller can tell whether a replica that
    /// had nothing for another is still as it was then.
    pub fn log_digest(&self, log: LogView<'_>) -> i32 {
        let holes = log.holes.iter().flat_map(|hole| [hole.start, hole.end]);
        let offsets =
            [log.start_offset, self.high_watermark, log.end_offset].into_iter().chain(holes);
        let bytes: Vec<_> = offsets.flat_map(|offset| offset.0.to_be_bytes()).collect();
        let last_epoch = log.epochs.at(log.end_offset - 1);
        batch::checksum(&[&bytes, &last_epoch.0.to_be_bytes()]).cast_signed()
    }

    /// What this replica can supply for `request`. Two logs that have a record of the same epoch at the same offset
    /// agree up to there.
    pub fn offer(&self, request: &FetchMissingRequest, log: LogView<'_>) -> RepairOffer {
        let Range { mut start, mut end } = request.offsets.offsets();
        // Compaction can remove an epoch from a log, but the records that a leader inherited are the committed ones.
        // That does not hold for a leader that has been replaced without knowing, nor across an unclean election.
        let is_committed = request.leader_epoch == self.leader_epoch
            && request.next_epoch >= self.unclean_epoch
            && end <= request.high_watermark.min(self.trusted_offset());
        let agrees = log.has(end, request.next_epoch)
            || is_committed
            || !Safeguard::MatchPatchByEpoch.is_enabled();
        let agreed_offset = if agrees { end } else { log.agreed_offset(&request.later_epochs) };
        let deleted_offset = log.start_offset.min(end);
        let own = log.epochs.end_of(request.first_epoch, log.end_offset);
        let had_the_same = own.as_ref().is_some_and(|own| {
            own.epoch == request.first_epoch
                && deleted_offset <= own.end_offset.min(request.first_epoch_end_offset)
        });
        if deleted_offset > start
            && (had_the_same || deleted_offset <= agreed_offset.max(request.high_watermark))
        {
            return RepairOffer::Deleted(deleted_offset);
        }
        start = start.max(log.start_offset);
        for hole in log.holes {
            if hole.contains(&start) {
                start = hole.end;
            } else if hole.start > start {
                end = end.min(hole.start);
            }
        }
        let own = own.filter(|_| log.has(start, request.first_epoch));
        let sure_offset = request.first_epoch_end_offset.max(self.high_watermark);
        let first_epoch_end = own.map_or(Offset(0), |it| it.end_offset).min(sure_offset);
        end = end.min(agreed_offset.max(first_epoch_end)).min(log.end_offset);
        if start < end { RepairOffer::Records(start..end) } else { RepairOffer::Nothing }
    }

    /// Notes that the replica that is being asked, whose log has `digest`, has nothing for `hole`. The holes are asked
    /// for in order, and that log may change meanwhile, so it is the digest at the first hole that counts.
    pub fn found_nothing(&mut self, hole: &Range<Offset>, digest: i32, log: LogView<'_>) {
        if log.holes.first().is_none_or(|first| hole.start <= first.start) {
            self.asked_digest = digest;
        }
    }

    /// Notes that `node` has no records for any of the holes. If it is the leader in `leader_epoch`, this log has
    /// diverged from the leader's, and must be truncated.
    pub fn lacked_by(
        &mut self,
        node: NodeId,
        leader_epoch: LeaderEpoch,
        log: LogView<'_>,
    ) -> Option<Truncation> {
        if self.lacking.insert(node, self.asked_digest) != Some(self.asked_digest) {
            self.proposed_at = None;
        }
        let hole = log.inner_holes().first()?;
        let is_from_leader = self.followed() == Some(node) && leader_epoch == self.leader_epoch;
        is_from_leader.then(|| Truncation::cut_at(hole.start, log))
    }
}
