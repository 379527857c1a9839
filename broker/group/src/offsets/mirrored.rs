//! Offsets that a link brings from another cluster. They give way to everything that the group does here.

use ringlog_protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use ringlog_protocol::{ErrorCode, Offset};
use uuid::Uuid;

use super::Committer;
use crate::context::GroupContext;
use crate::state::{Group, Membership};

/// Consumers that assign partitions to themselves show only by their commits, by default every five seconds.
const LONE_COMMIT_ACTIVITY_MS: i64 = 15_000;

pub struct MirroredOffset {
    pub topic_id: Uuid,
    pub partition: i32,
    pub offset: Offset,
    pub metadata: String,
}

impl Group {
    /// Stores those of `offsets` that change something. An offset that a link stored follows the source both ways; one
    /// that was committed here only moves forward, so that a consumer that has moved over reads nothing twice.
    pub fn follow_source(
        &mut self,
        context: &mut GroupContext,
        mut offsets: Vec<MirroredOffset>,
    ) -> Result<(), ErrorCode> {
        offsets.retain(|wanted| {
            let Some(topic) = context.topics.by_id(wanted.topic_id) else { return true };
            self.offsets.get(topic.name, wanted.partition).is_none_or(|own| match own.is_mirrored {
                true => (own.offset, &own.metadata) != (wanted.offset, &wanted.metadata),
                false => own.offset < wanted.offset,
            })
        });
        if offsets.is_empty() {
            return Ok(());
        }
        if self.is_active(context.now.wall_ms) {
            return Err(ErrorCode::NON_EMPTY_GROUP);
        }
        let topics = offsets.chunk_by(|one, next| one.topic_id == next.topic_id).map(|offsets| {
            let partitions = offsets.iter().map(|wanted| OffsetCommitRequestPartition {
                partition_index: wanted.partition,
                committed_offset: wanted.offset.0,
                committed_metadata: Some(wanted.metadata.clone()),
                ..Default::default()
            });
            let (topic_id, partitions) = (offsets[0].topic_id, partitions.collect());
            OffsetCommitRequestTopic { topic_id, partitions, ..Default::default() }
        });
        let request = OffsetCommitRequest { topics: topics.collect(), ..Default::default() };
        let outcomes = self.commit(context, Committer::Link, request)?;
        outcomes.into_iter().find(|code| !code.is_ok()).map_or(Ok(()), Err)
    }

    fn is_active(&self, now_ms: i64) -> bool {
        let has_never_had_members = matches!(&self.membership, Membership::Classic(group) if group.protocol_type.is_empty());
        let has_just_committed = || {
            let mut own = self.offsets.latest().filter(|(.., value)| !value.is_mirrored);
            own.any(|(.., value)| now_ms - value.commit_timestamp_ms < LONE_COMMIT_ACTIVITY_MS)
        };
        self.has_members()
            || !self.offsets.pending.is_empty()
            || (has_never_had_members && has_just_committed())
    }
}
