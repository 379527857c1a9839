//! Consumer groups, and the shorthands that their tests share.

mod admin;
mod classic;
mod consumer;
mod failover;
mod offsets;
mod reader;
mod sharing;

use bytes::Bytes;
use ringlog_protocol::Message;
use ringlog_protocol::messages::consumer_protocol::*;
use ringlog_protocol::messages::{
    consumer_group_describe, delete_groups::*, describe_groups, find_coordinator::*, heartbeat::*,
    join_group::*, leave_group::*, list_groups::*, offset_commit::*, offset_fetch::*,
    sync_group::*,
};

use crate::support::*;

/// A session or rebalance timeout that no test sits out.
const LONG_MS: i32 = 180_000;

/// A broker whose groups do not wait for more members, with its offsets topic in place. That has
/// partitions on both shards.
fn start(settings: &[(&str, &str)]) -> (Broker, Connection) {
    let quick = [
        ("offsets.topic.num.partitions", "4"),
        ("group.initial.rebalance.delay.ms", "0"),
        ("group.min.session.timeout.ms", "1"),
        ("group.consumer.min.session.timeout.ms", "1"),
        ("group.consumer.min.heartbeat.interval.ms", "1"),
    ];
    let broker = Broker::with(&[&quick, settings].concat());
    let mut connection = broker.connect();
    let request = find_coordinator(GROUP_KEY, "group");
    assert_eq!(only(connection.ask(&request).coordinators).error_code, ErrorCode::NONE);
    (broker, connection)
}

/// Crashes the broker, and waits until all its coordinators have loaded.
fn crash(broker: &mut Broker) -> Connection {
    let mut connection = broker.crash();
    eventually("the groups are loaded", || {
        connection.ask(&ListGroupsRequest::default()).error_code.is_ok()
    });
    connection
}

/// Who a request is from.
#[derive(Clone, Debug)]
struct Member {
    group_id: String,
    member_id: String,
    instance_id: Option<String>,
    generation: i32,
}

/// A tool, a consumer outside any group, or one that has yet to join.
fn non_member(group_id: &str) -> Member {
    Member {
        group_id: group_id.into(),
        member_id: String::new(),
        instance_id: None,
        generation: -1,
    }
}

impl Member {
    fn join_request(&self, topics: &[&str]) -> JoinGroupRequest {
        let topics = topics.iter().map(|&name| name.into()).collect();
        let metadata =
            ConsumerProtocolSubscription { topics, ..Default::default() }.to_versioned_bytes(1);
        JoinGroupRequest {
            group_id: self.group_id.clone(),
            session_timeout_ms: LONG_MS,
            rebalance_timeout_ms: LONG_MS,
            member_id: self.member_id.clone(),
            group_instance_id: self.instance_id.clone(),
            protocol_type: PROTOCOL_TYPE.into(),
            protocols: vec![JoinGroupRequestProtocol { name: "range".into(), metadata }],
            reason: None,
        }
    }

    #[track_caller]
    fn joined(&self, response: &JoinGroupResponse) -> Self {
        assert_eq!(response.error_code, ErrorCode::NONE);
        Self {
            member_id: response.member_id.clone(),
            generation: response.generation_id,
            ..self.clone()
        }
    }

    fn sync_request(&self, assignments: &[(&str, &[u8])]) -> SyncGroupRequest {
        let part = |&(member_id, assignment): &(&str, &[u8])| SyncGroupRequestAssignment {
            member_id: member_id.into(),
            assignment: Bytes::copy_from_slice(assignment),
        };
        SyncGroupRequest {
            group_id: self.group_id.clone(),
            generation_id: self.generation,
            member_id: self.member_id.clone(),
            group_instance_id: self.instance_id.clone(),
            assignments: assignments.iter().map(part).collect(),
            ..Default::default()
        }
    }

    fn heartbeat_request(&self) -> HeartbeatRequest {
        let Self { group_id, member_id, instance_id, generation } = self.clone();
        HeartbeatRequest {
            group_id,
            generation_id: generation,
            member_id,
            group_instance_id: instance_id,
        }
    }

    fn leave_request(&self) -> LeaveGroupRequest {
        let Self { group_id, member_id, instance_id, .. } = self.clone();
        let member = MemberIdentity {
            member_id: member_id.clone(),
            group_instance_id: instance_id,
            reason: None,
        };
        LeaveGroupRequest { group_id, member_id, members: vec![member] }
    }

    fn commit_request(&self, topic: &Topic, partition: i32, offset: i64) -> OffsetCommitRequest {
        OffsetCommitRequest {
            generation_id_or_member_epoch: self.generation,
            member_id: self.member_id.clone(),
            group_instance_id: self.instance_id.clone(),
            ..topic.commit_request(&self.group_id, [partition_offset(partition, offset)])
        }
    }
}

