//! Drives the raft crate without I/O. Writes are handed to the caller and confirmed later, so a slow disk delays
//! commits but not heartbeats.

mod applying;
mod elections;

use std::collections::VecDeque;
use std::sync::Arc;

use raft::eraftpb::{ConfChange, ConfChangeType, Message, MessageType};
use raft::{INVALID_ID, RawNode, SnapshotStatus, StateRole};
use ringlog_config::BrokerConfig;
use ringlog_metadata::records::Record;
use ringlog_metadata::{Image, ImageDelta, records};
use ringlog_protocol::Message as _;

use super::log::{Applied, Log};
use super::message::{Position, Raft};
use super::stored::{Entry, MemberChange, Snapshot, Stored, StoredHardState, Write};
use super::{FatalError, MemberId};

/// How often [`Consensus::tick`] is called, and so the grain of every timer.
pub const TICK_MS: u64 = 50;

const HEARTBEAT_TICKS: usize = 4;

/// Together these bound what is queued on the connection to one member.
const MAX_APPEND_BYTES: u64 = 1 << 20;
const MAX_APPENDS_IN_FLIGHT: usize = 64;

/// What raft wants done, in order.
pub(super) enum Effect {
    Send(MemberId, Box<Raft>),
    Write(Box<Write>),
    /// The applied image has changed. No update both deletes a topic and reuses its name.
    Applied(Box<ImageUpdate>),
}

pub(super) struct ImageUpdate {
    pub before: Image,
    pub after: Image,
    /// `None` if a snapshot took the place of the records.
    pub records: Option<Vec<Record>>,
}

impl ImageUpdate {
    pub fn changes(&self) -> ImageDelta {
        match &self.records {
            Some(records) => ImageDelta::between(&self.before, &self.after, records),
            None => ImageDelta::across(&self.before, &self.after),
        }
    }
}

/// What must wait until a write is durable.
#[derive(Default)]
struct Unsynced {
    ready_number: u64,
    term: u64,
    messages: Vec<Message>,
    restored: Option<Applied>,
}

pub(super) struct Consensus {
    config: Arc<BrokerConfig>,
    raw: RawNode<Log>,
    unsynced: VecDeque<Unsynced>,
    synced_term: u64,
    /// Entries up to here are dropped at the next compaction. The rest spare a slow member a snapshot.
    compacted_index: u64,
    random: fastrand::Rng,
    ticks_to_campaign: u64,
    backoff: u64,
    /// Keeps this member from starting an election.
    pub must_not_campaign: bool,
    effects: VecDeque<Effect>,
}

impl Consensus {
    pub fn new(config: &Arc<BrokerConfig>, stored: Stored, seed: u64) -> Result<Self, FatalError> {
        let applied = Applied::restore(config, &stored.snapshot)?;
        let settings = raft::Config {
            id: stored.member().0,
            applied: applied.index,
            heartbeat_tick: HEARTBEAT_TICKS,
            election_tick: (config.quorum.fetch_timeout_ms / TICK_MS) as usize,
            min_election_tick: usize::MAX - 1,
            max_election_tick: usize::MAX,
            max_size_per_msg: MAX_APPEND_BYTES,
            max_inflight_msgs: MAX_APPENDS_IN_FLIGHT,
            pre_vote: true,
            check_quorum: true,
            ..Default::default()
        };
        let entries = stored.entries.into_iter().map(Into::into).collect();
        let log = Log::new(applied, (&stored.hard_state).into(), entries);
        let silent = slog::Logger::root(slog::Discard, slog::o!());
        let mut consensus = Self {
            config: Arc::clone(config),
            raw: RawNode::new(&settings, log, &silent).map_err(FatalError::unreadable)?,
            unsynced: VecDeque::new(),
            synced_term: stored.hard_state.term.cast_unsigned(),
            compacted_index: 0,
            random: fastrand::Rng::with_seed(seed),
            ticks_to_campaign: 0,
            backoff: 1,
            must_not_campaign: false,
            effects: VecDeque::new(),
        };
        consensus.postpone_campaign();
        Ok(consensus)
    }

    /// Begins a new cluster from `image`, with this member as its only voter. Other members join by a snapshot.
    pub fn bootstrap(&mut self, mut stored: Stored, image: &Image) -> Result<(), FatalError> {
        let snapshot = Snapshot {
            index: 1,
            term: 1,
            voters: vec![stored.member()],
            learners: Vec::new(),
            records: records::encode(&image.snapshot()).into(),
        };
        let hard_state = StoredHardState { term: 1, commit: 1, ..Default::default() };
        let write =
            Write { snapshot: Some(snapshot), hard_state: Some(hard_state), ..Default::default() };
        stored.apply(write.clone());
        *self = Self::new(&self.config, stored, self.random.u64(..))?;
        self.unsynced.push_back(Unsynced { term: 1, ..Default::default() });
        self.effects.push_back(Effect::Write(Box::new(write)));
        Ok(())
    }

