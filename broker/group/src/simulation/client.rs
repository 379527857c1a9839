//! A simulated consumer, which follows the rules of Kafka's clients under either protocol.

use std::collections::{BTreeMap, BTreeSet};

use ringlog_protocol::messages::consumer_group_heartbeat::*;
use ringlog_protocol::messages::consumer_protocol::*;
use ringlog_protocol::messages::heartbeat::HeartbeatRequest;
use ringlog_protocol::messages::join_group::*;
use ringlog_protocol::messages::sync_group::*;
use ringlog_protocol::{ErrorCode, Message};

use super::host::Catalog;
use crate::consumer::partitions_named;
use crate::topics::{TopicIdPartition, Topics, by_topic, of_topic};

pub const GROUP: &str = "group";
pub const SESSION_TIMEOUT_MS: i32 = 1000;
const REBALANCE_TIMEOUT_MS: i32 = 1500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Eager,
    Cooperative,
    Consumer,
}

#[derive(Clone, Debug)]
pub enum Request {
    Join(JoinGroupRequest),
    Sync(SyncGroupRequest),
    Heartbeat(HeartbeatRequest),
    Leave,
    ConsumerHeartbeat(ConsumerGroupHeartbeatRequest),
    Commit(TopicIdPartition),
}

#[derive(Debug)]
pub enum Response {
    Join(JoinGroupResponse),
    Sync(SyncGroupResponse),
    Heartbeat(ErrorCode),
    ConsumerHeartbeat(ConsumerGroupHeartbeatResponse),
    Ignored,
    /// The connection broke, before or after the request was handled.
    Lost,
}

#[derive(Debug, PartialEq)]
enum Stage {
    Joining,
    Syncing(Vec<SyncGroupRequestAssignment>),
    Reading,
}

#[derive(Debug)]
pub struct Client {
    pub style: Style,
    pub instance_id: Option<String>,
    pub topics: Vec<String>,
    pub member_id: String,
    pub epoch: i32,
    /// The partitions that it is reading.
    pub owned: BTreeSet<TopicIdPartition>,
    /// Set when the group has moved on without it. Such a member may read, but cannot commit.
    pub is_deposed: bool,
    /// If it leads a classic group, the topics for which it assigned.
    pub assigned_for: Option<Catalog>,
    stage: Stage,
    must_repeat_everything: bool,
    must_acknowledge: bool,
    uses_pattern: bool,
}

impl Client {
    pub fn new(
        style: Style,
        instance_id: Option<String>,
        topics: Vec<String>,
        serial: u64,
    ) -> Self {
        Self {
            style,
            instance_id,
            topics,
            member_id: if style == Style::Consumer {
                format!("member-{serial}")
            } else {
                String::new()
            },
            epoch: 0,
            owned: BTreeSet::new(),
            is_deposed: false,
            assigned_for: None,
            stage: Stage::Joining,
            must_repeat_everything: true,
            must_acknowledge: false,
            uses_pattern: serial.is_multiple_of(8),
        }
    }

    pub fn is_reading(&self) -> bool {
        self.stage == Stage::Reading && !self.must_acknowledge
    }

    pub fn next_request(&mut self, catalog: &Catalog) -> Request {
        if self.style == Style::Consumer {
            return Request::ConsumerHeartbeat(self.consumer_heartbeat());
        }
        if self.stage == Stage::Reading
            && self.assigned_for.as_ref().is_some_and(|then| then != catalog)
        {
            self.stage = Stage::Joining;
        }
        let (group_id, member_id) = (GROUP.to_owned(), self.member_id.clone());
        let (generation_id, group_instance_id) = (self.epoch, self.instance_id.clone());
        match &self.stage {
            Stage::Joining => {
                if self.style == Style::Eager {
                    self.owned.clear();
                }
                let subscription = ConsumerProtocolSubscription {
                    topics: self.topics.clone(),
                    owned_partitions: named(catalog, &self.owned),
                    ..Default::default()
                };
                let metadata = subscription.to_versioned_bytes(3);
                Request::Join(JoinGroupRequest {
                    group_id,
                    session_timeout_ms: SESSION_TIMEOUT_MS,
                    rebalance_timeout_ms: REBALANCE_TIMEOUT_MS,
                    member_id,
                    group_instance_id,
                    protocol_type: PROTOCOL_TYPE.to_owned(),
                    protocols: vec![JoinGroupRequestProtocol {
                        name: "modulo".to_owned(),
                        metadata,
                    }],
                    reason: None,
                })
            }
            Stage::Syncing(assignments) => Request::Sync(SyncGroupRequest {
                group_id,
                generation_id,
                member_id,
                group_instance_id,
                assignments: assignments.clone(),
                ..Default::default()
            }),
            Stage::Reading => Request::Heartbeat(HeartbeatRequest {
                group_id,
                generation_id,
                member_id,
                group_instance_id,
            }),
        }
    }

    /// What it sends as it shuts down. A static member of a classic group just goes quiet.
    pub fn farewell(&mut self) -> Option<Request> {
        self.owned.clear();
        if self.style != Style::Consumer {
            return self.instance_id.is_none().then_some(Request::Leave);
        }
        self.epoch = if self.instance_id.is_some() { -2 } else { -1 };
        Some(Request::ConsumerHeartbeat(self.consumer_heartbeat()))
    }

