//! Elects a leader when no replica is known to hold every committed record, as after a power failure. KIP-966 calls
//! this unclean recovery.
//!
//! While a partition has no leader, each replica reports its log's end offset and leader epochs. Every last known
//! replica held all committed records before it restarted. So if even one has lost nothing, the longest log in the
//! latest epoch holds them too. The controller therefore waits for the reports of all last known replicas, and elects
//! the longest log that [continues](super::log_summary) the best of theirs. That discards nothing known to be
//! committed, so it needs no permission. To elect without a last known or eligible replica's report is an unclean
//! election.
//!
//! A replica also reports the offsets that it knows it has lost. If the winner would lack any of those, the controller
//! waits for every replica, since one may have them. A replica that fills its own holes may then be able to fill the
//! winner's, so it also waits until none has anything to get from another. Only then does it record them as lost.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use ringlog_common::safeguard::Safeguard;
use ringlog_metadata::{IsrProposal, PartitionKey, PartitionState};
use ringlog_protocol::{BrokerEpoch, NodeId, Offset};

use super::Controller;
use super::log_summary::{LogPosition, LogSummary};
use super::recovery_state::{Recovery, ReplicaReport};

/// How long to wait for replicas that are not last known. They may have records that all the others lost, and machines
/// that lose power together do not boot together. But a dead one must not keep the partition offline.
pub(super) const OTHER_REPLICAS_WAIT: Duration = Duration::from_secs(10);

impl Controller {
    /// Stores a replica's report of its log. The report is for the partition's current epoch, which has no leader.
    pub(super) fn report_log(
        &mut self,
        node: NodeId,
        broker_epoch: BrokerEpoch,
        proposal: &IsrProposal,
    ) {
        let (key, leader_epoch) = (proposal.key(), proposal.leader_epoch);
        let open = || Recovery { leader_epoch, opened_at: self.age, reports: BTreeMap::new() };
        let recovery = self.recoveries.0.entry(key).or_insert_with(open);
        if recovery.leader_epoch != leader_epoch {
            *recovery = open();
        }
        recovery.reports.insert(node, ReplicaReport::new(broker_epoch, proposal));
        self.change_all(vec![key], |_| {});
    }

    /// Elects a leader for `next`, which has no live in-sync or eligible replica, if enough reports are in.
    pub(super) fn recover(
        &self,
        key: PartitionKey,
        next: &mut PartitionState,
        may_be_unclean: bool,
    ) {
        let Some(longest) = self.longest_log(key, next) else { return };
        let log_end = |id| self.log_end(key, next, id);
        let live = || next.replicas.iter().copied().filter(|&id| self.image.is_active(id));
        let all_live_reported = live().all(|id| log_end(id).is_some());
        let all_last_known_reported = next.eligible.is_empty()
            && !next.last_known.is_empty()
            && next.last_known.iter().all(|&id| log_end(id).flatten().is_some());
        let is_awaited = |&id: &NodeId| self.image.broker(id).is_some() && log_end(id).is_none();
        let is_overdue = self
            .recovery(key, next)
            .is_some_and(|it| self.age >= it.opened_at + OTHER_REPLICAS_WAIT);
        let has_waited = is_overdue || !next.replicas.iter().any(is_awaited);
        let is_only_copy = next.replicas.len() == 1 && next.last_known == next.replicas;

        let report = |id| self.report(key, next, id);
        let has_asked = |asker: NodeId, id: NodeId| {
            id == asker || report(asker).is_none_or(|it| it.is_done_with(id, report(id)))
        };
        let was_asked = |id| has_asked(longest, id);
        let holes_of = |id| self.log(key, next, id).into_iter().flat_map(LogSummary::inner_holes);
        // The repair of any other hole would bring the winner nothing.
        let shares_hole = |&id: &NodeId| {
            holes_of(id)
                .any(|own| holes_of(longest).any(|it| own.start < it.end && it.start < own.end))
        };
        let with_logs = || live().filter(|&id| log_end(id).flatten().is_some());
        let are_repairs_over =
            with_logs().filter(shares_hole).all(|asker| with_logs().all(|id| has_asked(asker, id)));
        let is_ruled_out = |&id: &NodeId| {
            self.image.broker(id).is_none() || log_end(id).flatten().is_some() && was_asked(id)
        };
        let has_tried_all = self.losses_if_elected(key, next, longest).is_empty()
            || next.replicas.iter().all(is_ruled_out) && are_repairs_over
            || !Safeguard::AwaitIntactCopy.is_enabled();

        if is_only_copy || (all_last_known_reported && has_waited && has_tried_all) {
            self.elect_longest(key, next, longest);
        } else if may_be_unclean
            && (all_live_reported || has_waited || live().count() == 1)
            && live().all(|id| was_asked(id) || log_end(id) == Some(None))
            && (are_repairs_over || is_overdue)
        {
            self.elect_uncleanly(key, next, longest);
        }
    }

