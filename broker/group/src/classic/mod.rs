//! The classic protocol, in which the whole group rebalances at once: all members join, the
//! leader among them makes an assignment, and all sync to get their part. Only the outcome of a
//! rebalance is stored. One that a restart interrupts is begun again by the members.

mod join;
pub mod members;
mod rebalance;
mod session;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use ringlog_coordinator::{Moment, RequestToken};
use ringlog_protocol::messages::consumer_protocol::{self, ConsumerProtocolSubscription};

use super::context::GroupContext;
use super::record::{Change, ClassicGroupValue, ClassicMemberValue, Protocol};
use members::{ClassicMembers, Member};

pub use join::{JoinParameters, refuse as refuse_join};
pub use session::refuse_sync;

#[derive(Debug, Default)]
pub struct Classic {
    /// Whether the log holds anything of this group.
    pub exists: bool,
    pub protocol_type: String,
    pub generation: i32,
    pub protocol: Option<String>,
    pub members: ClassicMembers,
    /// A stored group with members but no leader is one that has to rebalance.
    leader: Option<String>,
    phase: ClassicState,
    state_timestamp_ms: i64,
    /// The requests that wait for the end of the phase: joins or syncs, as the phase says.
    parked: BTreeMap<String, RequestToken>,
    /// Member ids that were handed out and not yet used, with the time at which they lapse.
    invited: BTreeMap<String, Moment>,
    /// When members that owe a sync are removed.
    sync_deadline: Moment,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum ClassicState {
    #[default]
    Empty,
    /// The first members of an empty group wait for more. Each newcomer puts off the deadline,
    /// up to the limit.
    Gathering {
        deadline: Moment,
        limit: Moment,
    },
    /// Waiting for every member to join again.
    Joining {
        deadline: Moment,
    },
    /// Waiting for the leader's assignment.
    Syncing,
    Stable,
}

impl Classic {
    pub fn apply(&mut self, change: Change) {
        let Change::Classic(Some(value)) = change else {
            unreachable!("other records are not routed here");
        };
        let mut before = mem::take(&mut self.members);
        for stored in value.members {
            // A record has only the chosen protocol, and no deadlines. A live member keeps the rest.
            let live = before.remove(&stored.member_id).unwrap_or_default();
            let name = value.protocol.clone().unwrap_or_default();
            let chosen = Protocol { name, metadata: stored.subscription };
            let member = Member {
                instance_id: stored.instance_id,
                client_id: stored.client_id,
                client_host: stored.client_host,
                rebalance_timeout_ms: stored.rebalance_timeout_ms,
                session_timeout_ms: stored.session_timeout_ms,
                protocols: if live.protocols.contains(&chosen) {
                    live.protocols
                } else {
                    vec![chosen]
                },
                assignment: stored.assignment,
                ..live
            };
            self.members.insert(stored.member_id, member);
        }
        self.exists = true;
        self.protocol_type = value.protocol_type;
        self.generation = value.generation;
        self.protocol = value.protocol;
        self.leader = value.leader;
        self.state_timestamp_ms = value.state_timestamp_ms;
        self.phase =
            if self.members.is_empty() { ClassicState::Empty } else { ClassicState::Stable };
    }

    /// Stores the group as it is, which makes it stable, or empty.
    fn store(&mut self, context: &mut GroupContext) {
        let members = self.members.iter().map(|(member_id, member)| ClassicMemberValue {
            member_id: member_id.clone(),
            instance_id: member.instance_id.clone(),
            client_id: member.client_id.clone(),
            client_host: member.client_host.clone(),
            rebalance_timeout_ms: member.rebalance_timeout_ms,
            session_timeout_ms: member.session_timeout_ms,
            subscription: member.metadata(self.protocol.as_deref()).clone(),
            assignment: member.assignment.clone(),
        });
        let value = ClassicGroupValue {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            state_timestamp_ms: context.now.wall_ms,
            members: members.collect(),
        };
        self.apply(context.record(Change::Classic(Some(value))));
    }

    pub fn is_vacant(&self) -> bool {
        !self.exists && self.members.is_empty() && self.invited.is_empty()
    }

    pub fn is_stable(&self) -> bool {
        self.phase == ClassicState::Stable
    }

    pub fn is_rebalancing(&self) -> bool {
        !matches!(self.phase, ClassicState::Empty | ClassicState::Stable)
    }

    fn is_joining(&self) -> bool {
        matches!(self.phase, ClassicState::Gathering { .. } | ClassicState::Joining { .. })
    }

    /// Kafka's name for the phase.
    pub fn state_name(&self) -> &'static str {
        match self.phase {
            ClassicState::Empty => "Empty",
            ClassicState::Gathering { .. } | ClassicState::Joining { .. } => "PreparingRebalance",
            ClassicState::Syncing => "CompletingRebalance",
            ClassicState::Stable => "Stable",
        }
    }

    pub fn empty_since_ms(&self) -> Option<i64> {
        (self.phase == ClassicState::Empty).then_some(self.state_timestamp_ms)
    }

    /// `None` if the member is not a consumer, or its subscription cannot be read.
    pub fn subscription_of(&self, member: &Member) -> Option<ConsumerProtocolSubscription> {
        if self.protocol_type != consumer_protocol::PROTOCOL_TYPE {
            return None;
        }
        members::read_subscription(member.metadata(self.protocol.as_deref()))
    }

    pub fn subscribed_topics(&self) -> Option<BTreeSet<String>> {
        let mut topics = BTreeSet::new();
        for (_, member) in self.members.iter() {
            topics.extend(self.subscription_of(member)?.topics);
        }
        Some(topics)
    }
}
