//! Notices that a log has been cut back below a consumer, as by an unclean election. Other records may be at those offsets
//! by now, and reading on would miss them. A cut always brings a new leader epoch, so the leader is asked only then.

use std::collections::BTreeMap;

use ringlog_protocol::batch::BatchHeader;
use ringlog_protocol::messages::fetch::{FetchResponse, PartitionData};
use ringlog_protocol::messages::offset_for_leader_epoch::{
    OffsetForLeaderEpochRequest, OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use ringlog_protocol::{ErrorCode, LeaderEpoch};

use super::assignment::{Cursor, Version};
use super::shared::Shared;
use crate::TopicPartition;
use crate::error::{Error, Result};
use crate::net::Connection;
use crate::types::by_topic;

/// In place of a broker's id.
const CONSUMER: i32 = -1;

/// Moves the cursors of the partitions that have been cut, which makes their part of `response` void.
pub async fn check(
    shared: &Shared,
    connection: &Connection,
    response: &FetchResponse,
    asked_in: Version,
) -> Result<()> {
    let doubted = doubted(shared, response, asked_in);
    if doubted.is_empty() || !connection.offers::<OffsetForLeaderEpochRequest>() {
        return Ok(());
    }
    let partitions = doubted.iter().map(|(name, &leader_epoch)| {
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
            if let Some(partition) = assignment.unmoved(&name, asked_in)
                && let Cursor::At { fetch_offset, .. } = partition.cursor
                && end.error_code.is_ok()
                && (0..fetch_offset).contains(&end.end_offset)
            {
                assignment.cut_back(&name, end.end_offset);
            }
        }
    }
    Ok(())
}

/// The partitions whose answer does not go on in the epoch of their last batch, each with that epoch.
fn doubted(
    shared: &Shared,
    response: &FetchResponse,
    asked_in: Version,
) -> BTreeMap<TopicPartition, i32> {
    let (assignment, mut doubted) = (&mut *shared.assignment.borrow_mut(), BTreeMap::new());
    let has_news = |data: &&PartitionData| {
        !data.records.is_empty() || data.error_code == ErrorCode::OFFSET_OUT_OF_RANGE
    };
    for topic in &response.responses {
        let first = TopicPartition::new(&topic.topic, 0);
        for data in topic.partitions.iter().filter(has_news) {
            let name = first.sibling(data.partition_index);
            let header = BatchHeader::parse(data.records.as_slice());
            if let Some(epoch @ 0..) =
                assignment.unmoved(&name, asked_in).and_then(|it| it.last_epoch)
                && !header.is_ok_and(|header| header.partition_leader_epoch() == LeaderEpoch(epoch))
            {
                doubted.insert(name, epoch);
            }
        }
    }
    doubted
}
