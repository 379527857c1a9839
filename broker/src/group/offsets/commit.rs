//! OffsetCommit.

use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::offset_commit::*;

use super::find_topic;
use crate::group::limits::MAX_COMMIT_BYTES;
use crate::group::record::{Change, OffsetValue};
use crate::group::state::{Group, Membership};
use crate::group::step::Step;
use crate::group::topics::{Partition, Topic};

const FIRST_FOR_CONSUMER_PROTOCOL: i16 = 9;
const FIRST_WITH_TOPIC_IDS: i16 = 10;

/// A record's size without the group id and the metadata, at most.
const RECORD_OVERHEAD_BYTES: usize = 320;

impl Group {
    /// The outcome for each partition, in the order of the request.
    pub fn commit(
        &mut self,
        step: &mut Step,
        version: i16,
        request: OffsetCommitRequest,
    ) -> Result<Vec<ErrorCode>, ErrorCode> {
        self.admit_commit(step, version, &request)?;
        let (retention_ms, expire_timestamp_ms) = match request.retention_time_ms {
            ..0 => (step.config.offsets_retention_minutes * 60_000, -1),
            retention_ms => (retention_ms, step.now.wall_ms.saturating_add(retention_ms)),
        };
        let mut outcomes = Vec::new();
        for wanted in request.topics {
            let topic = find_topic(step.topics, &wanted.name, wanted.topic_id);
            outcomes.extend(wanted.partitions.into_iter().map(|commit| match topic {
                Some(topic) if topic.has_partition(commit.partition_index) => {
                    self.commit_one(step, topic, commit, expire_timestamp_ms)
                }
                None if version >= FIRST_WITH_TOPIC_IDS => ErrorCode::UNKNOWN_TOPIC_ID,
                _ => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            }));
            step.topics_with_offsets.extend(topic.map(|topic| topic.id));
        }
        self.check_expiry_in(step, retention_ms);
        Ok(outcomes)
    }

    fn commit_one(
        &mut self,
        step: &mut Step,
        topic: Topic,
        commit: OffsetCommitRequestPartition,
        expire_timestamp_ms: i64,
    ) -> ErrorCode {
        let metadata = commit.committed_metadata.unwrap_or_default();
        if metadata.len() > step.config.offset_metadata_max_bytes {
            return ErrorCode::OFFSET_METADATA_TOO_LARGE;
        }
        let value = Some(OffsetValue {
            offset: commit.committed_offset,
            leader_epoch: commit.committed_leader_epoch,
            metadata,
            commit_timestamp_ms: step.now.wall_ms,
            expire_timestamp_ms,
            topic_id: topic.id,
        });
        self.write(
            step,
            Change::Offset { topic: topic.name, partition: commit.partition_index, value },
        );
        ErrorCode::NONE
    }

    fn admit_commit(
        &mut self,
        step: &mut Step,
        version: i16,
        request: &OffsetCommitRequest,
    ) -> Result<(), ErrorCode> {
        let record_bytes = |commit: &OffsetCommitRequestPartition| {
            let metadata_bytes = commit.committed_metadata.as_ref().map_or(0, String::len);
            RECORD_OVERHEAD_BYTES + step.group_id.len() + metadata_bytes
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
        if self.is_vacant() {
            return Err(if version >= FIRST_FOR_CONSUMER_PROTOCOL {
                ErrorCode::GROUP_ID_NOT_FOUND
            } else {
                ErrorCode::ILLEGAL_GENERATION
            });
        }
        match &mut self.membership {
            Membership::Classic(group) => {
                let instance_id = request.group_instance_id.as_deref();
                group.admit_commit(step, &request.member_id, instance_id, epoch)
            }
            Membership::Consumer(group) => {
                let partitions = request.topics.iter().flat_map(|wanted| {
                    let topic = find_topic(step.topics, &wanted.name, wanted.topic_id);
                    wanted.partitions.iter().filter_map(move |commit| {
                        Some(Partition { topic_id: topic?.id, index: commit.partition_index })
                    })
                });
                group.admit_commit(
                    &request.member_id,
                    epoch,
                    version >= FIRST_FOR_CONSUMER_PROTOCOL,
                    partitions,
                )
            }
        }
    }
}
