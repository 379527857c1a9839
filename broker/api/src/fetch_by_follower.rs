//! Fetch as a follower sends it: version 15 or later, with a replica state. It needs ClusterAction.
//!
//! - It says where the follower's logs end, and is answered up to where the leader's do.
//! - It waits for the first append, whatever `min_bytes` is, or for `max_wait_ms`.
//! - The session belongs to the connection. A partition leaves it with an error or a diverging
//!   epoch, and the follower names it again when it is ready to go on.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use ringlog_authorizer::{Denied, Operation, Resource, ResourceType};
use ringlog_protocol::messages::fetch::{
    EpochEndOffset, FetchRequest, FetchResponse, FetchableTopicResponse, PartitionData,
};
use ringlog_protocol::{BrokerEpoch, ErrorCode, LeaderEpoch, NodeId, Offset};
use ringlog_replica::FetchPosition;
use ringlog_runtime::timeout;
use ringlog_shard::{
    FollowerData, FollowerRead, FollowerReadResult, FollowerSession, PartitionError, PartitionKey,
    PinnedRange, Scatter,
};
use ringlog_storage::EpochEnd;

use super::dispatch::Outcome;
use super::{Context, target};

/// A connection has one session, so one id will do.
const SESSION_ID: i32 = 1;

/// How soon records that a throttle holds back are looked at again.
const THROTTLED_WAIT: Duration = Duration::from_millis(20);

pub(super) struct Session {
    feed: Arc<FollowerSession>,
    next_epoch: i32,
    followed: HashMap<PartitionKey, Followed>,
    /// The partitions to look at, those that have waited longest first.
    due: Vec<PartitionKey>,
}

struct Followed {
    request: FollowerRead,
    /// The high watermark and log start that the follower was last told.
    reported: Option<(Offset, Offset)>,
    is_due: bool,
}

type Results = Vec<(PartitionKey, Result<FollowerReadResult, PartitionError>)>;

pub(super) async fn handle(context: Context, request: FetchRequest) -> Outcome<FetchResponse> {
    let sessions = &context.client.follower_session;
    let mut session = match Session::resolve(sessions.take(), &request) {
        Ok(session) => session,
        Err(error_code) => return FetchResponse { error_code, ..Default::default() }.into(),
    };
    let max_bytes = (request.max_bytes.max(0) as usize).min(context.shard.config().fetch_max_bytes);
    let mut results = session.read(&context, max_bytes).await;
    if request.max_wait_ms > 0 && !results.iter().any(|result| session.is_pressing(result)) {
        let mut wait = Duration::from_millis(request.max_wait_ms as u64);
        if results.iter().any(|(_, it)| {
            matches!(it, Ok(FollowerReadResult { content: FollowerData::Withheld, .. }))
        }) {
            wait = wait.min(THROTTLED_WAIT);
        }
        if let Some(urgency) = session.feed.urgency() {
            let _ = timeout(wait, urgency).await;
        }
        results = session.read(&context, max_bytes).await;
    }

    let mut response = FetchResponse { session_id: SESSION_ID, ..Default::default() };
    let (mut loans, mut room_bytes) = (Vec::new(), Some(max_bytes));
    session.due.clear();
    for (key, mut result) in results {
        // Each shard has kept to the limit by itself; together they may have found too much.
        if let Ok(FollowerReadResult { content, .. }) = &mut result
            && let FollowerData::Records(payload) = content
            && payload.len() > 0
        {
            match room_bytes {
                Some(room) => room_bytes = room.checked_sub(payload.len()),
                None => *content = FollowerData::Withheld,
            }
        }
        let Some(data) = session.report(key, result, &mut loans) else { continue };
        context
            .shard
            .meter()
            .count(|counts| counts.replicated_out_bytes += data.records.len() as u64);
        match response.responses.last_mut() {
            Some(last) if last.topic_id == key.topic_id => last.partitions.push(data),
            _ => response.responses.push(FetchableTopicResponse {
                topic_id: key.topic_id,
                partitions: vec![data],
                ..Default::default()
            }),
        }
    }
    sessions.replace(Some(session));
    Outcome::Respond(response, loans)
}

