//! Detects that this node's journal has been rolled back, as when it is restored from a backup. Raft is only safe if a
//! member never forgets a vote or an entry, so such a node rejoins as a new member.
//!
//! Every message carries the number of writes that its sender has stored, and the highest such number that the sender
//! has had from the receiver. A node that gets a higher number than its own is stale, and finds out before it acts on
//! the message. The only voter that knows may be down, so a node whose files are a copy first waits for all voters.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ringlog_common::safeguard::Safeguard;
use tracing::{error, warn};
use uuid::Uuid;

use super::{Output, QuorumNode, Setup};
use crate::message::{Envelope, Position};
use crate::stored::PeerSequence;
use crate::{FatalError, MemberId, Stored, Write};

/// Followers exchange no other messages, so a node that has written probes the voters, at most this often.
const ANNOUNCEMENT_INTERVAL_MS: u64 = 1000;

/// A node of a cluster writes at least this often, so that a backup is recognised as old even if only the partitions
/// have changed since.
const WRITE_INTERVAL_MS: u64 = 5000;

/// A leader that has lost its majority steps down within two `controller.quorum.fetch.timeout.ms`. One that lasts for
/// this many has a majority without this node.
const TIMEOUTS_OF_A_LASTING_LEADER: u64 = 3;

#[derive(Default)]
pub(super) struct WriteHistory {
    /// The number of durable writes.
    pub stored: i64,
    /// For each write that is not yet durable, whether Raft waits for it.
    pending: VecDeque<bool>,
    last_write_ms: u64,
    announced: i64,
    next_announcement_ms: u64,
    peer_sequences: BTreeMap<MemberId, i64>,
    /// The members whose sequence has risen since the last write.
    unsaved: BTreeSet<MemberId>,
    is_copy: bool,
    pub has_kept_logs: bool,
    /// The rank of the best log that any voter has reported while this node's journal is a copy.
    best_log: (i64, i64),
    first_led_ms: Option<u64>,
    /// The node was found to be stale while it served, and stops once its journal records that.
    pub is_retired: bool,
}

impl WriteHistory {
    pub fn new(stored: &Stored) -> Self {
        Self {
            stored: stored.sequence,
            peer_sequences: stored
                .peer_sequences
                .iter()
                .map(|peer| (peer.member, peer.sequence))
                .collect(),
            is_copy: stored.is_copy,
            has_kept_logs: stored.has_kept_logs,
            ..Self::default()
        }
    }

    pub fn sequence_of(&self, member: MemberId) -> i64 {
        self.peer_sequences.get(&member).copied().unwrap_or(0)
    }

    pub fn peer_sequences(&self) -> Vec<PeerSequence> {
        self.peer_sequences
            .iter()
            .map(|(&member, &sequence)| PeerSequence { member, sequence })
            .collect()
    }
}

impl QuorumNode {
    /// Peers' sequences are stored only along with other writes. A write just for them would raise this node's
    /// sequence, which the peers would store in turn, without end.
    pub(super) fn store(&mut self, mut write: Write, is_for_raft: bool) {
        let unsaved = std::mem::take(&mut self.writes.unsaved).into_iter();
        let sequence_of =
            |member| PeerSequence { member, sequence: self.writes.sequence_of(member) };
        write.peer_sequences = unsaved.map(sequence_of).collect();
        self.writes.pending.push_back(is_for_raft);
        self.writes.last_write_ms = self.clock_ms;
        self.outputs.push_back(Output::Write(write));
    }

    /// The oldest [`Output::Write`] that was not yet confirmed is durable.
    pub fn persisted(&mut self) {
        self.writes.stored += 1;
        if self.writes.pending.pop_front().expect("a write was handed out") {
            self.consensus.persisted();
        }
        if self.writes.is_retired && self.writes.pending.is_empty() {
            self.end(Output::Fatal(FatalError::Stale));
        }
    }

    /// Returns a state that can replace everything written so far, if that is possible now. Call it only when
    /// [`poll`](Self::poll) has returned `None`.
    pub fn compact(&mut self) -> Option<Stored> {
        let write = self.consensus.compact().filter(|_| !self.writes.is_retired)?;
        self.writes.peer_sequences.retain(|&member, _| !self.consensus.has_replaced(member));
        let mut stored = Stored::new(self.member.node_id(), self.disk);
        stored.apply(Write { stopped_epoch: self.lifecycle.stopped_epoch, ..write });
        Some(Stored {
            sequence: self.writes.stored + self.writes.pending.len() as i64,
            peer_sequences: self.writes.peer_sequences(),
            is_copy: self.writes.is_copy,
            has_kept_logs: self.writes.has_kept_logs,
            cluster_id: self.cluster_id,
            deleted: self.lifecycle.deleted.iter().copied().collect(),
            ..stored
        })
    }

