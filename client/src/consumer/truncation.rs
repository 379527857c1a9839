//! Notices that a log has been truncated below a consumer, as by an unclean election. Other records may be at those offsets
//! by now, and reading on would miss them. A truncation always brings a new leader epoch, so the leader is asked only then.

use std::collections::BTreeMap;

use ringlog_protocol::batch::BatchHeader;
use ringlog_protocol::messages::fetch::{FetchResponse, PartitionData};
use ringlog_protocol::messages::offset_for_leader_epoch::{
    OffsetForLeaderEpochRequest, OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use ringlog_protocol::{ErrorCode, LeaderEpoch};

use super::assignment::{FetchState, Version};
use super::shared::Shared;
use crate::TopicPartition;
use crate::error::{Error, Result};
use crate::net::Connection;
use crate::types::by_topic;

/// In place of a broker's id.
const CONSUMER: i32 = -1;

/// Moves the positions of the partitions that have been truncated, which makes their part of `response` void.
pub async fn check(
    shared: &Shared,
    connection: &Connection,
    response: &FetchResponse,
    requested_at: Version,
) -> Result<()> {
    let to_validate = to_validate(shared, response, requested_at);
    if to_validate.is_empty() || !connection.offers::<OffsetForLeaderEpochRequest>() {
        return Ok(());
    }
    let partitions = to_validate.iter().map(|(name, &leader_epoch)| {
        (
            name,
            OffsetForLeaderPartition {
                partition: name.partition(),
                leader_epoch,
                ..Default::default()
            },
        )
    });
    let topics =
        by_topic(partitions).map(|(topic, partitions)| OffsetForLeaderTopic { topic, partitions });
    let request = OffsetForLeaderEpochRequest { replica_id: CONSUMER, topics: topics.collect() };
    let answers = connection.send(&request).await?.topics;

    let assignment = &mut *shared.assignment.borrow_mut();
    for topic in answers {
        for end in topic.partitions {
            let name = TopicPartition::new(&topic.topic, end.partition);
            // Before Kafka 2.3, a cluster with ACLs answers only its own brokers.
            if end.error_code.is_retriable() {
                return Err(Error::broker(format_args!("check {name}"), end.error_code, None));
            }
            if let Some(partition) = assignment.unchanged_since(&name, requested_at)
                && let FetchState::At { fetch_offset, .. } = partition.fetch_state
                && end.error_code.is_ok()
                && (0..fetch_offset).contains(&end.end_offset)
            {
                assignment.truncate(&name, end.end_offset);
            }
        }
    }
    Ok(())
}

/// The partitions whose answer does not go on in the epoch of their last batch, each with that epoch.
fn to_validate(
    shared: &Shared,
    response: &FetchResponse,
    requested_at: Version,
) -> BTreeMap<TopicPartition, i32> {
    let (assignment, mut to_validate) = (&mut *shared.assignment.borrow_mut(), BTreeMap::new());
    let has_data = |data: &&PartitionData| {
        !data.records.is_empty() || data.error_code == ErrorCode::OFFSET_OUT_OF_RANGE
    };
    for topic in &response.responses {
        let first = TopicPartition::new(&topic.topic, 0);
        for data in topic.partitions.iter().filter(has_data) {
            let name = first.sibling(data.partition_index);
            let header = BatchHeader::parse(data.records.as_slice());
            if let Some(epoch @ 0..) =
                assignment.unchanged_since(&name, requested_at).and_then(|it| it.last_epoch)
                && !header.is_ok_and(|header| header.partition_leader_epoch() == LeaderEpoch(epoch))
            {
                to_validate.insert(name, epoch);
            }
        }
    }
    to_validate
}