impl Session {
    fn resolve(current: Option<Self>, request: &FetchRequest) -> Result<Self, ErrorCode> {
        let follower = &request.replica_state;
        let mut session = match (request.session_epoch, current) {
            (..=0, _) => Self {
                feed: FollowerSession::new(
                    NodeId(follower.replica_id),
                    BrokerEpoch(follower.replica_epoch),
                ),
                next_epoch: 0,
                followed: HashMap::default(),
                due: Vec::new(),
            },
            (epoch, Some(session)) if epoch == session.next_epoch => session,
            (_, Some(_)) => return Err(ErrorCode::INVALID_FETCH_SESSION_EPOCH),
            (_, None) => return Err(ErrorCode::FETCH_SESSION_ID_NOT_FOUND),
        };
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        let Self { followed, due, .. } = &mut session;
        for topic in &request.forgotten_topics_data {
            for &index in &topic.partitions {
                followed.remove(&PartitionKey { topic_id: topic.topic_id, index });
            }
        }
        due.retain(|key| followed.contains_key(key));
        for topic in &request.topics {
            for asked in &topic.partitions {
                let key = PartitionKey { topic_id: topic.topic_id, index: asked.partition };
                let position = FetchPosition {
                    leader_epoch: LeaderEpoch(asked.current_leader_epoch),
                    start_offset: Offset(asked.log_start_offset),
                    end_offset: Offset(asked.fetch_offset),
                    last_epoch: LeaderEpoch(asked.last_fetched_epoch),
                };
                let max_bytes = asked.partition_max_bytes.max(0) as usize;
                let request = FollowerRead { key, position, max_bytes };
                let new = Followed { request, reported: None, is_due: false };
                let known = followed.entry(key).or_insert(new);
                known.request = request;
                known.make_due(due);
            }
        }
        Ok(session)
    }

    /// One result for each partition that is due, all of which stay so.
    async fn read(&mut self, context: &Context, max_bytes: usize) -> Results {
        let Self { feed, followed, due, .. } = self;
        feed.drain(|key| followed.get_mut(&key).into_iter().for_each(|it| it.make_due(due)));

        let image = context.shard.image();
        let mut requests = Scatter::with_capacity(due.len());
        // Kafka reports this as a fault of each topic.
        let admission =
            (context.require(Operation::ClusterAction, Resource::Cluster)).map_err(|denied| {
                PartitionError::Unauthorized(Denied { kind: ResourceType::Topic, ..denied })
            });
        let on_cluster = context.cluster_right(Operation::ClusterAction);
        let mut route = |key: &PartitionKey| {
            admission.clone()?;
            let topic = image.topic_by_id(key.topic_id).ok_or(PartitionError::UnknownTopicId)?;
            on_cluster.require_read(context, &image, topic)?;
            requests.push(target::owner(context, topic, key.index), followed[key].request);
            Ok(())
        };
        let routed: Vec<Result<(), PartitionError>> = due.iter().map(&mut route).collect();
        let feed = feed.clone();
        let served = requests.gather(&context.shard, move |shard, requests, reply| {
            shard.serve_follower(feed, requests, max_bytes, reply);
        });
        let mut served = served.await.into_iter();
        let mut next = || served.next().expect("one result for each request");
        due.iter().zip(routed).map(|(&key, routed)| (key, routed.and_then(|()| next()))).collect()
    }

    /// Whether a result is worth a response of its own. A new high watermark is not.
    fn is_pressing(
        &self,
        (key, result): &(PartitionKey, Result<FollowerReadResult, PartitionError>),
    ) -> bool {
        let Ok(FollowerReadResult { content, log_start_offset, .. }) = result else { return true };
        let has_new_start =
            || self.followed[key].reported.is_none_or(|(_, start)| start != *log_start_offset);
        match content {
            FollowerData::Records(payload) => payload.len() > 0 || has_new_start(),
            FollowerData::Withheld => false,
            FollowerData::Diverged(_) | FollowerData::OutOfRange => true,
        }
    }

    /// What the response says of a partition, if anything.
    fn report(
        &mut self,
        key: PartitionKey,
        result: Result<FollowerReadResult, PartitionError>,
        loans: &mut Vec<PinnedRange>,
    ) -> Option<PartitionData> {
        let mut data = PartitionData { partition_index: key.index, ..Default::default() };
        match result {
            Err(error) => (data.error_code, data.high_watermark) = (error.code(), -1),
            Ok(FollowerReadResult { high_watermark, log_start_offset, content }) => {
                (data.high_watermark, data.log_start_offset) =
                    (high_watermark.0, log_start_offset.0);
                let followed = self.followed.get_mut(&key)?;
                match content {
                    FollowerData::Withheld => {
                        self.due.push(key);
                        return None;
                    }
                    FollowerData::Records(payload) => {
                        followed.is_due = false;
                        let ends = Some((high_watermark, log_start_offset));
                        let changed = std::mem::replace(&mut followed.reported, ends) != ends;
                        data.records = payload.into_records(loans);
                        return (changed || !data.records.is_empty()).then_some(data);
                    }
                    FollowerData::Diverged(EpochEnd { epoch, end_offset }) => {
                        data.diverging_epoch =
                            EpochEndOffset { epoch: epoch.0, end_offset: end_offset.0 };
                    }
                    FollowerData::OutOfRange => data.error_code = ErrorCode::OFFSET_OUT_OF_RANGE,
                }
            }
        }
        self.followed.remove(&key);
        Some(data)
    }
}

impl Followed {
    fn make_due(&mut self, due: &mut Vec<PartitionKey>) {
        if !std::mem::replace(&mut self.is_due, true) {
            due.push(self.request.key);
        }
    }
}
