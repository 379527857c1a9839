//! The consumer protocol (KIP-848), in which the coordinator assigns and each member converges on
//! its own. A change of members, subscriptions or topics raises the group's epoch; the assignor
//! then makes a target for that epoch; and heartbeats move the members to it. All of it is stored.

mod classic_members;
mod heartbeat;
pub mod member;
mod membership;
mod target;

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use foldhash::HashMap;
use ringlog_coordinator::Moment;
use ringlog_protocol::{ErrorCode, GroupEpoch};

use super::context::GroupContext;
use super::multiset::Multiset;
use super::record::{Change, MemberMetadataValue};
use super::topics::{TopicIdPartition, of_topic};
use member::{CurrentAssignment, Member, State, Subscription};

pub use classic_members::{classic_profile, encode_assignment, partitions_named};
pub use heartbeat::check as check_heartbeat;
pub use target::target_value;

/// An error for ConsumerGroupHeartbeat, which has room for a sentence.
#[derive(Debug)]
pub struct HeartbeatError(pub ErrorCode, pub String);

impl HeartbeatError {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self(code, message.into())
    }
}

#[derive(Debug, Default)]
pub struct Consumer {
    pub epoch: GroupEpoch,
    /// The epoch for which the members' targets were made.
    pub target_epoch: GroupEpoch,
    /// Stands for the ids and sizes of the subscribed topics when the epoch was last raised.
    topics_hash: i64,
    members: BTreeMap<String, Member>,
    /// The names of the topics that each subscribed pattern matches.
    patterns: BTreeMap<String, Vec<String>>,
    index: Index,
    /// The [`GroupContext::topics_version`] that `topics_hash` was last checked against.
    topics_version: u64,
    /// The same for `patterns`.
    patterns_version: u64,
    /// Until when a large group puts off its next assignment.
    rests_until: Moment,
}

/// What follows from the members, kept so that a heartbeat need not visit them.
#[derive(Debug, Default)]
struct Index {
    /// Counted, because replaying a compacted log can show a partition's owners out of order.
    held: Multiset<TopicIdPartition>,
    by_instance: HashMap<String, String>,
    subscriptions: Multiset<Arc<Subscription>>,
    patterns: Multiset<String>,
    assignors: Multiset<String>,
    classic_count: usize,
    classic_support: Multiset<String>,
    size_bytes: usize,
}