    /// Elects `leader`, and discards whatever other replicas have that it lacks.
    pub(super) fn elect_uncleanly(
        &self,
        key: PartitionKey,
        next: &mut PartitionState,
        leader: NodeId,
    ) {
        self.elect_longest(key, next, leader);
        next.unclean_epoch = next.leader_epoch + 1;
        next.eligible.clear();
        next.last_known.clear();
    }

    /// Makes `leader` the leader, and records the offsets that are known to be lost as a result.
    fn elect_longest(&self, key: PartitionKey, next: &mut PartitionState, leader: NodeId) {
        let lost = self.losses_if_elected(key, next, leader);
        let winner = self.log(key, next, leader);
        let is_passed_over =
            |log: &LogSummary| winner.is_some_and(|it| !it.may_reach(log.committed()));
        if !lost.is_empty()
            || next.replicas.iter().filter_map(|&id| self.log(key, next, id)).any(is_passed_over)
        {
            next.unclean_epoch = next.leader_epoch + 1;
        }
        next.min_end_offset =
            lost.iter().map(|offsets| offsets.end).fold(next.min_end_offset, Offset::max);
        next.add_losses(lost);
        (next.leader, next.isr) = (leader, vec![leader]);
    }

    /// The offsets that `leader` lacks, and that it or a last known replica is known to have had.
    fn losses_if_elected(
        &self,
        key: PartitionKey,
        partition: &PartitionState,
        leader: NodeId,
    ) -> Vec<Range<Offset>> {
        let Some(winner) = self.log(key, partition, leader) else { return Vec::new() };
        let trusted = partition.last_known.iter().filter_map(|&id| self.log(key, partition, id));
        let end_offset =
            trusted.chain([winner]).map(LogSummary::former_end_offset).max().unwrap_or(Offset(0));
        let tail = Some(winner.end.offset..end_offset).filter(|tail| !tail.is_empty());
        winner.inner_holes().chain(tail).collect()
    }

