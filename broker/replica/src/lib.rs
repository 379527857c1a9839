//! One replica of one partition, as a state machine without I/O, like Kafka's `Partition` class. It tracks its role,
//! its followers' progress and the high watermark, proposes changes to the ISR, and decides where to truncate a
//! diverged log. Its inputs are the metadata, fetches, a view of the log and the time. The driver stores the records
//! and carries the messages.

mod damage;
mod error;
mod follower;
mod leader;
mod leadership;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::iter::successors;
use std::ops::Range;

use ringlog_common::safeguard::Safeguard;
use ringlog_metadata::{
    EPOCH_RUNS_MAX, EpochRun, Image, IsrProposal, NO_LEADER, PartitionKey, PartitionState,
    coalesced,
};
use ringlog_protocol::{LeaderEpoch, NodeId, Offset};
use ringlog_storage::Epochs;

use self::leadership::Leadership;

pub use self::damage::RepairOffer;
pub use self::error::{ReplicaError, check_epoch};
pub use self::follower::Truncation;
pub use self::leader::FetchOutcome;
pub use self::leadership::{FetchPosition, Millis};

/// How long a proposal may go without effect before it is made again.
pub const PROPOSAL_RETRY_MS: Millis = 500;

/// How the client id of a follower's connection begins.
pub const FOLLOWER_ID_PREFIX: &str = "follower-";

/// A log, as far as replication needs to know it.
#[derive(Clone, Copy)]
pub struct LogView<'a> {
    pub start_offset: Offset,
    pub end_offset: Offset,
    /// All below it survives a power failure.
    pub synced_offset: Offset,
    pub epochs: &'a Epochs,
    /// The offsets that it once held and has lost, in order. The last may lie beyond its end.
    pub holes: &'a [Range<Offset>],
}

impl<'a> LogView<'a> {
    /// A log that starts at 0, is synced and has lost nothing.
    pub fn whole(end_offset: Offset, epochs: &'a Epochs) -> Self {
        Self { start_offset: Offset(0), end_offset, synced_offset: end_offset, epochs, holes: &[] }
    }
}

impl LogView<'_> {
    /// The epochs of the record before `offset` and of all after it, the latest first.
    fn runs_from(self, offset: Offset) -> Vec<EpochRun> {
        let run_before = |end_offset: Offset| {
            let epoch =
                Some(self.epochs.at(end_offset - 1)).filter(|&epoch| epoch != LeaderEpoch::NONE)?;
            let earlier = self.epochs.end_of(epoch - 1, end_offset);
            Some(EpochRun { epoch, start_offset: earlier.map_or(Offset(0), |it| it.end_offset) })
        };
        let runs = successors(run_before(self.end_offset), |later| {
            run_before(later.start_offset).filter(|_| later.start_offset >= offset)
        });
        runs.take(EPOCH_RUNS_MAX).collect()
    }
}

pub struct Replica {
    key: PartitionKey,
    node_id: NodeId,
    /// `replica.lag.time.max.ms`.
    lag_max_ms: Millis,
    leader: NodeId,
    leader_epoch: LeaderEpoch,
    /// All below it is on every in-sync replica.
    high_watermark: Offset,
    /// How far its own copy is as safe as the settings ask.
    committable_offset: Offset,
    leadership: Option<Leadership>,
    /// When it last sent the controller a report about its log, in this state of the partition.
    proposed_at: Option<Millis>,
    is_in_sync: bool,
    /// The offsets below this one are not to be given out, even if the log lacks them.
    min_end_offset: Offset,
    /// Records of earlier epochs may belong to a history that an unclean election has discarded.
    unclean_epoch: LeaderEpoch,
    /// The high watermark in the last response from the leader of this epoch.
    leader_high_watermark: Offset,
    /// Until when its last sync is recent enough for it to join the ISR.
    synced_until: Millis,
    /// Whether the log may lack records that the controller or a leader relies on it to have.
    is_suspect: bool,
    has_inner_holes: bool,
    /// The last leader epoch in which this process may have told a leader how far the log reaches.
    last_active_epoch: LeaderEpoch,
    /// The replicas that have nothing to fill its holes with, in this epoch, and the digests of their logs then.
    lacking: BTreeMap<NodeId, i32>,
    /// The digest of the log that last had nothing for the first hole.
    asked_digest: i32,
    /// Committed offsets that the leader of this epoch lacks.
    disputed: Option<Range<Offset>>,
    /// The disputed offsets that the controller has since recorded as lost.
    confirmed_lost: Option<Range<Offset>>,
}

