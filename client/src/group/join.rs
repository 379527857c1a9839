//! One round of a rebalance: JoinGroup, the leader's work if it falls to this member, SyncGroup.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use ringlog_protocol::messages::consumer_protocol::{
    self, ConsumerProtocolAssignment, ConsumerProtocolSubscription,
};
use ringlog_protocol::messages::join_group::{
    JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponse,
};
use ringlog_protocol::messages::sync_group::{SyncGroupRequest, SyncGroupRequestAssignment};
use ringlog_protocol::{ErrorCode, Message};

use super::assignor::{MemberAssignment, TopicSubscribers};
use super::{Coordinator, Generation};
use crate::error::{Error, Result};
use crate::{ConsumerConfig, TopicPartition};

/// Every client reads version 0 of subscriptions and assignments. Later ones serve cooperative
/// rebalancing and racks.
const CONSUMER_PROTOCOL_VERSION: i16 = 0;

/// The number of partitions of each topic that the group wants; zero if it does not exist.
pub type PartitionCounts = BTreeMap<String, usize>;

/// The outcome of a round.
pub struct Joined {
    pub partitions: Vec<TopicPartition>,
    /// For the leader, the partition counts that it assigned by. Empty for the others.
    pub assigned_counts: PartitionCounts,
}

/// Joins with the member id in `generation`, which is updated as soon as the coordinator gives a
/// new one, even if the round then fails.
pub async fn join(
    coordinator: &Coordinator,
    config: &ConsumerConfig,
    topics: &BTreeSet<String>,
    generation: &std::cell::RefCell<Generation>,
) -> Result<Joined> {
    let hold = config.max_poll_interval;
    let joined = loop {
        let member_id = generation.borrow().member_id.clone();
        let request = join_request(coordinator, config, topics, member_id);
        let response = coordinator.ask(&request, hold).await?;
        if response.error_code != ErrorCode::MEMBER_ID_REQUIRED || !request.member_id.is_empty() {
            break response;
        }
        generation.borrow_mut().member_id = response.member_id;
    };
    coordinator.check(joined.error_code, "join")?;
    generation
        .replace(Generation { id: joined.generation_id, member_id: joined.member_id.clone() });

    let (assignments, assigned_counts) = if joined.leader == joined.member_id {
        assign_partitions(coordinator, config, &joined).await?
    } else {
        Default::default()
    };
    let request = SyncGroupRequest {
        group_id: coordinator.group_id.clone(),
        generation_id: joined.generation_id,
        member_id: joined.member_id,
        protocol_type: Some(consumer_protocol::PROTOCOL_TYPE.to_owned()),
        protocol_name: joined.protocol_name,
        assignments,
        ..Default::default()
    };
    let synced = coordinator.ask(&request, hold).await?;
    coordinator.check(synced.error_code, "get an assignment from")?;
    Ok(Joined { partitions: decode_assignment(&synced.assignment)?, assigned_counts })
}

fn join_request(
    coordinator: &Coordinator,
    config: &ConsumerConfig,
    topics: &BTreeSet<String>,
    member_id: String,
) -> JoinGroupRequest {
    let subscription = ConsumerProtocolSubscription {
        topics: topics.iter().cloned().collect(),
        ..Default::default()
    };
    let metadata = subscription.to_versioned_bytes(CONSUMER_PROTOCOL_VERSION);
    let protocols = config.assignors.iter().map(|assignor| JoinGroupRequestProtocol {
        name: assignor.name().to_owned(),
        metadata: metadata.clone(),
    });
    JoinGroupRequest {
        group_id: coordinator.group_id.clone(),
        session_timeout_ms: config.session_timeout.as_millis() as i32,
        rebalance_timeout_ms: config.max_poll_interval.as_millis() as i32,
        member_id,
        protocol_type: consumer_protocol::PROTOCOL_TYPE.to_owned(),
        protocols: protocols.collect(),
        ..Default::default()
    }
}

async fn assign_partitions(
    coordinator: &Coordinator,
    config: &ConsumerConfig,
    joined: &JoinGroupResponse,
) -> Result<(Vec<SyncGroupRequestAssignment>, PartitionCounts)> {
    let chosen = joined.protocol_name.as_deref().unwrap_or_default();
    let assignor = config.assignors.iter().find(|assignor| assignor.name() == chosen);
    let assignor = assignor.ok_or_else(|| {
        Error::Protocol(format!("the group chose the assignor {chosen:?}, which was not offered"))
    })?;

    // Java's order: static members first, by instance id, then the others by member id.
    let mut members: Vec<_> = joined.members.iter().collect();
    members.sort_by_key(|m| (m.group_instance_id.is_none(), &m.group_instance_id, &m.member_id));
    let mut topics: BTreeMap<String, TopicSubscribers> = BTreeMap::new();
    for (index, member) in members.iter().enumerate() {
        let subscription: ConsumerProtocolSubscription = decode(&member.metadata, "subscription")?;
        for topic in BTreeSet::from_iter(subscription.topics) {
            topics.entry(topic).or_default().subscribers.push(index);
        }
    }
    let counts = count_partitions(coordinator, config, topics.keys()).await?;
    for (subscribed, &count) in topics.values_mut().zip(counts.values()) {
        subscribed.partition_count = count;
    }
    let by_member = members.iter().zip(assignor.assign(members.len(), &topics));
    let assignments = by_member.map(|(member, assigned)| SyncGroupRequestAssignment {
        member_id: member.member_id.clone(),
        assignment: encode_assignment(assigned),
    });
    Ok((assignments.collect(), counts))
}

pub async fn count_partitions(
    coordinator: &Coordinator,
    config: &ConsumerConfig,
    topics: impl Iterator<Item = &String> + Clone,
) -> Result<PartitionCounts> {
    let leaders = coordinator.cluster.leaders(topics.clone(), config.auto_create_topics).await?;
    let count = |topic: &String| leaders.of_topic(topic).map_or(0, <[_]>::len);
    Ok(topics.map(|topic| (topic.clone(), count(topic))).collect())
}

fn encode_assignment(assigned: MemberAssignment<'_>) -> Bytes {
    let topics = assigned.into_iter().map(|(topic, partitions)| {
        consumer_protocol::TopicPartition { topic: topic.to_owned(), partitions }
    });
    ConsumerProtocolAssignment { assigned_partitions: topics.collect(), user_data: None }
        .to_versioned_bytes(CONSUMER_PROTOCOL_VERSION)
}

fn decode_assignment(bytes: &[u8]) -> Result<Vec<TopicPartition>> {
    // The coordinator gives no bytes at all to a member that the leader left out.
    if bytes.is_empty() {
        return Ok(Vec::new());
    }
    let assignment: ConsumerProtocolAssignment = decode(bytes, "assignment")?;
    let mut partitions = BTreeSet::new();
    for topic in assignment.assigned_partitions {
        let first = TopicPartition::new(&topic.topic, 0);
        partitions.extend(topic.partitions.iter().map(|&partition| first.sibling(partition)));
    }
    Ok(partitions.into_iter().collect())
}

fn decode<M: Message>(bytes: &[u8], what: &str) -> Result<M> {
    consumer_protocol::decode(bytes).map(|(_, message)| message).map_err(|cause| {
        Error::Protocol(format!("a member of the group sent a malformed {what}: {cause}"))
    })
}
