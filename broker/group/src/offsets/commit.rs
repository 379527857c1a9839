//! OffsetCommit and TxnOffsetCommit.

use ringlog_protocol::messages::offset_commit::*;
use ringlog_protocol::{ErrorCode, GroupEpoch, LeaderEpoch, Offset};

use super::find_topic;
use crate::context::GroupContext;
use crate::limits::MAX_COMMIT_BYTES;
use crate::record::{Change, OffsetValue};
use crate::state::{Group, Membership};
use crate::topics::{Topic, TopicIdPartition};

const FIRST_FOR_CONSUMER_PROTOCOL: i16 = 9;
const FIRST_WITH_TOPIC_IDS: i16 = 10;

/// Of TxnOffsetCommit. It also brought the errors of the consumer protocol.
const FIRST_TRANSACTIONAL_WITH_TOPIC_IDS: i16 = 6;

/// A record's size without the group id and the metadata, at most.
const RECORD_OVERHEAD_BYTES: usize = 320;

/// Who commits, and in which version of its API.
pub enum Committer<'a> {
    Consumer {
        version: i16,
    },
    /// The offsets wait for its transaction, and their partitions are pushed onto `written`.
    Producer {
        id: i64,
        version: i16,
        written: &'a mut Vec<(String, i32)>,
    },
    /// On behalf of the same group in another cluster.
    Link,
}

impl Committer<'_> {
    fn names_topics_by_id(&self) -> bool {
        match *self {
            Self::Consumer { version } => version >= FIRST_WITH_TOPIC_IDS,
            Self::Producer { version, .. } => version >= FIRST_TRANSACTIONAL_WITH_TOPIC_IDS,
            Self::Link => true,
        }
    }

    fn knows_new_errors(&self) -> bool {
        match *self {
            Self::Consumer { version } => version >= FIRST_FOR_CONSUMER_PROTOCOL,
            Self::Producer { .. } | Self::Link => self.names_topics_by_id(),
        }
    }
}

impl Group {
    /// The outcome for each partition, in the order of the request.
    pub fn commit(
        &mut self,
        context: &mut GroupContext,
        mut committer: Committer,
        request: OffsetCommitRequest,
    ) -> Result<Vec<ErrorCode>, ErrorCode> {
        self.admit_commit(context, &committer, &request).map_err(|code| match code {
            ErrorCode::GROUP_ID_NOT_FOUND | ErrorCode::STALE_MEMBER_EPOCH
                if !committer.knows_new_errors() =>
            {
                ErrorCode::ILLEGAL_GENERATION
            }
            code => code,
        })?;
        let (retention_ms, expire_timestamp_ms) = match request.retention_time_ms {
            ..0 => (context.config.offsets_retention_minutes * 60_000, -1),
            retention_ms => (retention_ms, context.now.wall_ms.saturating_add(retention_ms)),
        };
        let mut outcomes = Vec::new();
        for wanted in request.topics {
            let topic = find_topic(context.topics, &wanted.name, wanted.topic_id);
            outcomes.extend(wanted.partitions.into_iter().map(|commit| match topic {
                Some(topic) if topic.has_partition(commit.partition_index) => {
                    self.commit_one(context, &mut committer, topic, commit, expire_timestamp_ms)
                }
                None if committer.names_topics_by_id() => ErrorCode::UNKNOWN_TOPIC_ID,
                _ => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            }));
            context.topics_with_offsets.extend(topic.map(|topic| topic.id));
        }
        self.check_expiry_in(context, retention_ms);
        Ok(outcomes)
    }

    fn commit_one(
        &mut self,
        context: &mut GroupContext,
        committer: &mut Committer,
        topic: Topic,
        commit: OffsetCommitRequestPartition,
        expire_timestamp_ms: i64,
    ) -> ErrorCode {
        let metadata = commit.committed_metadata.unwrap_or_default();
        if metadata.len() > context.config.offset_metadata_max_bytes {
            return ErrorCode::OFFSET_METADATA_TOO_LARGE;
        }
        let value = Some(OffsetValue {
            offset: Offset(commit.committed_offset),
            leader_epoch: LeaderEpoch(commit.committed_leader_epoch),
            metadata,
            commit_timestamp_ms: context.now.wall_ms,
            expire_timestamp_ms,
            topic_id: topic.id,
            is_mirrored: matches!(committer, Committer::Link),
        });
        let (topic, partition) = (topic.name, commit.partition_index);
        match (context.record(Change::Offset { topic, partition, value }), committer) {
            (
                Change::Offset { value: Some(value), .. },
                Committer::Producer { id, written, .. },
            ) => {
                self.offsets.pending.push(topic, partition, *id, value);
                written.push((topic.to_owned(), partition));
            }
            (change, _) => self.apply(change),
        }
        ErrorCode::NONE
    }

    fn admit_commit(
        &mut self,
        context: &mut GroupContext,
        committer: &Committer,
        request: &OffsetCommitRequest,
    ) -> Result<(), ErrorCode> {
        let record_bytes = |commit: &OffsetCommitRequestPartition| {
            let metadata_bytes = commit.committed_metadata.as_ref().map_or(0, String::len);
            RECORD_OVERHEAD_BYTES + context.group_id.len() + metadata_bytes
        };
        let commits = request.topics.iter().flat_map(|topic| &topic.partitions);
        if commits.map(record_bytes).sum::<usize>() > MAX_COMMIT_BYTES {
            return Err(ErrorCode::INVALID_COMMIT_OFFSET_SIZE);
        }

        let epoch = request.generation_id_or_member_epoch;
        if epoch < 0 && !self.has_members() {
            // From a tool, or a consumer that assigns partitions to itself.
            return Ok(());
        }
        let instance_id = request.group_instance_id.as_deref();
        let is_producer = matches!(committer, Committer::Producer { .. });
        if is_producer && epoch < 0 && request.member_id.is_empty() && instance_id.is_none() {
            // From before producers could name the member that they commit for.
            return Ok(());
        }
        if self.is_vacant() {
            return Err(ErrorCode::GROUP_ID_NOT_FOUND);
        }
        match &mut self.membership {
            Membership::Classic(group) => {
                match group.admit_commit(context, &request.member_id, instance_id, epoch) {
                    // A producer takes no part in the rebalance, and would take this as fatal.
                    Err(ErrorCode::REBALANCE_IN_PROGRESS) if is_producer => Ok(()),
                    verdict => verdict,
                }
            }
            Membership::Consumer(group) => {
                let partitions = request.topics.iter().flat_map(|wanted| {
                    let topic = find_topic(context.topics, &wanted.name, wanted.topic_id);
                    wanted.partitions.iter().filter_map(move |commit| {
                        Some(TopicIdPartition {
                            topic_id: topic?.id,
                            index: commit.partition_index,
                        })
                    })
                });
                let knows_epochs = is_producer || committer.knows_new_errors();
                group.admit_commit(&request.member_id, GroupEpoch(epoch), knows_epochs, partitions)
            }
        }
    }
}
