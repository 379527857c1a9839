//! Fetch as a follower sends it: version 15 or later, with a replica state. It needs ClusterAction.
//!
//! - It says where the follower's logs end, and is answered up to where the leader's do.
//! - It waits for the first append, whatever `min_bytes` is, or for `max_wait_ms`.
//! - The session belongs to the connection. A partition leaves it with an error or a diverging
//!   epoch, and the follower names it again when it is ready to go on.

use std::collections::BTreeMap;
use std::time::Duration;

use ringlog_authorizer::{Denied, Operation, Resource, ResourceType};
use ringlog_metadata::{Image, Topic};
use ringlog_protocol::messages::fetch::{FetchRequest, FetchResponse, FetchableTopicResponse};
use ringlog_runtime::timeout;
use ringlog_shard::{FollowerData, FollowerRead, FollowerReadResult, PartitionError, PartitionKey};

use super::client::follower_session::{FollowerResult, FollowerSession};
use super::dispatch::Outcome;
use super::{Context, target};

/// A connection has one session, so one id will do.
const SESSION_ID: i32 = 1;

/// How soon records that a throttle holds back are looked at again.
const THROTTLED_WAIT: Duration = Duration::from_millis(20);

/// The latest result of each partition that has been read or refused, by its rank.
type Results = BTreeMap<u64, (PartitionKey, FollowerResult)>;

pub(super) async fn handle(context: Context, request: FetchRequest) -> Outcome<FetchResponse> {
    let sessions = &context.client.follower_session;
    let mut session = match FollowerSession::resolve(sessions.take(), &request) {
        Ok(session) => session,
        Err(error_code) => return FetchResponse { error_code, ..Default::default() }.into(),
    };
    let max_bytes = (request.max_bytes.max(0) as usize).min(context.shard.config().fetch_max_bytes);
    let mut results = Results::new();
    session.reads.expect(1);
    read(&context, &mut session, max_bytes, &mut results).await;
    if request.max_wait_ms > 0 && !results.values().any(|(key, it)| session.is_pressing(*key, it)) {
        let mut wait = Duration::from_millis(request.max_wait_ms as u64);
        for (key, result) in results.values() {
            if let Ok(FollowerReadResult { content: FollowerData::Withheld, .. }) = result {
                session.keep_due(*key);
                wait = wait.min(THROTTLED_WAIT);
            }
        }
        let _ = timeout(wait, session.reads.wait(0)).await;
        read(&context, &mut session, max_bytes, &mut results).await;
    }
    session.reads.expect(0);

    let mut response = FetchResponse { session_id: SESSION_ID, ..Default::default() };
    let (mut ranges, mut room_bytes) = (Vec::new(), Some(max_bytes));
    let image = context.shard.image();
    let admit = admission(&context, &image);
    for (key, result) in results.into_values() {
        // The right may have been taken away since the follower named the partition.
        let mut result = admit(key).and(result);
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

/// Brings the results up to date.
async fn read(
    context: &Context,
    session: &mut FollowerSession,
    max_bytes: usize,
    results: &mut Results,
) {
    let mut keep =
        |wanted: FollowerRead, result| drop(results.insert(wanted.rank, (wanted.key, result)));
    {
        let image = context.shard.image();
        let admit = admission(context, &image);
        while let Some(wanted) = session.next_due() {
            match admit(wanted.key) {
                Ok(topic) => {
                    session.reads.set(
                        target::owner(context, topic, wanted.key.index),
                        wanted,
                        false,
                    );
                }
                Err(error) => {
                    session.reads.remove(wanted.key);
                    keep(wanted, Err(error));
                }
            }
        }
    }
    session.reads.collect(&context.shard, max_bytes, keep).await;
}

/// Finds the topic of a partition, if the client may follow it.
fn admission<'a>(
    context: &'a Context,
    image: &'a Image,
) -> impl Fn(PartitionKey) -> Result<&'a Topic, PartitionError> {
    // Kafka reports this as a fault of each topic.
    let admission =
        (context.require(Operation::ClusterAction, Resource::Cluster)).map_err(|denied| {
            PartitionError::Unauthorized(Denied { kind: ResourceType::Topic, ..denied })
        });
    let on_cluster = context.cluster_right(Operation::ClusterAction);
    move |key| {
        admission.clone()?;
        let topic = image.topic_by_id(key.topic_id).ok_or(PartitionError::UnknownTopicId)?;
        on_cluster.require_read(context, image, topic)?;
        Ok(topic)
    }
}