impl Consumer {
    fn write(&mut self, context: &mut GroupContext, change: Change) {
        self.apply(context.record(change));
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Epoch(Some(value)) => {
                (self.epoch, self.topics_hash) = (value.epoch, value.topics_hash)
            }
            Change::TargetEpoch(value) => {
                self.target_epoch = value.map_or(GroupEpoch(0), |value| value.epoch)
            }
            Change::Pattern { pattern, value: Some(value) } => {
                self.patterns.insert(pattern.to_owned(), value.topics);
            }
            Change::Pattern { pattern, value: None } => {
                self.patterns.remove(pattern);
            }
            Change::Profile { member_id, value: Some(profile) } => {
                let (member, index) = self.entry(member_id);
                index.remove(member_id, member);
                index.add(member_id, member, profile);
            }
            Change::Profile { member_id, value: None } => {
                if let Some(member) = self.members.remove(member_id) {
                    self.index.remove(member_id, &member);
                    member.progress.held().for_each(|partition| self.index.held.remove(partition));
                }
            }
            Change::Target { member_id, value: None }
            | Change::Progress { member_id, value: None }
                if !self.members.contains_key(member_id) => {}
            Change::Target { member_id, value } => {
                let topics = value.iter().flat_map(|value| &value.topics);
                self.entry(member_id).0.target =
                    topics.flat_map(|topic| of_topic(topic.topic_id, &topic.partitions)).collect();
            }
            Change::Progress { member_id, value } => {
                let (member, index) = self.entry(member_id);
                member.progress.held().for_each(|partition| index.held.remove(partition));
                member.progress =
                    value.as_ref().map(CurrentAssignment::from_value).unwrap_or_default();
                member.progress.held().for_each(|partition| index.held.add(*partition));
            }
            Change::Offset { .. } | Change::Classic(_) | Change::Epoch(None) => {
                unreachable!("these records are not routed here")
            }
        }
    }

    /// The member, made if need be: after compaction any of its records can be the first.
    fn entry(&mut self, member_id: &str) -> (&mut Member, &mut Index) {
        let member = self.members.entry(member_id.to_owned()).or_insert_with(|| {
            let mut member = Member::default();
            self.index.add(member_id, &mut member, MemberMetadataValue::default());
            member
        });
        (member, &mut self.index)
    }

    pub fn members(&self) -> &BTreeMap<String, Member> {
        &self.members
    }

    fn member_mut(&mut self, member_id: &str) -> &mut Member {
        self.members.get_mut(member_id).expect("the member was admitted")
    }

    pub fn has_only_classic_members(&self) -> bool {
        self.index.classic_count == self.members.len()
    }

    fn topics_of<'a>(&'a self, subscription: &'a Subscription) -> impl Iterator<Item = &'a str> {
        let matched = subscription.pattern.as_ref().and_then(|pattern| self.patterns.get(pattern));
        subscription.topic_names.iter().chain(matched.into_iter().flatten()).map(String::as_str)
    }

    pub fn subscribed_topics(&self) -> BTreeSet<&str> {
        self.index
            .subscriptions
            .keys()
            .flat_map(|subscription| self.topics_of(subscription))
            .collect()
    }

    /// Kafka's name for how far the group has converged.
    pub fn state_name(&self) -> &'static str {
        let arrived = |member: &Member| {
            member.progress.state == State::Stable && member.progress.epoch == self.target_epoch
        };
        if self.members.is_empty() {
            "Empty"
        } else if self.epoch > self.target_epoch {
            "Assigning"
        } else if self.members.values().all(arrived) {
            "Stable"
        } else {
            "Reconciling"
        }
    }
}

impl Index {
    /// Gives the member its profile, and counts it in.
    fn add(&mut self, member_id: &str, member: &mut Member, mut profile: MemberMetadataValue) {
        let subscription = Subscription {
            topic_names: mem::take(&mut profile.topic_names),
            pattern: profile.pattern.take().filter(|pattern| !pattern.is_empty()),
        };
        member.subscription = self
            .subscriptions
            .key(&subscription)
            .cloned()
            .unwrap_or_else(|| Arc::new(subscription));
        member.profile = profile;

        self.subscriptions.add(member.subscription.clone());
        self.size_bytes += member.size_bytes();
        member.subscription.pattern.iter().for_each(|pattern| self.patterns.add(pattern.clone()));
        member.profile.assignor.iter().for_each(|name| self.assignors.add(name.clone()));
        if let Some(instance_id) = &member.profile.instance_id {
            self.by_instance.insert(instance_id.clone(), member_id.to_owned());
        }
        if let Some(classic) = &member.profile.classic {
            self.classic_count += 1;
            classic.protocols.iter().for_each(|offer| self.classic_support.add(offer.name.clone()));
        }
    }

    fn remove(&mut self, member_id: &str, member: &Member) {
        self.subscriptions.remove(&member.subscription);
        self.size_bytes -= member.size_bytes();
        member.subscription.pattern.iter().for_each(|pattern| self.patterns.remove(pattern));
        member.profile.assignor.iter().for_each(|name| self.assignors.remove(name));
        if let Some(instance_id) = &member.profile.instance_id
            && self.by_instance.get(instance_id).is_some_and(|holder| holder == member_id)
        {
            self.by_instance.remove(instance_id);
        }
        if let Some(classic) = &member.profile.classic {
            self.classic_count -= 1;
            classic.protocols.iter().for_each(|offer| self.classic_support.remove(&offer.name));
        }
    }
}
