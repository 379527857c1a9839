//! When a group's epoch rises, and the target assignment that is made for it.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use ringlog_config::GroupConfig;
use ringlog_coordinator::Pattern;

use super::Consumer;
use crate::assignor;
use crate::assignor::{Assignor, GroupSpec, MemberSpec};
use crate::context::{Caller, GroupContext};
use crate::record::{
    Change, GroupMetadataValue, RegularExpressionValue, TargetAssignmentMemberValue,
    TargetAssignmentMetadataValue, TargetTopic,
};
use crate::topics::{Topic, TopicIdPartition, Topics, by_topic};

/// After an assignment, a group rests a millisecond for this many members, partitions and
/// subscribed topics. When thousands of members start together, one assignment then serves many of
/// them, and assigning takes a bounded share of the shard. A small group never waits.
const WORK_PER_MS_OF_REST: usize = 500;

impl Consumer {
    /// Raises the epoch if members have come, gone or subscribed anew, which the caller knows, or
    /// if the subscribed topics have changed. Groups look at the topics when they are next heard
    /// from, so that creating a topic costs nothing per group.
    pub(super) fn refresh(&mut self, context: &mut GroupContext, members_changed: bool) {
        let topics_changed = self.topics_version != context.topics_version;
        if !members_changed && !topics_changed {
            return;
        }
        self.topics_version = context.topics_version;
        self.drop_unused_patterns(context);
        let topics = self.existing_topics(context.topics);
        let topics_hash = topics.iter().map(fingerprint).fold(0, i64::wrapping_add);
        if members_changed || topics_hash != self.topics_hash {
            self.write(
                context,
                Change::Epoch(Some(GroupMetadataValue { epoch: self.epoch + 1, topics_hash })),
            );
        }
    }

    fn drop_unused_patterns(&mut self, context: &mut GroupContext) {
        let unused =
            self.patterns.keys().filter(|pattern| self.index.patterns.count(*pattern) == 0);
        for pattern in unused.cloned().collect::<Vec<_>>() {
            self.write(context, Change::Pattern { pattern: &pattern, value: None });
        }
    }

    /// Says whether the topics of any pattern in use have changed. As in Kafka, a pattern matches
    /// only what the member that is being heard may describe.
    pub(super) fn resolve_patterns(&mut self, context: &mut GroupContext, caller: Caller) -> bool {
        let topics_changed = self.patterns_version != context.topics_version;
        self.patterns_version = context.topics_version;
        let mut changed = false;
        let in_use = self.index.patterns.keys();
        let stale =
            in_use.filter(|pattern| topics_changed || !self.patterns.contains_key(*pattern));
        for pattern in stale.cloned().collect::<Vec<_>>() {
            let topics = Pattern::compile(&pattern)
                .map(|compiled| context.topics.matching(&compiled, caller.requester));
            let topics = topics.unwrap_or_default();
            if self.patterns.get(&pattern) != Some(&topics) {
                let value = Some(RegularExpressionValue {
                    topics,
                    version: 0,
                    timestamp_ms: context.now.wall_ms,
                });
                self.write(context, Change::Pattern { pattern: &pattern, value });
                changed = true;
            }
        }
        changed
    }

    fn existing_topics<'t>(&self, topics: &'t dyn Topics) -> Vec<Topic<'t>> {
        self.subscribed_topics().into_iter().filter_map(|name| topics.by_name(name)).collect()
    }

    /// The assignor that most members ask for, or else the broker's first.
    pub fn assignor_name<'a>(&'a self, config: &'a GroupConfig) -> &'a str {
        let wanted = self.index.assignors.most_common();
        wanted
            .filter(|name| config.consumer_assignors.contains(name))
            .unwrap_or(&config.consumer_assignors[0])
    }

    /// Makes the target for the group's epoch, unless it has one or is resting.
    pub(super) fn retarget(&mut self, context: &mut GroupContext) {
        if self.target_epoch >= self.epoch || context.now.steady < self.rests_until {
            return;
        }
        let mut members: Vec<_> = self.members.iter().collect();
        members.sort_by_key(|(member_id, member)| {
            member.profile.instance_id.as_ref().unwrap_or(member_id)
        });

        let topics = self.existing_topics(context.topics);
        let topic_positions: HashMap<&str, usize> =
            topics.iter().map(|topic| topic.name).zip(0..).collect();
        let distinct = || self.index.subscriptions.keys();
        let subscription_positions: HashMap<_, usize> =
            distinct().map(Arc::as_ptr).zip(0..).collect();
        let subscriptions = distinct().map(|subscription| {
            let found = self.topics_of(subscription).filter_map(|name| topic_positions.get(name));
            found.copied().collect::<BTreeSet<_>>().into_iter().collect()
        });
        let candidates = members.iter().map(|(_, member)| MemberSpec {
            subscription: subscription_positions[&Arc::as_ptr(&member.subscription)],
            previous: &member.target,
        });
        let problem = GroupSpec {
            subscriptions: subscriptions.collect(),
            members: candidates.collect(),
            topics,
        };
        let targets =
            assignor::assign(Assignor::named(self.assignor_name(context.config)), &problem);

        let subscribed: usize = problem.subscriptions.iter().map(Vec::len).sum();
        let work = members.len() + subscribed + targets.iter().map(Vec::len).sum::<usize>();
        let changed =
            members.into_iter().zip(targets).filter_map(|((member_id, member), mut target)| {
                target.sort_unstable();
                (!member.target.iter().eq(&target))
                    .then(|| (member_id.clone(), target_value(&target)))
            });
        for (member_id, value) in changed.collect::<Vec<_>>() {
            self.write(context, Change::Target { member_id: &member_id, value: Some(value) });
        }
        let value =
            TargetAssignmentMetadataValue { epoch: self.epoch, timestamp_ms: context.now.wall_ms };
        self.write(context, Change::TargetEpoch(Some(value)));
        self.rests_until = context.now.steady.after((work / WORK_PER_MS_OF_REST) as i64);
    }
}

pub fn target_value<'a>(
    partitions: impl IntoIterator<Item = &'a TopicIdPartition>,
) -> TargetAssignmentMemberValue {
    let topics =
        by_topic(partitions).map(|(topic_id, partitions)| TargetTopic { topic_id, partitions });
    TargetAssignmentMemberValue { topics: topics.collect() }
}

/// Topic ids are random, so these add up to a good hash, and the same one in every release.
fn fingerprint(topic: &Topic) -> i64 {
    let (high, low) = topic.id.as_u64_pair();
    (high ^ low).wrapping_mul(2 * topic.partition_count as u64 + 1) as i64
}
