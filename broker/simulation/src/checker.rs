//! Checks the safety properties as the simulation runs. For each partition, the checker keeps every record that any
//! replica has had below its high watermark, and compares all replicas with that one history.

use std::collections::BTreeMap;
use std::ops::Range;

use ringlog_metadata::{IsrProposal, NO_LEADER, PartitionKey, PartitionState};
use ringlog_protocol::{LeaderEpoch, NodeId, Offset, PartitionEpoch};

use crate::records::{Entry, NO_RECORD, Records, counting_from, each};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("node {node} leads without the committed record at offset {offset}")]
    Lost { node: NodeId, offset: Offset },
    #[error("node {node} has another record at offset {offset}, below its high watermark")]
    Diverged { node: NodeId, offset: Offset },
    #[error("node {node} acknowledged a record that is not the one committed at offset {offset}")]
    FalselyAcknowledged { node: NodeId, offset: Offset },
    #[error("node {node} gives the end offset as {offset}, after a client has seen {seen}")]
    EndWentBack { node: NodeId, offset: Offset, seen: Offset },
    #[error("nodes disagree on a state of a partition: {0:?}")]
    SplitMetadata(Box<[PartitionState; 2]>),
    #[error("term {term} has had two active controllers")]
    TwoControllers { term: i64 },
    #[error("node {node} takes a journal for damaged")]
    DamagedJournal { node: NodeId },
    #[error("node {node} gave up: {reason}")]
    Fatal { node: NodeId, reason: String },
    #[error("gave up waiting until {0}")]
    Stuck(&'static str),
}

#[derive(Default)]
pub struct StateChecker {
    histories: BTreeMap<PartitionKey, History>,
    /// The first violation, since later ones tend to follow from it.
    violation: Option<Violation>,
    /// By term: the node that led the quorum, and the run of its process.
    controllers: BTreeMap<i64, (NodeId, u32)>,
    pub acknowledged: usize,
    /// Whether committed records may be lost, provided that the metadata lists their offsets.
    pub allows_named_losses: bool,
    /// A node that may lead once without the committed records, since it cannot know that it has lost them.
    pub excused_leader: Option<NodeId>,
    /// A node whose log is of a history that has been forgotten.
    pub excused_follower: Option<NodeId>,
}

#[derive(Default)]
struct History {
    /// Each record, with the leader epoch of the replica that first had it below its watermark.
    committed: Vec<(Entry, LeaderEpoch)>,
    /// The highest end offset that a client has seen in each leader epoch.
    seen: BTreeMap<LeaderEpoch, Offset>,
    /// By partition epoch.
    states: BTreeMap<PartitionEpoch, PartitionState>,
    /// What each replica last reported about its log, by leader epoch.
    reports: BTreeMap<LeaderEpoch, BTreeMap<NodeId, IsrProposal>>,
    /// The offsets that were named as lost when an emptied log won because no other could be compared with it.
    forfeited: Vec<Range<Offset>>,
}

/// Identifies a replica in one leader epoch.
#[derive(Clone, Copy)]
pub struct ReplicaId {
    pub node: NodeId,
    pub key: PartitionKey,
    pub leader_epoch: LeaderEpoch,
}

impl StateChecker {
    pub fn report(&mut self, violation: Violation) {
        self.violation.get_or_insert(violation);
    }

    pub fn result(&self) -> Result<(), Violation> {
        self.violation.clone().map_or(Ok(()), Err)
    }

    /// The partition's history starts again.
    pub fn forget(&mut self, key: PartitionKey) {
        self.histories.remove(&key);
    }

    pub fn committed_offset(&self, key: PartitionKey) -> Offset {
        self.histories.get(&key).map_or(Offset(0), |history| Offset(history.committed.len() as i64))
    }

    /// Whether `log` has every committed record from its start on.
    pub fn is_complete(&self, key: PartitionKey, log: &Records) -> bool {
        let committed = self.histories.get(&key).map_or(&[][..], |history| &history.committed);
        let mut due = counting_from(Offset(0)).zip(committed).skip(log.offsets.start.0 as usize);
        due.all(|(offset, &(entry, _))| log.get(offset) == Some(entry))
    }

    /// A replica's high watermark has passed these records.
    pub fn on_commit(&mut self, replica_id: ReplicaId, log: &Records) {
        let ReplicaId { node, key, leader_epoch } = replica_id;
        if self.excused_follower == Some(node) {
            return;
        }
        for offset in each(log.offsets.clone()) {
            if log.is_hole(offset) || self.is_given_up(key, log, offset) {
                continue;
            }
            let committed = &mut self.history(key).committed;
            match (committed.get(offset.0 as usize), log.get(offset)) {
                (Some(&(known, _)), Some(entry)) if known == entry => {}
                (None, Some(entry)) if committed.len() == offset.0 as usize => {
                    committed.push((entry, leader_epoch));
                }
                _ => return self.report(Violation::Diverged { node, offset }),
            }
        }
    }