    fn consumer_heartbeat(&mut self) -> ConsumerGroupHeartbeatRequest {
        let everything = std::mem::take(&mut self.must_repeat_everything);
        let owned = by_topic(&self.owned)
            .map(|(topic_id, partitions)| TopicPartitions { topic_id, partitions });
        ConsumerGroupHeartbeatRequest {
            group_id: GROUP.to_owned(),
            member_id: self.member_id.clone(),
            member_epoch: self.epoch,
            instance_id: self.instance_id.clone(),
            rebalance_timeout_ms: if everything { REBALANCE_TIMEOUT_MS } else { -1 },
            subscribed_topic_names: (everything && !self.uses_pattern).then(|| self.topics.clone()),
            subscribed_topic_regex: (everything && self.uses_pattern)
                .then(|| self.topics.join("|")),
            topic_partitions: (std::mem::take(&mut self.must_acknowledge) || everything)
                .then(|| owned.collect()),
            ..Default::default()
        }
    }

    pub fn receive(&mut self, response: Response, catalog: &Catalog) {
        match response {
            Response::Ignored | Response::Heartbeat(ErrorCode::NONE) => {}
            Response::Lost => {
                self.must_repeat_everything = true;
                if matches!(self.stage, Stage::Syncing(_)) {
                    self.stage = Stage::Joining;
                }
            }
            Response::Join(joined) if joined.error_code == ErrorCode::MEMBER_ID_REQUIRED => {
                self.member_id = joined.member_id;
            }
            Response::Join(joined) if joined.error_code.is_ok() => {
                if joined.leader != joined.member_id {
                    self.assigned_for = None;
                } else if joined.skip_assignment {
                    self.assigned_for.get_or_insert_default();
                } else {
                    self.assigned_for = Some(catalog.clone());
                }
                self.stage = Stage::Syncing(assign(catalog, &joined.members));
                (self.member_id, self.epoch) = (joined.member_id, joined.generation_id);
            }
            Response::Sync(synced) if synced.error_code.is_ok() => {
                let assignment =
                    decode::<ConsumerProtocolAssignment>(&synced.assignment).unwrap().1;
                let assigned = partitions_named(catalog, &assignment.assigned_partitions);
                self.stage =
                    if self.owned.is_subset(&assigned) { Stage::Reading } else { Stage::Joining };
                (self.owned, self.is_deposed) = (assigned, false);
            }
            Response::ConsumerHeartbeat(beat) if beat.error_code.is_ok() => {
                (self.epoch, self.stage) = (beat.member_epoch, Stage::Reading);
                if let Some(Assignment { topic_partitions: topics }) = beat.assignment {
                    let assigned =
                        topics.iter().flat_map(|topic| of_topic(topic.topic_id, &topic.partitions));
                    (self.owned, self.is_deposed, self.must_acknowledge) =
                        (assigned.collect(), false, true);
                }
            }
            Response::Join(JoinGroupResponse { error_code, .. })
            | Response::Sync(SyncGroupResponse { error_code, .. })
            | Response::ConsumerHeartbeat(ConsumerGroupHeartbeatResponse { error_code, .. })
            | Response::Heartbeat(error_code) => self.recover(error_code),
        }
    }

    fn recover(&mut self, code: ErrorCode) {
        self.stage = Stage::Joining;
        match code {
            ErrorCode::REBALANCE_IN_PROGRESS => return,
            ErrorCode::ILLEGAL_GENERATION | ErrorCode::FENCED_MEMBER_EPOCH => {}
            // Real clients stop on the last two. These start over, as a supervisor would have them.
            ErrorCode::UNKNOWN_MEMBER_ID
            | ErrorCode::FENCED_INSTANCE_ID
            | ErrorCode::UNRELEASED_INSTANCE_ID => {
                if self.style != Style::Consumer {
                    self.member_id.clear();
                }
            }
            _ => panic!("no client expects {code:?}: {self:?}"),
        }
        self.owned.clear();
        (self.epoch, self.must_repeat_everything) = (0, true);
    }
}

fn named(catalog: &Catalog, partitions: &BTreeSet<TopicIdPartition>) -> Vec<TopicPartition> {
    let named = by_topic(partitions).filter_map(|(topic_id, partitions)| {
        Some(TopicPartition { topic: catalog.by_id(topic_id)?.name.to_owned(), partitions })
    });
    named.collect()
}

/// A leader's assignment. A partition that another member still claims is left out of it, until
/// that member has given it up and joined again.
fn assign(
    catalog: &Catalog,
    members: &[JoinGroupResponseMember],
) -> Vec<SyncGroupRequestAssignment> {
    let subscription = |member: &JoinGroupResponseMember| {
        decode::<ConsumerProtocolSubscription>(&member.metadata).unwrap().1
    };
    let subscriptions: Vec<_> = members.iter().map(subscription).collect();
    let mut claims: BTreeMap<TopicIdPartition, Vec<usize>> = BTreeMap::new();
    for (member, subscription) in subscriptions.iter().enumerate() {
        for partition in partitions_named(catalog, &subscription.owned_partitions) {
            claims.entry(partition).or_default().push(member);
        }
    }
    let mut shares = vec![BTreeSet::new(); members.len()];
    for topic in catalog.all() {
        let wants =
            |member: &usize| subscriptions[*member].topics.iter().any(|name| name == topic.name);
        for (index, member) in
            (0..topic.partition_count).zip((0..members.len()).filter(wants).cycle())
        {
            let partition = TopicIdPartition { topic_id: topic.id, index };
            if claims.get(&partition).is_none_or(|claimants| *claimants == [member]) {
                shares[member].insert(partition);
            }
        }
    }
    let parts = members.iter().zip(shares).map(|(member, share)| {
        let assignment = ConsumerProtocolAssignment {
            assigned_partitions: named(catalog, &share),
            user_data: None,
        };
        SyncGroupRequestAssignment {
            member_id: member.member_id.clone(),
            assignment: assignment.to_versioned_bytes(3),
        }
    });
    parts.collect()
}
