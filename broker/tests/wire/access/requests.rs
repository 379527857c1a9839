//! Requests about groups that several of these tests send.

use ringlog_protocol::messages::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
use ringlog_protocol::messages::list_groups::ListGroupsRequest;
use ringlog_protocol::messages::list_transactions::ListTransactionsRequest;
use ringlog_protocol::messages::offset_commit::*;

use super::*;

/// Commits offset 1 in the first partition of each topic.
pub fn commit(group: &str, topics: &[&Topic]) -> OffsetCommitRequest {
    let topics = topics.iter().map(|topic| OffsetCommitRequestTopic {
        name: topic.name.clone(),
        topic_id: topic.id,
        partitions: vec![some!(OffsetCommitRequestPartition { committed_offset: 1 })],
    });
    some!(OffsetCommitRequest { group_id: group.into(), topics: topics.collect() })
}

/// Joins on the consumer protocol.
pub fn subscribe(
    group: &str,
    topic: Option<&str>,
    pattern: Option<&str>,
) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest {
        group_id: group.into(),
        member_id: "member".into(),
        rebalance_timeout_ms: 600_000,
        subscribed_topic_names: topic.map(|name| vec![name.into()]),
        subscribed_topic_regex: pattern.map(str::to_owned),
        topic_partitions: Some(Vec::new()),
        ..Default::default()
    }
}

impl Connection {
    pub(super) fn await_coordinators(&mut self) {
        eventually("the coordinators have loaded", || {
            let found = [0, 1].map(|key_type| self.ask(&find_coordinator(key_type, "any")));
            let groups = self.ask(&ListGroupsRequest::default());
            errors_in(&(found, groups, self.ask(&ListTransactionsRequest::default()))).is_empty()
        });
    }
}
