//! One group: its offsets, and its members under whichever protocol it runs.

use std::collections::BTreeSet;

use ringlog_coordinator::Moment;
use ringlog_protocol::batch::Marker;

use super::classic::Classic;
use super::consumer::Consumer;
use super::context::GroupContext;
use super::offsets::Offsets;
use super::record::Change;

#[derive(Debug)]
pub struct Group {
    pub offsets: Offsets,
    pub membership: Membership,
    expiry_check_at: Moment,
}

/// As in Kafka, a group that only holds offsets counts as a classic one.
#[derive(Debug)]
pub enum Membership {
    Classic(Classic),
    Consumer(Consumer),
}

impl Default for Group {
    fn default() -> Self {
        Self {
            offsets: Offsets::default(),
            membership: Membership::Classic(Classic::default()),
            expiry_check_at: Moment::NEVER,
        }
    }
}

impl Group {
    /// Stores a change and makes it.
    pub fn write(&mut self, context: &mut GroupContext, change: Change) {
        self.apply(context.record(change));
    }

    /// The one way in which what is stored changes, live and when the log is replayed.
    pub fn apply(&mut self, change: Change) {
        match (&mut self.membership, change) {
            (membership, Change::Offset { topic, partition, value }) => {
                if let (Membership::Classic(group), Some(_)) = (membership, &value) {
                    group.exists = true;
                }
                self.offsets.apply(topic, partition, value);
            }
            (membership, Change::Classic(None) | Change::Epoch(None)) => {
                *membership = Membership::Classic(Classic::default());
            }
            (Membership::Classic(group), change @ Change::Classic(_)) => group.apply(change),
            (membership, change @ Change::Classic(_)) => {
                *membership = Membership::Classic(Classic::default());
                self.apply(change);
            }
            (Membership::Consumer(group), change) => group.apply(change),
            // Compaction can leave a deletion without the record that it deleted.
            (Membership::Classic(_), change) if change.is_deletion() => {}
            (membership, change) => {
                *membership = Membership::Consumer(Consumer::default());
                self.apply(change);
            }
        }
    }

    /// Ends the wait of one offset in the marker's transaction.
    pub fn settle(&mut self, topic: &str, partition: i32, marker: Marker) {
        if self.offsets.settle(topic, partition, marker.producer_id, marker.committed)
            && let Membership::Classic(group) = &mut self.membership
        {
            group.exists = true;
        }
    }

    /// Whether there is no such group, as far as clients can tell.
    pub fn is_vacant(&self) -> bool {
        self.offsets.is_empty()
            && matches!(&self.membership, Membership::Classic(group) if group.is_vacant())
    }

    pub fn has_members(&self) -> bool {
        match &self.membership {
            Membership::Classic(group) => !group.members.is_empty(),
            Membership::Consumer(group) => !group.members().is_empty(),
        }
    }

    /// `None` if the members are not consumers, or their subscriptions cannot be read.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<String>> {
        match &self.membership {
            Membership::Classic(group) => group.subscribed_topics(),
            Membership::Consumer(group) => {
                Some(group.subscribed_topics().into_iter().map(str::to_owned).collect())
            }
        }
    }

    /// Deletes every record of the group but its offsets.
    pub fn erase_membership(&mut self, context: &mut GroupContext) {
        match &mut self.membership {
            Membership::Classic(_) => self.write(context, Change::Classic(None)),
            Membership::Consumer(group) => {
                group.erase_parts(context);
                self.write(context, Change::Epoch(None));
            }
        }
    }

    /// Starts the timers of a group that was just read from the log.
    pub fn resume(&mut self, context: &mut GroupContext) {
        self.offsets.adopt_topic_ids(context.topics);
        self.forget_deleted_topics(context);
        let topics = self.offsets.topic_names().filter_map(|name| context.topics.by_name(name));
        context.topics_with_offsets.extend(topics.map(|topic| topic.id));
        self.resume_members(context);
        self.check_expiry_in(context, 0);
    }

    pub fn resume_members(&mut self, context: &mut GroupContext) {
        match &mut self.membership {
            Membership::Classic(group) => group.resume(context),
            Membership::Consumer(group) => group.resume(context),
        }
    }

    /// Acts on every deadline that has passed, and asks to be woken for the next.
    pub fn wake(&mut self, context: &mut GroupContext) {
        match &mut self.membership {
            Membership::Classic(group) => group.wake(context),
            Membership::Consumer(group) => group.wake(context),
        }
        if context.is_due(self.expiry_check_at) {
            self.expiry_check_at = Moment::NEVER;
            self.expire_offsets(context);
        }
    }

    /// Follows up on whatever a step did to the group.
    pub fn finish(&mut self, context: &mut GroupContext) {
        if context.reshaped {
            self.downgrade_if_all_classic(context);
            self.check_expiry_in(context, 0);
        }
    }

    /// Has the offsets looked at when one may expire, but no sooner than the check interval.
    pub fn check_expiry_in(&mut self, context: &mut GroupContext, delay_ms: i64) {
        let delay_ms = delay_ms.max(context.config.offsets_retention_check_interval_ms);
        self.expiry_check_at = self.expiry_check_at.min(context.deadline(delay_ms));
    }
}
