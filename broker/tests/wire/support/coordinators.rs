//! Finding coordinators, and committing offsets from outside a group.

use std::net::SocketAddr;

use ringlog_protocol::messages::find_coordinator::FindCoordinatorRequest;
use ringlog_protocol::messages::offset_commit::*;
use ringlog_testkit::eventually;

use super::connection::Connection;
use super::topics::{Topic, only};

pub const GROUP_KEY: i8 = 0;
pub const TRANSACTION_KEY: i8 = 1;

/// A request that works in every version.
pub fn find_coordinator(key_type: i8, key: &str) -> FindCoordinatorRequest {
    FindCoordinatorRequest { key: key.into(), key_type, coordinator_keys: vec![key.into()] }
}

/// A connection to the group's coordinator, as the node at `server` names it.
#[track_caller]
pub fn connect_to_coordinator(server: SocketAddr, group_id: &str) -> Option<Connection> {
    let request = find_coordinator(GROUP_KEY, group_id);
    let found = only(Connection::open(server).unwrap().ask(&request).coordinators);
    Connection::open(format!("{}:{}", found.host, found.port).parse().ok()?).ok()
}

pub fn partition_offset(partition_index: i32, offset: i64) -> OffsetCommitRequestPartition {
    OffsetCommitRequestPartition { partition_index, committed_offset: offset, ..Default::default() }
}

impl Topic {
    pub fn commit_request(
        &self,
        group_id: &str,
        partitions: impl IntoIterator<Item = OffsetCommitRequestPartition>,
    ) -> OffsetCommitRequest {
        let (name, partitions) = (self.name.clone(), Vec::from_iter(partitions));
        let topics = vec![OffsetCommitRequestTopic { name, topic_id: self.id, partitions }];
        OffsetCommitRequest { group_id: group_id.into(), topics, ..Default::default() }
    }
}

/// Repeats `request` at the coordinator that `server` names, until that takes all of it.
#[track_caller]
pub fn commit_offsets(server: SocketAddr, request: &OffsetCommitRequest) {
    eventually("the offsets are committed", || {
        connect_to_coordinator(server, &request.group_id).is_some_and(|mut connection| {
            only(connection.ask(request).topics).partitions.iter().all(|it| it.error_code.is_ok())
        })
    });
}