    pub fn applied(&self) -> &Applied {
        &self.raw.store().applied
    }

    pub fn term(&self) -> i64 {
        self.raw.raft.term.cast_signed()
    }

    pub fn leader(&self) -> Option<MemberId> {
        Some(self.raw.raft.leader_id).filter(|&id| id != INVALID_ID).map(MemberId)
    }

    pub fn is_leader(&self) -> bool {
        self.raw.raft.state == StateRole::Leader
    }

    /// Whether this member leads, and has applied all that earlier leaders committed.
    pub fn is_established(&self) -> bool {
        self.is_leader() && self.applied().term == self.raw.raft.term
    }

    /// Raft drops proposals meanwhile.
    pub fn is_transferring_leadership(&self) -> bool {
        self.raw.raft.lead_transferee.is_some()
    }

    /// The end of the log, committed or not.
    pub fn end(&self) -> Position {
        let log = &self.raw.raft.raft_log;
        Position { index: log.last_index().cast_signed(), term: log.last_term().cast_signed() }
    }

    pub fn committed(&self) -> Position {
        let (index, term) = self.raw.raft.raft_log.commit_info();
        Position { index: index.cast_signed(), term: term.cast_signed() }
    }

    /// Whether the entry at `position` was applied. It is false if the entry was overwritten or can no longer be
    /// identified, and `None` while it is not yet committed.
    pub fn is_applied(&self, position: &Position) -> Option<bool> {
        let (index, term) = (position.index.cast_unsigned(), position.term.cast_unsigned());
        let applied = self.applied();
        match applied.index >= index {
            true => Some(
                index == 0
                    || applied.term == term
                    || self.raw.raft.raft_log.match_term(index, term),
            ),
            false => (applied.term > term).then_some(false),
        }
    }

    /// How far a member has stored the log. Only the leader knows.
    pub fn stored_by(&self, member: MemberId) -> i64 {
        self.raw.raft.prs().get(member.0).map_or(0, |progress| progress.matched.cast_signed())
    }

    pub fn tracks(&self, member: MemberId) -> bool {
        self.raw.raft.prs().get(member.0).is_some()
    }

    /// Whether `member` has been replaced by another member with the same node id.
    pub fn has_replaced(&self, member: MemberId) -> bool {
        let mut members = self.raw.raft.prs().iter().map(|(&id, _)| MemberId(id));
        !self.tracks(member) && members.any(|other| other.node_id() == member.node_id())
    }

    pub fn propose(&mut self, records: Vec<u8>) {
        self.raw.propose(Vec::new(), records).expect("it leads, and is not handing over");
    }

    /// Raft allows one change of members at a time.
    pub fn can_change_members(&self) -> bool {
        self.is_established()
            && !self.is_transferring_leadership()
            && !self.raw.raft.has_pending_conf()
    }

    pub fn propose_member_change(&mut self, member_change: &MemberChange) {
        let ours = member_change.to_versioned_bytes(0).into();
        self.raw.propose_conf_change(ours, conf_change(member_change)).expect("it can appoint");
    }

    pub fn transfer_leadership(&mut self, successor: MemberId) {
        self.raw.transfer_leader(successor.0);
    }

    pub fn receive(&mut self, from: MemberId, message: Raft) -> Result<(), FatalError> {
        let raft = &self.raw.raft;
        let Some(message) = message.into_message(from, MemberId(raft.id)) else { return Ok(()) };
        let term = raft.term;
        // A heartbeat commits only what the receiver has acknowledged.
        let is_heartbeat = message.msg_type == MessageType::MsgHeartbeat && message.term >= term;
        if is_heartbeat && message.commit > raft.raft_log.last_index() {
            return Err(FatalError::Stale);
        }
        if message.msg_type == MessageType::MsgAppend && message.term >= term {
            let entries = message.entries.iter().map(|entry| (entry.index, entry.term));
            if entries.chain([(message.index, message.log_term)]).any(|it| self.contradicts(it)) {
                return Err(FatalError::Diverged);
            }
        }
        // Raft would let a member lead that has not stored its own log.
        if message.msg_type == MessageType::MsgTimeoutNow && !self.may_lead() {
            return Ok(());
        }
        // The error says that the sender is no longer a member.
        let _ = self.raw.step(message);
        if self.raw.raft.term != term {
            self.postpone_campaign();
        }
        Ok(())
    }

