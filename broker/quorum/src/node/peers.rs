//! Tracks the other nodes by the messages that arrive from them. One process at a time holds each node id. A second
//! process with the same id takes over if the holder is gone, and is refused if the holder stays alive.

use std::collections::{BTreeMap, VecDeque};

use ringlog_common::log_limited;
use ringlog_config::QuorumConfig;
use ringlog_datadir::DiskState;
use ringlog_metadata::FeatureLevel;
use ringlog_protocol::NodeId;
use uuid::Uuid;

use crate::MemberId;
use crate::message::Envelope;

/// The leader sends every change to each, so a cluster much larger than this would need another design.
const MAX_NODES: usize = 1000;

/// How long a silent node is remembered, and a silent learner is kept in the quorum. It rejoins by itself.
pub(super) const FORGET_AFTER_MS: u64 = 300_000;

/// A new leader waits this long, which is several heartbeats, before it takes any member to be gone.
pub(super) const NEW_LEADER_GRACE_MS: u64 = 1000;

/// How many duplicates of one id are remembered, as when a whole fleet is given the same settings file.
const MAX_DUPLICATES: usize = 64;

pub(super) struct Peer {
    pub member: MemberId,
    pub incarnation: Uuid,
    pub is_controller: bool,
    pub feature_level: FeatureLevel,
    pub disk: DiskState,
    pub heard_ms: u64,
    /// Its connections have closed, and it has not been heard since.
    pub is_lost: bool,
    /// Other incarnations that claim its id, and since when. The latest come last.
    duplicates: VecDeque<(Uuid, u64)>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Admission {
    Admitted,
    /// The message is dropped, until it is clear who holds the id.
    Withheld,
    Duplicate,
}

pub(super) struct Peers {
    by_id: BTreeMap<NodeId, Peer>,
    /// How long a holder may be silent and still count as alive.
    silence_ms: u64,
    /// How long the holder must stay alive before a duplicate is refused. No message is delayed nearly this long.
    contest_ms: u64,
}

impl Peers {
    pub fn new(config: &QuorumConfig) -> Self {
        Self {
            by_id: BTreeMap::new(),
            silence_ms: config.fetch_timeout_ms,
            contest_ms: 2 * config.fetch_timeout_ms,
        }
    }

    pub fn get(&self, node_id: NodeId) -> Option<&Peer> {
        self.by_id.get(&node_id)
    }

    /// The member's entry, unless its id has passed to another disk.
    pub fn of(&self, member: MemberId) -> Option<&Peer> {
        self.get(member.node_id()).filter(|peer| peer.member == member)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Peer> {
        self.by_id.values()
    }

    pub fn is_alive(&self, member: MemberId, now_ms: u64) -> bool {
        self.of(member)
            .is_some_and(|peer| !peer.is_lost && now_ms - peer.heard_ms < self.silence_ms)
    }

    pub fn admit(
        &mut self,
        envelope: &Envelope,
        is_member: impl Fn(MemberId) -> bool,
        now_ms: u64,
    ) -> Admission {
        let (node_id, incarnation) = (envelope.from.node_id(), envelope.from_incarnation);
        let is_held = self.get(node_id).is_some_and(|holder| {
            holder.incarnation != incarnation
                && self.is_alive(holder.member, now_ms)
                && (is_member(holder.member) || !is_member(envelope.from))
        });
        let is_full = self.by_id.len() >= MAX_NODES;
        match self.by_id.get_mut(&node_id) {
            Some(peer) if peer.incarnation == incarnation => {
                (peer.heard_ms, peer.is_lost, peer.disk) = (now_ms, false, envelope.disk);
                Admission::Admitted
            }
            Some(holder) if is_held => {
                match holder.duplicates.iter().find(|(duplicate, _)| *duplicate == incarnation) {
                    Some((_, since_ms)) if holder.heard_ms >= since_ms + self.contest_ms => {
                        log_limited!(warn, "a second node with node.id={node_id} is refused");
                        return Admission::Duplicate;
                    }
                    Some(_) => {}
                    None => holder.duplicates.push_back((incarnation, now_ms)),
                }
                holder.duplicates.drain(..holder.duplicates.len().saturating_sub(MAX_DUPLICATES));
                Admission::Withheld
            }
            None if is_full => Admission::Withheld,
            _ => {
                let peer = Peer {
                    member: envelope.from,
                    incarnation,
                    is_controller: envelope.is_controller,
                    feature_level: envelope.feature_level,
                    disk: envelope.disk,
                    heard_ms: now_ms,
                    is_lost: false,
                    duplicates: VecDeque::new(),
                };
                self.by_id.insert(node_id, peer);
                Admission::Admitted
            }
        }
    }

    /// Returns the member that held the id.
    pub fn lose(&mut self, node_id: NodeId) -> Option<MemberId> {
        let peer = self.by_id.get_mut(&node_id)?;
        peer.is_lost = true;
        Some(peer.member)
    }

    pub fn remove_expired(&mut self, now_ms: u64) {
        self.by_id.retain(|_, peer| now_ms - peer.heard_ms < FORGET_AFTER_MS);
    }
}