    /// Records the sender's sequence. Returns whether the sender knows of writes that this node has lost.
    pub(super) fn is_shown_stale_by(&mut self, envelope: &Envelope) -> bool {
        let &Envelope { from, from_sequence, to, to_sequence, .. } = envelope;
        if from != self.member && from_sequence > self.writes.sequence_of(from) {
            self.writes.peer_sequences.insert(from, from_sequence);
            let is_kept = self.lists(from.node_id()) || self.setup.config.quorum.is_controller();
            self.writes.unsaved.extend(is_kept.then_some(from));
        }
        to == self.member
            && to_sequence > self.writes.stored
            && Safeguard::RememberWrites.is_enabled()
    }

    /// Whether this node cannot yet rule out that it is stale, and so must neither vote nor follow.
    pub(super) fn awaits_voters(&self) -> bool {
        self.writes.is_copy
            && self.setup.config.quorum.is_controller()
            && !self.have_all_voters_answered()
            && Safeguard::AskEveryVoter.is_enabled()
    }

    pub(super) fn note_log_of_voter(&mut self, end: &Position) {
        if self.writes.is_copy && Safeguard::AskEveryVoter.is_enabled() {
            self.writes.best_log = self.writes.best_log.max(end.rank());
        }
    }

    /// A leader that has crashed may not remember this node's last acknowledgement, but it has the entry. So a node
    /// whose files are a copy votes as if it had the best log of any voter.
    pub(super) fn may_vote_for(&self, end: &Position) -> bool {
        end.rank() >= self.writes.best_log
    }

    /// Notes that an active controller has answered. If it keeps a majority without this node, this node can safely
    /// rejoin as a new member instead of waiting for every voter.
    pub(super) fn note_a_leader(&mut self) {
        if self.awaits_voters() {
            let since_ms = *self.writes.first_led_ms.get_or_insert(self.clock_ms);
            let wait_ms = TIMEOUTS_OF_A_LASTING_LEADER * self.setup.config.quorum.fetch_timeout_ms;
            if self.clock_ms >= since_ms + wait_ms {
                warn!("not every voter can vouch for this node's copied files, so it joins afresh");
                self.become_a_new_member(Stored { has_kept_logs: true, ..Stored::default() });
            }
        }
    }

    pub(super) fn announce_writes(&mut self) {
        // Without a leader, a stale node may not have found out yet, and must not raise its sequence enough to hide
        // that.
        let is_in_touch =
            self.lifecycle.is_serving() && self.leader().is_some() && !self.is_alone();
        let is_quiet = self.clock_ms >= self.writes.last_write_ms + WRITE_INTERVAL_MS;
        if is_in_touch && is_quiet && self.writes.pending.is_empty() {
            self.store(Write::default(), false);
        }
        let writes = &mut self.writes;
        if writes.announced != writes.stored && self.clock_ms >= writes.next_announcement_ms {
            writes.announced = writes.stored;
            writes.next_announcement_ms = self.clock_ms + ANNOUNCEMENT_INTERVAL_MS;
            self.other_voters().collect::<Vec<_>>().into_iter().for_each(|id| self.probe(id));
        }
    }

    /// Once the node has been admitted, it no longer matters whether its journal was a copy or a replacement.
    pub(super) fn note_admission(&mut self) {
        self.writes.best_log = (0, 0);
        let WriteHistory { is_copy, has_kept_logs, .. } = &mut self.writes;
        if std::mem::take(is_copy) | std::mem::take(has_kept_logs) {
            self.store(Write { is_admitted: true, ..Write::default() }, false);
        }
    }

    /// Rejoins as a new member. The partitions are as old as the journal, so none of them stays eligible to lead.
    pub(super) fn give_up_stale_journal(&mut self, peer: MemberId) {
        error!(
            "this node's files are older than what node {} has heard from it, as if they were restored from a copy. \
             It neither votes nor leads until it has caught up with the others",
            peer.node_id()
        );
        // Those of its topics that the cluster no longer has were deleted meanwhile.
        let topics = self.consensus.applied().image.topics().map(|topic| topic.id);
        let deleted = topics.chain(self.lifecycle.deleted.iter().copied());
        let deleted = deleted.filter(|_| !self.lifecycle.has_served()).collect();
        self.become_a_new_member(Stored { deleted, ..Stored::default() });
    }

    fn become_a_new_member(&mut self, successor: Stored) {
        let successor = Stored {
            node_id: self.member.node_id(),
            disk: Uuid::from_u128(self.random.u128(1..)),
            sequence: self.writes.stored,
            peer_sequences: self.writes.peer_sequences(),
            cluster_id: self.cluster_id,
            ..successor
        };
        self.abandon_calls();
        if self.lifecycle.has_served() {
            self.writes.is_retired = true;
        } else {
            let setup = Setup { seed: self.random.u64(..), ..self.setup.clone() };
            let fresh = Self::new(setup, successor.clone(), self.last_now_ms);
            let old = std::mem::replace(self, fresh.expect("an empty journal can be read"));
            self.writes.pending = old.writes.pending.iter().map(|_| false).collect();
            (self.outputs, self.journal_space, self.has_ended) =
                (old.outputs, old.journal_space, old.has_ended);
            self.set_disk(old.health.observed);
        }
        self.store(Write { successor: Some(successor), ..Write::default() }, false);
    }
}
