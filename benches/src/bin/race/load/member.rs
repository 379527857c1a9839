//! The members of a consumer group, a task each, that start together and run until the topic is
//! shared out evenly. They read nothing and give up partitions at once, so the time is the broker's.

use std::cell::{OnceCell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringlog_client::unstable::Connection;
use ringlog_protocol::messages::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
use ringlog_protocol::messages::consumer_protocol::{
    self, ConsumerProtocolAssignment, ConsumerProtocolSubscription, PROTOCOL_TYPE, TopicPartition,
};
use ringlog_protocol::messages::heartbeat::HeartbeatRequest;
use ringlog_protocol::messages::join_group::{
    JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponse,
};
use ringlog_protocol::messages::sync_group::{SyncGroupRequest, SyncGroupRequestAssignment};
use ringlog_protocol::{ErrorCode, Message};
use ringlog_runtime::sleep;
use uuid::Uuid;

use super::commit::fresh_group;
use crate::driver::{TIMEOUT_MS, ask, together};
use crate::machine::PATIENCE;
use crate::server::broker::Broker;
use crate::server::{Server, Topic};

/// The same as the brokers are told to ask of members of the consumer protocol.
const CLASSIC_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(50);
/// Short, so that the others do not wait long for a member that has failed.
const REBALANCE_TIMEOUT_MS: i32 = 20_000;
const ASSIGNOR: &str = "range";

#[derive(Clone, Copy)]
pub enum Protocol {
    Classic,
    Consumer,
}

struct Group {
    name: String,
    topic: Topic,
    /// The partitions that each member believes to be its own.
    owned: RefCell<Vec<Vec<i32>>>,
    /// When the group settled, or a member failed.
    end: OnceCell<Instant>,
}

/// Starts a new group and returns how long it took to settle.
pub fn settle(
    broker: &Broker,
    topic: &Topic,
    members: usize,
    protocol: Protocol,
) -> Result<Duration> {
    let (name, owned) = (fresh_group(broker, topic)?, RefCell::new(vec![Vec::new(); members]));
    let group = Rc::new(Group { name, topic: topic.clone(), owned, end: OnceCell::new() });
    ringlog_runtime::block_on(async {
        let mut all = Vec::new();
        for index in 0..members {
            all.push((group.clone(), index, broker.endpoint().connect().await?));
        }
        let start = Instant::now();
        let live = async move |(group, index, connection): &mut (Rc<Group>, usize, Connection)| {
            let outcome = match protocol {
                Protocol::Classic => classic(group, *index, connection).await,
                Protocol::Consumer => consumer(group, *index, connection).await,
            };
            group.end.get_or_init(Instant::now);
            outcome.map(|()| 0)
        };
        together(&mut all, live).await?;
        Ok(*group.end.get_or_init(Instant::now) - start)
    })?
}

impl Group {
    fn own(&self, member: usize, partitions: Vec<i32>) {
        let mut owned = self.owned.borrow_mut();
        owned[member] = partitions;
        let total = self.topic.partitions as usize;
        if owned.iter().all(|partitions| partitions.len() == total / owned.len())
            && owned.iter().flatten().collect::<HashSet<_>>().len() == total
        {
            self.end.get_or_init(Instant::now);
        }
    }

    fn is_unsettled(&self, since: Instant) -> Result<bool> {
        ensure!(since.elapsed() < PATIENCE, "the group has not settled within {PATIENCE:?}");
        Ok(self.end.get().is_none())
    }
}

/// JoinGroup, SyncGroup and Heartbeat, with eager rebalances.
async fn classic(group: &Group, index: usize, connection: &Connection) -> Result<()> {
    let topics = vec![group.topic.name.clone()];
    let metadata =
        ConsumerProtocolSubscription { topics, ..Default::default() }.to_versioned_bytes(0);
    let mut join = JoinGroupRequest {
        group_id: group.name.clone(),
        session_timeout_ms: TIMEOUT_MS,
        rebalance_timeout_ms: REBALANCE_TIMEOUT_MS,
        protocol_type: PROTOCOL_TYPE.to_owned(),
        protocols: vec![JoinGroupRequestProtocol { name: ASSIGNOR.to_owned(), metadata }],
        ..Default::default()
    };
    let start = Instant::now();
    while group.is_unsettled(start)? {
        group.own(index, Vec::new());
        let joined = ask(connection, 9, &join).await?;
        join.member_id.clone_from(&joined.member_id);
        if must_rejoin(joined.error_code)? {
            continue;
        }
        let heartbeat = HeartbeatRequest {
            group_id: group.name.clone(),
            generation_id: joined.generation_id,
            member_id: joined.member_id.clone(),
            group_instance_id: None,
        };
        let synced = ask(connection, 5, &sync_request(group, joined)).await?;
        if must_rejoin(synced.error_code)? {
            continue;
        }
        let (_, assignment) =
            consumer_protocol::decode::<ConsumerProtocolAssignment>(&synced.assignment)?;
        let topics = assignment.assigned_partitions.into_iter();
        group.own(index, topics.flat_map(|topic| topic.partitions).collect());
        while group.is_unsettled(start)? {
            sleep(CLASSIC_HEARTBEAT_INTERVAL).await;
            if must_rejoin(ask(connection, 4, &heartbeat).await?.error_code)? {
                break;
            }
        }
    }
    Ok(())
}

fn must_rejoin(code: ErrorCode) -> Result<bool> {
    let expected =
        [ErrorCode::NONE, ErrorCode::MEMBER_ID_REQUIRED, ErrorCode::REBALANCE_IN_PROGRESS];
    ensure!(expected.contains(&code), "a member was refused with {code}");
    Ok(code.is_error())
}

/// Only the leader is told of the members, so only its request carries assignments.
fn sync_request(group: &Group, joined: JoinGroupResponse) -> SyncGroupRequest {
    let members = joined.members.len() as i32;
    let boundary = |index: i32| index * group.topic.partitions / members;
    let assignments = joined.members.into_iter().zip(0..).map(|(member, index)| {
        let partitions = (boundary(index)..boundary(index + 1)).collect();
        let assigned_partitions =
            vec![TopicPartition { topic: group.topic.name.clone(), partitions }];
        let assignment = ConsumerProtocolAssignment { assigned_partitions, user_data: None }
            .to_versioned_bytes(0);
        SyncGroupRequestAssignment { member_id: member.member_id, assignment }
    });
    SyncGroupRequest {
        group_id: group.name.clone(),
        generation_id: joined.generation_id,
        member_id: joined.member_id,
        group_instance_id: None,
        protocol_type: joined.protocol_type,
        protocol_name: joined.protocol_name,
        assignments: assignments.collect(),
    }
}

/// ConsumerGroupHeartbeat, with the broker's default assignor.
async fn consumer(group: &Group, index: usize, connection: &Connection) -> Result<()> {
    let identity = ConsumerGroupHeartbeatRequest {
        group_id: group.name.clone(),
        member_id: Uuid::new_v4().to_string(),
        ..Default::default()
    };
    let mut request = ConsumerGroupHeartbeatRequest {
        rebalance_timeout_ms: REBALANCE_TIMEOUT_MS,
        subscribed_topic_names: Some(vec![group.topic.name.clone()]),
        topic_partitions: Some(Vec::new()),
        ..identity.clone()
    };
    let start = Instant::now();
    while group.is_unsettled(start)? {
        let response = ask(connection, 1, &request).await?;
        response.error_code.into_result().context("a member was refused")?;
        let member_epoch = response.member_epoch;
        let assigned = response.assignment.map(|assignment| assignment.topic_partitions);
        // A new assignment is acknowledged at once; otherwise there is nothing to say for a while.
        match &assigned {
            Some(topics) if assigned != request.topic_partitions => {
                let partitions = topics.iter().flat_map(|topic| &topic.partitions);
                group.own(index, partitions.copied().collect());
            }
            _ => sleep(Duration::from_millis(response.heartbeat_interval_ms.try_into()?)).await,
        }
        request = ConsumerGroupHeartbeatRequest {
            member_epoch,
            topic_partitions: assigned,
            ..identity.clone()
        };
    }
    Ok(())
}