    /// The live replica with the longest log, among those not shown to have diverged from the committed history.
    /// Replicas that have not reported rank last. Ties go to a last known replica.
    pub(super) fn longest_log(
        &self,
        key: PartitionKey,
        partition: &PartitionState,
    ) -> Option<NodeId> {
        let is_last_known = |id| partition.last_known.contains(&id);
        let log = |id| self.report(key, partition, id).map(|report| report.log.as_ref());
        let logs = || partition.replicas.iter().filter_map(|&id| Some((id, log(id)??)));
        let is_after_unclean_election =
            |position: &LogPosition| position.epoch >= partition.unclean_epoch;
        // A log that lacks what another knows to be committed has lost records, whatever it has written since.
        let committed = logs().map(|(_, log)| log.committed()).max();
        let committed = committed.filter(|position| {
            is_after_unclean_election(position) && Safeguard::KeepCommittedRecords.is_enabled()
        });
        let has_committed =
            |log: &LogSummary| committed.is_none_or(|position| log.may_reach(position));
        // A position without an epoch ranks below all others, so a shorter log has to be ruled out by its offset.
        let min_end_offset = logs()
            .filter(|(_, log)| has_committed(log))
            .map(|(id, log)| (id, log.committed()))
            .filter(|(id, it)| {
                !it.has_epoch() && (is_last_known(*id) || is_after_unclean_election(it))
            })
            .fold(Offset(0), |offset, (_, position)| offset.max(position.offset));
        let is_long_enough = |log: &LogSummary| log.end.offset >= min_end_offset;
        let whole = logs().filter(|(_, log)| is_long_enough(log) && has_committed(log));
        // A log with a record from the last leader is a prefix of that leader's log, and so as good as a last known
        // one.
        let trusted = whole
            .filter(|(id, log)| is_last_known(*id) || log.end.epoch == partition.leader_epoch - 1);
        let trusted_end = trusted.map(|(_, log)| log.end).max();
        // With no trusted epoch to compare, only a high watermark shows that a log has not diverged before that offset.
        let is_comparable = |log: &LogSummary| {
            let position = log.committed();
            min_end_offset == Offset(0)
                || trusted_end.is_some_and(LogPosition::has_epoch)
                || position.offset >= min_end_offset && is_after_unclean_election(&position)
        };
        // Several logs may go on from there in different ways, and then a high watermark can tell which was committed.
        let continuations = logs().filter(|(_, log)| {
            is_comparable(log) && trusted_end.is_none_or(|position| log.reaches(position))
        });
        let proven =
            continuations.map(|(_, log)| log.committed()).max().max(trusted_end).max(committed);

        let continues = |log: &LogSummary, position: LogPosition| {
            if !log.end.has_epoch() {
                // It has no record that could have diverged, and it ranks below every log that has one.
                return log.may_reach(position);
            }
            let is_conclusive = position.has_epoch() && position.offset >= min_end_offset;
            log.reaches(position) && (is_conclusive || is_comparable(log))
        };
        let is_consistent = |log: &LogSummary| {
            is_long_enough(log) && proven.is_none_or(|position| continues(log, position))
        };
        let is_fit = |&id: &NodeId| {
            self.image.is_active(id) && log(id).is_none_or(|it| it.is_some_and(is_consistent))
        };
        let fit = partition.replicas.iter().copied().filter(is_fit);
        let is_whole = |id| log(id).flatten().is_none_or(|it| it.inner_holes().next().is_none());
        fit.min_by_key(|&id| {
            Reverse((self.log_end(key, partition, id), is_whole(id), is_last_known(id)))
        })
    }

    fn log(
        &self,
        key: PartitionKey,
        partition: &PartitionState,
        id: NodeId,
    ) -> Option<&LogSummary> {
        self.report(key, partition, id)?.log.as_ref()
    }

    /// Returns `None` if the replica has not reported, and `Some(None)` if its log is offline.
    fn log_end(
        &self,
        key: PartitionKey,
        partition: &PartitionState,
        id: NodeId,
    ) -> Option<Option<LogPosition>> {
        Some(self.report(key, partition, id)?.log.as_ref().map(|log| log.end))
    }

    fn recovery(&self, key: PartitionKey, partition: &PartitionState) -> Option<&Recovery> {
        self.recoveries
            .0
            .get(&key)
            .filter(|recovery| recovery.leader_epoch == partition.leader_epoch)
    }

    /// The report of a live replica, unless it has restarted since.
    fn report(
        &self,
        key: PartitionKey,
        partition: &PartitionState,
        id: NodeId,
    ) -> Option<&ReplicaReport> {
        let report = self.recovery(key, partition)?.reports.get(&id)?;
        self.incarnation(id, report.broker_epoch).ok()?.is_active().then_some(report)
    }
}
