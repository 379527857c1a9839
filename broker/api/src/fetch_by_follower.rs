//! Fetch as a follower sends it: version 15 or later, with a replica state. It needs ClusterAction.
//!
//! - It says where the follower's logs end, and is answered up to where the leader's do.
//! - It waits for the first append, whatever `min_bytes` is, or for `max_wait_ms`.
//! - The session belongs to the connection. A partition leaves it with an error or a diverging
//!   epoch, and the follower names it again when it is ready to go on.

use std::time::Duration;

use ringlog_authorizer::{Denied, Operation, Resource, ResourceType};
use ringlog_protocol::messages::fetch::{FetchRequest, FetchResponse, FetchableTopicResponse};
use ringlog_runtime::timeout;
use ringlog_shard::{
    FollowerData, FollowerReadResult, PartitionError, PartitionKey, ShardedRequest,
};

use super::client::follower_session::FollowerSession;
use super::dispatch::Outcome;
use super::{Context, target};

/// A connection has one session, so one id will do.
const SESSION_ID: i32 = 1;

/// How soon records that a throttle holds back are looked at again.
const THROTTLED_WAIT: Duration = Duration::from_millis(20);

type Results = Vec<(PartitionKey, Result<FollowerReadResult, PartitionError>)>;

pub(super) async fn handle(context: Context, request: FetchRequest) -> Outcome<FetchResponse> {
    let sessions = &context.client.follower_session;
    let mut session = match FollowerSession::resolve(sessions.take(), &request) {
        Ok(session) => session,
        Err(error_code) => return FetchResponse { error_code, ..Default::default() }.into(),
    };
    let max_bytes = (request.max_bytes.max(0) as usize).min(context.shard.config().fetch_max_bytes);
    let mut results = read(&context, &mut session, max_bytes).await;
    if request.max_wait_ms > 0 && !results.iter().any(|result| session.is_pressing(result)) {
        let mut wait = Duration::from_millis(request.max_wait_ms as u64);
        if results.iter().any(|(_, it)| {
            matches!(it, Ok(FollowerReadResult { content: FollowerData::Withheld, .. }))
        }) {
            wait = wait.min(THROTTLED_WAIT);
        }
        if let Some(urgency) = session.subscriber.urgency() {
            let _ = timeout(wait, urgency).await;
        }
        results = read(&context, &mut session, max_bytes).await;
    }

    let mut response = FetchResponse { session_id: SESSION_ID, ..Default::default() };
    let (mut ranges, mut room_bytes) = (Vec::new(), Some(max_bytes));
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
        let Some(data) = session.report(key, result, &mut ranges) else { continue };
        context
            .shard
            .metrics()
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
    Outcome::Respond(response, ranges)
}

/// One result for each partition that is due, all of which stay so.
async fn read(context: &Context, session: &mut FollowerSession, max_bytes: usize) -> Results {
    session.note_changes();
    let (image, due) = (context.shard.image(), &session.due);
    let mut requests = ShardedRequest::with_capacity(due.len());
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
        requests.push(target::owner(context, topic, key.index), session.request(key));
        Ok(())
    };
    let routed: Vec<Result<(), PartitionError>> = due.iter().map(&mut route).collect();
    let subscriber = session.subscriber.clone();
    let served = requests.invoke(&context.shard, move |shard, requests, reply| {
        shard.serve_follower(subscriber, requests, max_bytes, reply);
    });
    let mut served = served.await.into_iter();
    let mut next = || served.next().expect("one result for each request");
    due.iter().zip(routed).map(|(&key, routed)| (key, routed.and_then(|()| next()))).collect()
}
