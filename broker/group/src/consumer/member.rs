//! A member of a group on the consumer protocol, and how it moves toward its target assignment:
//! first it gives up what it is to lose, and only then does it reach the target's epoch and receive
//! what others have let go of. So no partition ever has two owners, and the rest never pause.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ringlog_coordinator::Moment;
use ringlog_protocol::GroupEpoch;

use crate::classic::members;
use crate::record::{AssignedTopic, CurrentAssignmentValue, MemberMetadataValue};
use crate::topics::{TopicIdPartition, by_topic, of_topic};

/// The epoch with which a member joins.
pub const JOIN_EPOCH: GroupEpoch = GroupEpoch(0);
/// The epoch with which a member leaves for good.
pub const LEAVE_EPOCH: GroupEpoch = GroupEpoch(-1);
/// The epoch of a static member that has left, and whose partitions are kept for its return.
pub const AWAY_EPOCH: GroupEpoch = GroupEpoch(-2);

#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subscription {
    /// Sorted, without repeats.
    pub topic_names: Vec<String>,
    pub pattern: Option<String>,
}

#[derive(Debug)]
pub struct Member {
    /// Less the topic names and the pattern, which are in `subscription`.
    pub profile: MemberMetadataValue,
    /// Shared by all members that subscribe alike.
    pub subscription: Arc<Subscription>,
    pub target: BTreeSet<TopicIdPartition>,
    pub progress: CurrentAssignment,
    pub session_deadline: Moment,
    /// By when it has to have revoked partitions or, if it is a classic member, joined or synced.
    pub rebalance_deadline: Moment,
}

impl Default for Member {
    fn default() -> Self {
        Self {
            profile: MemberMetadataValue::default(),
            subscription: Arc::default(),
            target: BTreeSet::new(),
            progress: CurrentAssignment::default(),
            session_deadline: Moment::NEVER,
            rebalance_deadline: Moment::NEVER,
        }
    }
}

impl Member {
    pub fn is_classic(&self) -> bool {
        self.profile.classic.is_some()
    }

    pub fn whole_profile(&self) -> MemberMetadataValue {
        MemberMetadataValue {
            topic_names: self.subscription.topic_names.clone(),
            pattern: self.subscription.pattern.clone(),
            ..self.profile.clone()
        }
    }

    pub fn size_bytes(&self) -> usize {
        size_bytes(&self.profile, &self.subscription.topic_names)
    }

    /// The member's next step toward its target, if it can take one. `owned` is what it says it
    /// has, if it says so, and `is_held` tells whether any member has a partition.
    pub fn reconcile(
        &self,
        target_epoch: GroupEpoch,
        owned: Option<&BTreeSet<TopicIdPartition>>,
        is_held: impl Fn(&TopicIdPartition) -> bool,
    ) -> Option<CurrentAssignment> {
        let now = &self.progress;
        let may_own_any = |partitions: &AssignedPartitions| {
            partitions.keys().any(|partition| owned.is_none_or(|owned| owned.contains(partition)))
        };
        match now.state {
            State::Stable if now.epoch == target_epoch => return None,
            State::Revoking if may_own_any(&now.revoking) => return None,
            _ => {}
        }

        let (mut assigned, revoking): (AssignedPartitions, AssignedPartitions) =
            now.assigned.iter().partition(|(partition, _)| self.target.contains(partition));
        let previous_epoch = now.epoch;
        if may_own_any(&revoking) {
            let state = State::Revoking;
            return Some(CurrentAssignment {
                epoch: now.epoch,
                previous_epoch,
                state,
                assigned,
                revoking,
            });
        }

        let mut state = State::Stable;
        for partition in self.target.iter().filter(|wanted| !now.assigned.contains_key(wanted)) {
            if is_held(partition) && !now.revoking.contains_key(partition) {
                state = State::Waiting;
            } else {
                assigned.insert(*partition, target_epoch);
            }
        }
        let unchanged = (target_epoch, state, &assigned) == (now.epoch, now.state, &now.assigned);
        let revoking = AssignedPartitions::new();
        (!unchanged).then_some(CurrentAssignment {
            epoch: target_epoch,
            previous_epoch,
            state,
            assigned,
            revoking,
        })
    }
}

/// What a member counts toward its group's size limit.
pub fn size_bytes(profile: &MemberMetadataValue, topic_names: &[String]) -> usize {
    let protocols =
        profile.classic.as_ref().map_or(0, |classic| members::size_bytes(&classic.protocols));
    // A classic member's protocols repeat its topic names.
    protocols.max(topic_names.iter().map(|name| name.len() + 2).sum())
}

/// Partitions, each with the epoch in which its owner was given it.
pub type AssignedPartitions = BTreeMap<TopicIdPartition, GroupEpoch>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CurrentAssignment {
    pub epoch: GroupEpoch,
    /// Accepted too, in case the response with the current one was lost.
    pub previous_epoch: GroupEpoch,
    pub state: State,
    pub assigned: AssignedPartitions,
    /// What it was told to give up, and has not yet said that it has.
    pub revoking: AssignedPartitions,
}

/// The values are Kafka's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Stable = 0,
    Revoking = 1,
    /// Part of its target is still with other members.
    Waiting = 2,
}

impl CurrentAssignment {
    pub fn held(&self) -> impl Iterator<Item = &TopicIdPartition> {
        self.assigned.keys().chain(self.revoking.keys())
    }

    pub fn to_value(&self) -> CurrentAssignmentValue {
        let topics = |holdings: &AssignedPartitions| {
            let mut epochs = holdings.values().copied();
            let topics = by_topic(holdings.keys()).map(|(topic_id, partitions)| AssignedTopic {
                topic_id,
                assignment_epochs: Some(epochs.by_ref().take(partitions.len()).collect()),
                partitions,
            });
            topics.collect()
        };
        CurrentAssignmentValue {
            epoch: self.epoch,
            previous_epoch: self.previous_epoch,
            state: self.state as i8,
            assigned: topics(&self.assigned),
            revoking: topics(&self.revoking),
        }
    }

    pub fn from_value(value: &CurrentAssignmentValue) -> Self {
        let holdings = |topics: &[AssignedTopic]| {
            let holdings = topics.iter().flat_map(|topic| {
                let epochs = topic.assignment_epochs.iter().flatten().copied();
                of_topic(topic.topic_id, &topic.partitions)
                    .zip(epochs.chain(std::iter::repeat(value.epoch)))
            });
            holdings.collect()
        };
        Self {
            epoch: value.epoch,
            previous_epoch: value.previous_epoch,
            state: match value.state {
                0 => State::Stable,
                1 => State::Revoking,
                _ => State::Waiting,
            },
            assigned: holdings(&value.assigned),
            revoking: holdings(&value.revoking),
        }
    }
}