    /// A replica has begun to lead. It may have learned so late, when later leaders have committed
    /// more.
    pub fn on_leader(&mut self, replica_id: ReplicaId, log: &Records) {
        let ReplicaId { node, key, leader_epoch } = replica_id;
        if self.excused_leader.take_if(|excused| *excused == node).is_some() {
            self.history(key).seen.clear();
            return;
        }
        let committed = self.histories.get(&key).map_or(&[][..], |history| &history.committed);
        let missing =
            counting_from(Offset(0)).zip(committed).find(|&(offset, &(entry, committed_in))| {
                let is_due = committed_in <= leader_epoch && offset >= log.offsets.start;
                is_due && log.get(offset) != Some(entry) && !self.is_given_up(key, log, offset)
            });
        if let Some((offset, _)) = missing {
            self.report(Violation::Lost { node, offset });
        }
    }

    /// A write with `acks=all` has succeeded.
    pub fn on_acknowledgement(&mut self, replica_id: ReplicaId, offset: Offset, fingerprint: u32) {
        self.acknowledged += 1;
        let history = self.history(replica_id.key);
        history.see(replica_id.leader_epoch, offset + 1);
        if history
            .committed
            .get(offset.0 as usize)
            .is_none_or(|(known, _)| known.fingerprint != fingerprint)
        {
            self.report(Violation::FalselyAcknowledged { node: replica_id.node, offset });
        }
    }

    /// A consumer has been told the end offset. It would not ask a leader older than one it has met.
    pub fn on_end_offset(&mut self, replica_id: ReplicaId, offset: Offset) {
        let ReplicaId { node, key, leader_epoch } = replica_id;
        let history = self.history(key);
        let seen =
            history.seen.range(..=leader_epoch).map(|(_, &seen)| seen).max().unwrap_or(Offset(0));
        history.see(leader_epoch, offset);
        if offset < seen {
            self.report(Violation::EndWentBack { node, offset, seen });
        }
    }

    /// A node sends this to the controller.
    pub fn on_proposal(&mut self, node: NodeId, proposal: &IsrProposal) {
        if proposal.log_end_offset.is_known() {
            let reports = &mut self.history(proposal.key()).reports;
            reports.entry(proposal.leader_epoch).or_default().insert(node, proposal.clone());
        }
    }

    /// A node's metadata has a partition in this state.
    pub fn on_partition_state(&mut self, key: PartitionKey, state: &PartitionState) {
        let history = self.history(key);
        if !history.states.contains_key(&state.partition_epoch) {
            history.forfeited.extend(history.forfeited_by(state));
        }
        let known = history.states.entry(state.partition_epoch).or_insert_with(|| state.clone());
        if known != state {
            let both = Box::new([known.clone(), state.clone()]);
            self.report(Violation::SplitMetadata(both));
        }
    }

    pub fn on_active_controller(&mut self, term: i64, process: (NodeId, u32)) {
        if *self.controllers.entry(term).or_insert(process) != process {
            self.report(Violation::TwoControllers { term });
        }
    }

    fn is_given_up(&self, key: PartitionKey, log: &Records, offset: Offset) -> bool {
        let is_named = |history: &History| {
            offset < Offset(history.committed.len() as i64)
                && history.states.values().any(|state| state.has_lost(&(offset..offset + 1)))
        };
        let is_allowed = |history: &History| {
            self.allows_named_losses || history.forfeited.iter().any(|it| it.contains(&offset))
        };
        log.get(offset) == Some(NO_RECORD)
            && self.histories.get(&key).is_some_and(|it| is_allowed(it) && is_named(it))
    }

    fn history(&mut self, key: PartitionKey) -> &mut History {
        self.histories.entry(key).or_default()
    }
}

impl History {
    /// The offsets that `state` may give up, if it elects a last known log that damage has emptied. That log has deleted
    /// its first records and knows no epoch, and nothing shows that another log agrees with what it has deleted.
    fn forfeited_by(&self, state: &PartitionState) -> Option<Range<Offset>> {
        let (_, before) = self.states.range(..state.partition_epoch).next_back()?;
        let reports = self.reports.get(&before.leader_epoch)?;
        let winner = reports.get(&state.leader)?;
        let start = winner.log_end_offset;
        let is_elected = before.leader == NO_LEADER && before.last_known.contains(&state.leader);
        let is_emptied = start > Offset(0)
            && winner.log_epoch == LeaderEpoch::NONE
            && winner.holes.iter().any(|hole| hole.start_offset == start);
        let is_comparable = |(node, log): (&NodeId, &IsrProposal)| {
            let is_trusted = before.last_known.contains(node)
                || log.log_epoch == before.leader_epoch - 1
                || log.high_watermark >= start;
            is_trusted && log.log_epoch != LeaderEpoch::NONE && log.log_end_offset >= start
        };
        (is_elected && is_emptied && !reports.iter().any(is_comparable))
            .then_some(start..state.min_end_offset)
    }

    fn see(&mut self, leader_epoch: LeaderEpoch, offset: Offset) {
        let seen = self.seen.entry(leader_epoch).or_default();
        *seen = offset.max(*seen);
    }
}