/// A request for one offset, in the shapes of all versions.
fn fetch_request(group_id: &str, topic: &Topic, partition: i32) -> OffsetFetchRequest {
    let (name, partition_indexes) = (topic.name.clone(), vec![partition]);
    let old = OffsetFetchRequestTopic { name: name.clone(), partition_indexes: vec![partition] };
    let topics =
        Some(vec![OffsetFetchRequestTopics { name, topic_id: topic.id, partition_indexes }]);
    let group = OffsetFetchRequestGroup { group_id: group_id.into(), topics, ..Default::default() };
    OffsetFetchRequest {
        group_id: group_id.into(),
        topics: Some(vec![old]),
        groups: vec![group],
        require_stable: false,
    }
}

#[track_caller]
fn commit_outcome(response: OffsetCommitResponse) -> ErrorCode {
    only(only(response.topics).partitions).error_code
}

impl Connection {
    /// Sends a join, after fetching a member id if that is needed.
    #[track_caller]
    fn start_join(&mut self, mut request: JoinGroupRequest) -> Pending<JoinGroupRequest> {
        if request.member_id.is_empty() && request.group_instance_id.is_none() {
            let invitation = self.ask(&request);
            assert_eq!(invitation.error_code, ErrorCode::MEMBER_ID_REQUIRED);
            request.member_id = invitation.member_id;
        }
        self.send(9, &request)
    }

    #[track_caller]
    fn join(&mut self, request: JoinGroupRequest) -> JoinGroupResponse {
        let pending = self.start_join(request);
        self.receive(pending)
    }

    /// Joins and syncs as a group's only member.
    #[track_caller]
    fn join_alone(&mut self, new_member: &Member, topics: &[&str]) -> Member {
        let member = new_member.joined(&self.join(new_member.join_request(topics)));
        assert_eq!(self.ask(&member.sync_request(&[])).error_code, ErrorCode::NONE);
        member
    }

    #[track_caller]
    fn heartbeat(&mut self, member: &Member) -> ErrorCode {
        self.ask(&member.heartbeat_request()).error_code
    }

    #[track_caller]
    fn await_rebalance(&mut self, member: &Member) {
        eventually("the group rebalances", || {
            self.heartbeat(member) == ErrorCode::REBALANCE_IN_PROGRESS
        });
    }

    #[track_caller]
    fn leave(&mut self, member: &Member) -> ErrorCode {
        only(self.ask(&member.leave_request()).members).error_code
    }

    #[track_caller]
    fn commit(&mut self, member: &Member, topic: &Topic, partition: i32, offset: i64) -> ErrorCode {
        commit_outcome(self.ask(&member.commit_request(topic, partition, offset)))
    }

    /// The offset under the topic's name, or -1.
    #[track_caller]
    fn committed(&mut self, group_id: &str, topic: &Topic, partition: i32) -> i64 {
        let group = only(self.call(9, &fetch_request(group_id, topic, partition)).groups);
        assert_eq!(group.error_code, ErrorCode::NONE);
        let found = only(only(group.topics).partitions);
        assert_eq!(found.error_code, ErrorCode::NONE);
        found.committed_offset
    }

    #[track_caller]
    fn describe_classic(&mut self, group_id: &str) -> describe_groups::DescribedGroup {
        let groups = vec![group_id.into()];
        only(
            self.ask(&describe_groups::DescribeGroupsRequest { groups, ..Default::default() })
                .groups,
        )
    }

    #[track_caller]
    fn describe_consumer(&mut self, group_id: &str) -> consumer_group_describe::DescribedGroup {
        let group_ids = vec![group_id.into()];
        only(
            self.ask(&consumer_group_describe::ConsumerGroupDescribeRequest {
                group_ids,
                ..Default::default()
            })
            .groups,
        )
    }

    /// The ids of the groups that pass the filters, sorted.
    #[track_caller]
    fn list_groups(&mut self, states: &[&str], types: &[&str]) -> Vec<String> {
        let owned = |names: &[&str]| names.iter().map(|&name| name.into()).collect();
        let response = self
            .ask(&ListGroupsRequest { states_filter: owned(states), types_filter: owned(types) });
        assert_eq!(response.error_code, ErrorCode::NONE);
        let mut ids: Vec<_> = response.groups.into_iter().map(|group| group.group_id).collect();
        ids.sort();
        ids
    }

    #[track_caller]
    fn delete_group(&mut self, group_id: &str) -> ErrorCode {
        only(self.ask(&DeleteGroupsRequest { groups_names: vec![group_id.into()] }).results)
            .error_code
    }
}