impl Replica {
    /// A replica without a role. `high_watermark` is the last that was stored with its log.
    pub fn new(
        key: PartitionKey,
        node_id: NodeId,
        lag_max_ms: Millis,
        high_watermark: Offset,
    ) -> Self {
        Self {
            key,
            node_id,
            lag_max_ms,
            leader: NO_LEADER,
            leader_epoch: LeaderEpoch::NONE,
            high_watermark,
            committable_offset: Offset::MAX,
            leadership: None,
            proposed_at: None,
            is_in_sync: false,
            min_end_offset: Offset(0),
            unclean_epoch: LeaderEpoch::NONE,
            leader_high_watermark: Offset(0),
            synced_until: Millis::MIN,
            is_suspect: false,
            has_inner_holes: false,
            last_active_epoch: LeaderEpoch::NONE,
            lacking: BTreeMap::new(),
            asked_digest: 0,
            disputed: None,
            confirmed_lost: None,
        }
    }

    /// One like this, but without a role.
    pub fn without_role(&self) -> Self {
        Self::new(self.key, self.node_id, self.lag_max_ms, self.high_watermark)
    }

    /// Takes the role that the metadata gives, if the log is fit for it. If that is to lead, the
    /// driver must then begin the epoch in the log, and make it reach the [floor](Self::min_next_offset).
    pub fn assign(&mut self, state: &PartitionState, log: LogView<'_>, now: Millis) {
        if state.leader_epoch != self.leader_epoch {
            (self.leadership, self.disputed, self.confirmed_lost) = (None, None, None);
            (self.leader_high_watermark, self.synced_until) = (Offset(0), Millis::MIN);
            self.lacking.clear();
        }
        if let Some(offsets) = self.disputed.take_if(|offsets| state.has_lost(offsets)) {
            self.confirmed_lost = Some(offsets);
        }
        self.is_in_sync = state.isr.contains(&self.node_id);
        self.unclean_epoch = state.unclean_epoch;
        self.check_log(state, log);
        (self.leader, self.leader_epoch) = (state.leader, state.leader_epoch);
        (self.proposed_at, self.min_end_offset) = (None, state.min_end_offset);
        if state.leader == self.node_id && !self.is_suspect {
            let first_offset = log.end_offset.max(self.min_next_offset());
            let leadership = self.leadership.get_or_insert_with(|| Leadership::new(first_offset));
            leadership.update(state, now);
            self.advance(log.end_offset);
        } else {
            self.leadership = None;
        }
    }

    /// The lowest offset that a leader may give to a new record.
    pub fn min_next_offset(&self) -> Offset {
        if Safeguard::SkipLostOffsets.is_enabled() { self.min_end_offset } else { Offset(0) }
    }

    /// The replica has left this node, or the node is stopping.
    pub fn retire(&mut self) {
        (self.leader, self.leadership, self.has_inner_holes) = (NO_LEADER, None, false);
    }

    pub fn is_leader(&self) -> bool {
        self.leadership.is_some()
    }

    /// Whether the metadata lists it in the ISR.
    pub fn is_in_sync(&self) -> bool {
        self.is_in_sync
    }

    /// The node to fetch from, if another one leads and the log can be added to.
    pub fn source(&self) -> Option<NodeId> {
        self.followed().filter(|_| !self.has_inner_holes)
    }

