//! Finds a leader when no replica is known to hold every committed record, as after a power cut.
//!
//! While a partition has no leader its replicas *stand*: each says where its log ends, and by which epochs it got there.
//! Every last known replica held all committed records before it restarted, so if even one has lost nothing, the log that
//! ends in the latest epoch, and furthest into it, holds them too. The controller therefore waits until all of those have
//! stood, and elects the longest log that [goes on from](super::lineage) the best of theirs. That gives up nothing that is
//! known to be committed, so it needs no permission. Going without a replica that has a claim does: that is an unclean
//! election.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::lineage::{Lineage, Mark};
use super::{Controller, IsrProposal};
use crate::metadata::{Image, NO_LEADER, Partition, PartitionKey};

/// How long replicas without a claim are waited for. They may have records that all the others lost, and machines that
/// lost power together do not boot together; but one that has long been dead must not keep the partition down.
pub(super) const STRAGGLER_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Ballots(BTreeMap<PartitionKey, Ballot>);

struct Ballot {
    /// The epoch without a leader, in which no log changes.
    leader_epoch: i32,
    opened_at: Duration,
    candidates: BTreeMap<i32, Candidate>,
}

struct Candidate {
    broker_epoch: i64,
    /// `None` if its log is out of service.
    log: Option<Lineage>,
}

impl Ballots {
    pub(super) fn forget_the_decided(&mut self, image: &Image) {
        self.0.retain(|&key, _| image.partition(key).is_some_and(|it| it.leader == NO_LEADER));
    }
}

impl Partition {
    /// Makes `leader`'s log the truth, whatever the others hold.
    pub(super) fn start_afresh(&mut self, leader: i32) {
        (self.leader, self.isr) = (leader, vec![leader]);
        self.eligible.clear();
        self.last_known.clear();
    }
}

impl Controller {
    /// Notes where a replica's log ends. The proposal is for the partition's present epoch, which has no leader.
    pub(super) fn stand(&mut self, node: i32, broker_epoch: i64, proposal: &IsrProposal) {
        let (key, leader_epoch) = (proposal.key(), proposal.leader_epoch);
        let open = || Ballot { leader_epoch, opened_at: self.age, candidates: BTreeMap::new() };
        let ballot = self.ballots.0.entry(key).or_insert_with(open);
        if ballot.leader_epoch != leader_epoch {
            *ballot = open();
        }
        ballot.candidates.insert(node, Candidate { broker_epoch, log: Lineage::of(proposal) });
        self.change_all(vec![key], |_| {});
    }

    /// Gives `next`, which has no live replica that is in sync or eligible, a leader if the time has come.
    pub(super) fn recover(&self, key: PartitionKey, next: &mut Partition, may_be_unclean: bool) {
        let Some(longest) = self.longest_log(key, next) else { return };
        let log_end = |id| self.log_end(key, next, id);
        let live = || next.replicas.iter().copied().filter(|&id| self.image.is_active(id));
        let all_live_stood = live().all(|id| log_end(id).is_some());
        let all_claims_stood = next.eligible.is_empty()
            && !next.last_known.is_empty()
            && next.last_known.iter().all(|&id| log_end(id).flatten().is_some());
        let is_awaited = |&id: &i32| self.image.broker(id).is_some() && log_end(id).is_none();
        let has_waited = !next.replicas.iter().any(is_awaited)
            || self.ballot(key, next).is_some_and(|it| self.age >= it.opened_at + STRAGGLER_WAIT);
        let is_only_copy = next.replicas.len() == 1 && next.last_known == next.replicas;

        if is_only_copy || (all_claims_stood && has_waited) {
            (next.leader, next.isr) = (longest, vec![longest]);
        } else if may_be_unclean && (all_live_stood || has_waited || live().count() == 1) {
            next.start_afresh(longest);
        }
    }

    /// The live replica with the longest log, of those that cannot be shown to have left the committed history. Those
    /// that have not stood come last, and those with a claim first of them.
    pub(super) fn longest_log(&self, key: PartitionKey, partition: &Partition) -> Option<i32> {
        let has_claim = |id| partition.last_known.contains(&id);
        let log = |id| self.candidate(key, partition, id).map(|candidate| candidate.log.as_ref());
        let logs = || partition.replicas.iter().filter_map(|&id| Some((id, log(id)??)));
        // A log with a record of the last leader's is a beginning of that one's log, and so as good as one with a claim.
        let claims = logs()
            .filter(|(id, log)| has_claim(*id) || log.end.epoch == partition.leader_epoch - 1);
        let claimed = claims.map(|(_, log)| log.end).max();
        // Several logs may go on from there in different ways, and then a high watermark can tell which was committed.
        let heirs = logs().filter(|(_, log)| claimed.is_none_or(|mark| log.reaches(mark)));
        let proven = heirs.map(|(_, log)| log.committed()).max().max(claimed);

        let is_sound = |log: &Lineage| proven.is_none_or(|mark| log.reaches(mark));
        let is_fit = |&id: &i32| {
            self.image.is_active(id) && log(id).is_none_or(|it| it.is_some_and(is_sound))
        };
        let fit = partition.replicas.iter().copied().filter(is_fit);
        fit.min_by_key(|&id| Reverse((self.log_end(key, partition, id), has_claim(id))))
    }

    /// `None` if the replica has not stood, and `Some(None)` if its log is out of service.
    fn log_end(&self, key: PartitionKey, partition: &Partition, id: i32) -> Option<Option<Mark>> {
        Some(self.candidate(key, partition, id)?.log.as_ref().map(|log| log.end))
    }

    fn ballot(&self, key: PartitionKey, partition: &Partition) -> Option<&Ballot> {
        self.ballots.0.get(&key).filter(|ballot| ballot.leader_epoch == partition.leader_epoch)
    }

    /// What a live replica has said, unless it has restarted since.
    fn candidate(&self, key: PartitionKey, partition: &Partition, id: i32) -> Option<&Candidate> {
        let candidate = self.ballot(key, partition)?.candidates.get(&id)?;
        self.incarnation(id, candidate.broker_epoch).ok()?.is_active().then_some(candidate)
    }
}
