//! The messages between the quorum's nodes. Any of them may be lost, delayed or duplicated. Each structure can gain
//! tagged fields, so that nodes of neighbouring versions understand each other.

use bytes::Bytes;
use raft::eraftpb::{self, MessageType};
use ringlog_controller::EncodedCommand;
use ringlog_datadir::DiskState;
use ringlog_metadata::FeatureLevel;
use ringlog_protocol::codec::{Buffer, Decoder, Encoder};
use ringlog_protocol::{DecodeError, NodeId, Wire, message, wire_structs};
use uuid::Uuid;

use super::MemberId;
use super::stored::{Entry, Snapshot};

wire_structs! {
    pub struct Envelope {
        from: MemberId,
        /// A random id, which is new each time that the sender starts.
        from_incarnation: Uuid,
        /// Nil if the sender has no metadata yet.
        cluster_id: Uuid,
        /// Whether the sender's own settings make it a controller.
        is_controller: bool,
        to: MemberId,
        /// The incarnation that the sender means to reach. Any other ignores a reply.
        to_incarnation: Uuid,
        body: Body,
        /// How many writes the sender has stored.
        from_sequence: i64 [0.., tag 0],
        /// The highest `from_sequence` that the sender has ever had from the receiver.
        to_sequence: i64 [0.., tag 1],
        disk: DiskState [0.., tag 2],
        /// The highest level that the sender supports.
        feature_level: FeatureLevel [0.., tag 3],
    }

    /// The fields of raft's message that are in use here.
    pub struct Raft {
        kind: i8,
        term: i64,
        log_term: i64,
        index: i64,
        entries: Vec<Entry>,
        commit: i64,
        commit_term: i64,
        snapshot: Option<Snapshot>,
        reject: bool,
        reject_hint: i64,
        context: Bytes,
    }

    /// Asks for a [`ProbeResponse`], and to be let into the quorum.
    pub struct Probe {}

    pub struct ProbeResponse {
        /// The sender's `controller.quorum.voters`.
        voters: Vec<NodeId>,
        /// The end of the committed log, if the sender is the active controller.
        committed: Option<Position>,
        /// The end of the sender's log, committed or not.
        end: Position [0.., tag 0],
    }

    /// Another process is running with the receiver's `node.id`.
    pub struct Duplicate {}

    /// A command for the active controller.
    pub struct Call {
        /// Absent if no answer is wanted.
        id: Option<i64>,
        command: EncodedCommand,
    }

    /// The response to a [`Call`]. It is sent at once, and is only valid if the entry at `decided` is committed.
    pub struct Answer {
        id: i64,
        /// Absent if the call was not looked at, and may be made again.
        decided: Option<Position>,
        outcome: Bytes,
        /// Set instead of an outcome if the controller had no space for the records.
        storage_error: Option<String>,
    }

    pub struct Position {
        index: i64,
        term: i64,
    }
}

message!(Envelope, versions 0..=0, flexible 0..);

macro_rules! bodies {
    ($($kind:literal: $variant:ident,)+) => {
        #[derive(Debug, Clone, Default, PartialEq, Eq)]
        pub enum Body {
            $($variant($variant),)+
            /// From a newer version, and ignored.
            #[default]
            Unknown,
        }

        impl Wire for Body {
            fn encode<B: Buffer>(&self, encoder: &mut Encoder<'_, B>) {
                encoder.tagged_fields(|encoder| match self {
                    $(Self::$variant(body) => {
                        encoder.tagged_field($kind, body);
                        1
                    })+
                    Self::Unknown => 0,
                });
            }

            fn decode(decoder: &mut Decoder<'_>) -> Result<Self, DecodeError> {
                let mut body = Self::Unknown;
                decoder.tagged_fields(|kind, decoder| {
                    match kind {
                        $($kind => body = Self::$variant(Wire::decode(decoder)?),)+
                        _ => {}
                    }
                    Ok(())
                })?;
                Ok(body)
            }
        }
    };
}

bodies! {
    0: Raft,
    1: Probe,
    2: ProbeResponse,
    3: Duplicate,
    4: Call,
    5: Answer,
}

impl Position {
    /// Raft's order, in which a voter prefers the log that ends last.
    pub fn rank(&self) -> (i64, i64) {
        (self.term, self.index)
    }
}

/// The kinds that one node may send another. Proposals are not among them: only the leader's controller makes any.
const PEER_KINDS: [MessageType; 10] = [
    MessageType::MsgAppend,
    MessageType::MsgAppendResponse,
    MessageType::MsgRequestVote,
    MessageType::MsgRequestVoteResponse,
    MessageType::MsgSnapshot,
    MessageType::MsgHeartbeat,
    MessageType::MsgHeartbeatResponse,
    MessageType::MsgTimeoutNow,
    MessageType::MsgRequestPreVote,
    MessageType::MsgRequestPreVoteResponse,
];

impl From<&eraftpb::Message> for Raft {
    fn from(message: &eraftpb::Message) -> Self {
        Self {
            kind: message.msg_type as i8,
            term: message.term.cast_signed(),
            log_term: message.log_term.cast_signed(),
            index: message.index.cast_signed(),
            entries: message.entries.iter().map(Entry::from).collect(),
            commit: message.commit.cast_signed(),
            commit_term: message.commit_term.cast_signed(),
            snapshot: message.snapshot.as_ref().map(Snapshot::from),
            reject: message.reject,
            reject_hint: message.reject_hint.cast_signed(),
            context: message.context.clone(),
        }
    }
}

impl Raft {
    /// Where the sender's log ends, if it asks for a vote.
    pub(super) fn candidacy(&self) -> Option<Position> {
        let kinds = [MessageType::MsgRequestVote, MessageType::MsgRequestPreVote];
        let end = Position { index: self.index, term: self.log_term };
        kinds.iter().any(|kind| *kind as i8 == self.kind).then_some(end)
    }

    /// Returns `None` if no correct node could have sent this. The raft crate trusts its peers, and would panic.
    pub(super) fn into_message(self, from: MemberId, to: MemberId) -> Option<eraftpb::Message> {
        let msg_type = PEER_KINDS.into_iter().find(|kind| *kind as i8 == self.kind)?;
        let number = |value: i64| u64::try_from(value).ok();
        let index = number(self.index)?;
        let is_in_order = (self.entries.iter().zip(index + 1..)).all(|(entry, index)| {
            number(entry.index) == Some(index) && (1..=self.term).contains(&entry.term)
        });
        let has_voters = |snapshot: &Snapshot| snapshot.index > 0 && !snapshot.voters.is_empty();
        // A refused pre-vote carries the refuser's term, which is 0 if it is new.
        let has_term = self.term > 0 || msg_type == MessageType::MsgRequestPreVoteResponse;
        if !(is_in_order && has_term && self.snapshot.as_ref().is_none_or(has_voters)) {
            return None;
        }
        Some(eraftpb::Message {
            msg_type,
            from: from.0,
            to: to.0,
            term: number(self.term)?,
            log_term: number(self.log_term)?,
            index,
            entries: self.entries.into_iter().map(eraftpb::Entry::from).collect(),
            commit: number(self.commit)?,
            commit_term: number(self.commit_term)?,
            snapshot: self.snapshot.map(eraftpb::Snapshot::from).into(),
            reject: self.reject,
            reject_hint: number(self.reject_hint)?,
            context: self.context,
            ..Default::default()
        })
    }
}