    /// The leader, if it is another node and this replica may follow it.
    #[inline]
    fn followed(&self) -> Option<NodeId> {
        let is_another = self.leader != NO_LEADER && self.leader != self.node_id;
        (is_another && !self.is_suspect).then_some(self.leader)
    }

    pub fn leader_epoch(&self) -> LeaderEpoch {
        self.leader_epoch
    }

    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    /// Whether [`propose`](Self::propose) will return nothing until another input arrives.
    #[inline]
    pub fn is_idle(&self, end_offset: Offset) -> bool {
        match &self.leadership {
            Some(leadership) => leadership.is_idle(end_offset),
            None => self.leader != NO_LEADER && !self.is_suspect && self.disputed.is_none(),
        }
    }

    /// The proposal to send to the controller now. A leader proposes a new ISR. Another replica reports its log, if
    /// there is no leader or records are missing. Call it after a fetch from outside the ISR, and periodically while it
    /// may have a proposal. It may advance the high watermark.
    pub fn propose(&mut self, image: &Image, log: LogView<'_>, now: Millis) -> Option<IsrProposal> {
        let PartitionKey { topic_id, index } = self.key;
        let leader_epoch = self.leader_epoch;
        let blank = IsrProposal { topic_id, index, leader_epoch, ..Default::default() };
        if self.leadership.is_none() {
            let is_recent = self.proposed_at.is_some_and(|at| now - at < PROPOSAL_RETRY_MS);
            if is_recent || self.is_idle(log.end_offset) {
                return None;
            }
            self.proposed_at = Some(now);
            if !self.is_suspect {
                return Some(self.describe(log, blank));
            }
            // A controller of the first release ignores `is_damaged`, and reads this as a report of an offline log.
            let state = image.partition(self.key);
            let report =
                state.and_then(|state| proposal_without_log(self.key, self.node_id, state));
            return Some(IsrProposal { leader_epoch, is_damaged: true, ..report.unwrap_or(blank) });
        }
        let wanted = self.next_isr(image, log.end_offset, now);
        self.advance(log.end_offset);
        wanted.map(|(partition_epoch, isr, yields)| IsrProposal {
            partition_epoch,
            isr,
            yields,
            ..blank
        })
    }

    fn describe(&self, log: LogView<'_>, blank: IsrProposal) -> IsrProposal {
        let mut described = IsrProposal {
            log_epoch: self.position(log).last_epoch,
            log_end_offset: log.end_offset,
            holes: coalesced(log.holes.iter().cloned()),
            log_digest: self.log_digest(log),
            lacking: self.lacking.keys().copied().collect(),
            lacking_digests: self.lacking.values().copied().collect(),
            disputed: coalesced(self.disputed.clone()),
            ..blank
        };
        if Safeguard::ReportLogEpochs.is_enabled() {
            described.high_watermark = self.high_watermark;
            described.log_epochs = log.runs_from(self.high_watermark);
        }
        described
    }
}

/// The proposal of a node whose log is offline. It asks that the other in-sync replicas, or else an eligible one,
/// continue without it, or that an election not wait for it.
pub fn proposal_without_log(
    key: PartitionKey,
    node_id: NodeId,
    state: &PartitionState,
) -> Option<IsrProposal> {
    let PartitionKey { topic_id, index } = key;
    let PartitionState { leader, leader_epoch, partition_epoch, .. } = *state;
    let is_waited_for = leader != NO_LEADER && state.isr.contains(&node_id);
    let others = state.isr.iter().filter(|&&member| is_waited_for && member != node_id);
    let isr: Vec<_> = others.map(|&node_id| leadership::member(node_id)).collect();
    let blank = IsrProposal { topic_id, index, leader_epoch, ..Default::default() };
    let has_successor = !isr.is_empty() || leader == node_id && !state.eligible.is_empty();
    (leader == NO_LEADER || has_successor).then_some(IsrProposal { partition_epoch, isr, ..blank })
}
