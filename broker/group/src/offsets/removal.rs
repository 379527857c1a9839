//! The ways in which offsets go: on request, with their group, with their topic, and by expiry.

use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::offset_delete::*;

use crate::context::GroupContext;
use crate::record::{Change, OffsetValue};
use crate::state::{Group, Membership};

impl Group {
    pub fn delete_offsets(
        &mut self,
        context: &mut GroupContext,
        topics: Vec<OffsetDeleteRequestTopic>,
    ) -> Result<Vec<OffsetDeleteResponseTopic>, ErrorCode> {
        if self.is_vacant() {
            return Err(ErrorCode::GROUP_ID_NOT_FOUND);
        }
        let subscribed = self.subscribed_topics().ok_or(ErrorCode::NON_EMPTY_GROUP)?;
        let known_topics = context.topics;
        let mut delete = |topic: &str, partition| {
            if !known_topics.by_name(topic).is_some_and(|topic| topic.has_partition(partition)) {
                return ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
            }
            if subscribed.contains(topic) {
                return ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC;
            }
            if self.offsets.get(topic, partition).is_some()
                || self.offsets.pending.contains(topic, partition)
            {
                self.write(context, Change::Offset { topic, partition, value: None });
            }
            ErrorCode::NONE
        };
        let topics = topics.into_iter().map(|topic| {
            let partitions =
                topic.partitions.iter().map(|partition| OffsetDeleteResponsePartition {
                    partition_index: partition.partition_index,
                    error_code: delete(&topic.name, partition.partition_index),
                });
            OffsetDeleteResponseTopic { partitions: partitions.collect(), name: topic.name }
        });
        Ok(topics.collect())
    }

    /// Deletes a group that has no members, with its offsets.
    pub fn delete(&mut self, context: &mut GroupContext) -> Result<(), ErrorCode> {
        if self.is_vacant() {
            return Err(ErrorCode::GROUP_ID_NOT_FOUND);
        }
        if self.has_members() {
            return Err(ErrorCode::NON_EMPTY_GROUP);
        }
        self.remove_offsets(context, |_, _, _| true);
        self.erase_membership(context);
        Ok(())
    }

    /// A topic that is created again under the same name must be read from its start.
    pub fn forget_deleted_topics(&mut self, context: &mut GroupContext) {
        let topics = context.topics;
        self.remove_offsets(context, |_, value, _| topics.by_id(value.topic_id).is_none());
    }

    /// Removes the offsets that have outlived their retention, and then the group if nothing is
    /// left of it. Offsets of topics that a member subscribes to never expire.
    pub fn expire_offsets(&mut self, context: &mut GroupContext) {
        // Each way out of the early returns writes a record, which brings about another check.
        let empty_since_ms = match &self.membership {
            Membership::Classic(group) if group.is_rebalancing() => return,
            Membership::Classic(group) => group.empty_since_ms(),
            Membership::Consumer(_) => None,
        };
        let Some(subscribed) = self.subscribed_topics() else { return };

        let retention_ms = context.config.offsets_retention_minutes * 60_000;
        let now_ms = context.now.wall_ms;
        let mut next_due_ms = i64::MAX;
        self.remove_offsets(context, |topic, value, is_pending| {
            // The end of a transaction brings about another check.
            if is_pending || subscribed.contains(topic) {
                return false;
            }
            let idle_since_ms = value.commit_timestamp_ms.max(empty_since_ms.unwrap_or(0));
            let due_ms = match value.expire_timestamp_ms {
                ..0 => idle_since_ms.saturating_add(retention_ms),
                due_ms => due_ms,
            };
            if due_ms > now_ms {
                next_due_ms = next_due_ms.min(due_ms);
            }
            due_ms <= now_ms
        });

        if self.offsets.is_empty() && !self.has_members() && !self.is_vacant() {
            self.erase_membership(context);
        } else if next_due_ms < i64::MAX {
            self.check_expiry_in(context, next_due_ms - now_ms);
        }
    }

    /// `goes` is told each partition's topic, its latest offset, and whether that is pending.
    fn remove_offsets(
        &mut self,
        context: &mut GroupContext,
        mut goes: impl FnMut(&str, &OffsetValue, bool) -> bool,
    ) {
        let doomed = self.offsets.latest().filter(|&(topic, partition, value)| {
            goes(topic, value, self.offsets.pending.contains(topic, partition))
        });
        let doomed: Vec<_> = doomed.map(|(topic, index, _)| (topic.to_owned(), index)).collect();
        for (topic, partition) in doomed {
            self.write(context, Change::Offset { topic: &topic, partition, value: None });
            // A group can hold more offsets than one batch, and each can go by itself.
            context.buffer.allow_cut();
        }
    }
}