    /// Whether a different entry is committed here at the index of one of the leader's. Raft would not notice.
    fn contradicts(&self, (index, term): (u64, u64)) -> bool {
        let log = &self.raw.raft.raft_log;
        index <= log.committed && log.term(index).is_ok_and(|ours| ours != 0 && ours != term)
    }

    /// The oldest write that was handed out is durable.
    pub fn persisted(&mut self) {
        let synced = self.unsynced.pop_front().expect("a write was handed out");
        self.release(synced);
    }

    fn release(&mut self, synced: Unsynced) {
        self.synced_term = synced.term;
        self.raw.on_persist_ready(synced.ready_number);
        if let Some(restored) = synced.restored {
            self.install(restored);
        }
        synced.messages.iter().for_each(|message| self.send(message));
    }

    /// Returns one write that can replace all earlier ones. Call it only when [`poll`](Self::poll) has nothing.
    pub fn compact(&mut self) -> Option<Write> {
        let log = self.raw.store();
        let write = Write {
            entries: log.unapplied()?.map(Entry::from).collect(),
            snapshot: Some(log.applied.snapshot()),
            hard_state: Some((&self.raw.raft.hard_state()).into()),
            ..Default::default()
        };
        let forgotten = std::mem::replace(&mut self.compacted_index, log.applied.index);
        self.raw.mut_store().forget_through(forgotten);
        Some(write)
    }

    pub fn poll(&mut self) -> Result<Option<Effect>, FatalError> {
        while self.effects.is_empty() {
            if self.raw.has_ready() {
                self.take_ready()?;
            } else if self.is_only_voter_ready() {
                self.campaign();
            } else {
                break;
            }
        }
        Ok(self.effects.pop_front())
    }

    fn take_ready(&mut self) -> Result<(), FatalError> {
        let mut ready = self.raw.ready();
        let term = self.raw.raft.term;
        let mut waiting = Unsynced { ready_number: ready.number(), term, ..Default::default() };
        // A leader that elected itself must not send before its term is stored, or it could use that term twice. A
        // heartbeat response promises nothing, so it need not wait behind a slow write.
        for message in ready.take_messages() {
            match term == self.synced_term {
                true => self.send(&message),
                false => waiting.messages.push(message),
            }
        }
        for message in ready.take_persisted_messages() {
            match message.msg_type == MessageType::MsgHeartbeatResponse {
                true => self.send(&message),
                false => waiting.messages.push(message),
            }
        }

        let snapshot = Some(ready.snapshot()).filter(|found| !found.is_empty()).map(Snapshot::from);
        if let Some(snapshot) = &snapshot {
            let restored = waiting.restored.insert(Applied::restore(&self.config, snapshot)?);
            self.raw.mut_store().restart_after(restored.index, restored.term);
        }
        // A commit index that has merely risen can be learnt again, so it waits for the next write.
        let write = ready.must_sync().then(|| Write {
            snapshot,
            entries: ready.entries().iter().map(Entry::from).collect(),
            hard_state: Some((&self.raw.raft.hard_state()).into()),
            ..Default::default()
        });
        self.raw.mut_store().append(ready.take_entries());
        let committed = ready.take_committed_entries();
        self.raw.advance_append_async(ready);

        if let Some(write) = write {
            self.effects.push_back(Effect::Write(Box::new(write)));
            self.unsynced.push_back(waiting);
        } else if let Some(last) = self.unsynced.back_mut() {
            last.ready_number = waiting.ready_number;
            last.messages.extend(waiting.messages);
        } else {
            self.release(waiting);
        }
        self.apply(&committed)
    }

    fn send(&mut self, message: &Message) {
        if message.msg_type == MessageType::MsgSnapshot {
            // If it does not arrive, the member refuses the next entry and is sent another.
            self.raw.report_snapshot(message.to, SnapshotStatus::Finish);
        }
        self.effects.push_back(Effect::Send(MemberId(message.to), Box::new(message.into())));
    }
}

fn conf_change(member_change: &MemberChange) -> ConfChange {
    let change_type = match member_change {
        MemberChange { is_voter: true, .. } => ConfChangeType::AddNode,
        MemberChange { is_learner: true, .. } => ConfChangeType::AddLearnerNode,
        _ => ConfChangeType::RemoveNode,
    };
    ConfChange { change_type, node_id: member_change.member.0, ..Default::default() }
}
