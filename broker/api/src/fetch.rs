//! Fetch, versions 4 to 18, as a consumer sends it.
//!
//! - Only the leader answers, with records below the high watermark. With `read_committed` they
//!   are below the last stable offset, and the aborted transactions among them are listed.
//! - Only whole batches are returned, beginning with the one that holds the offset.
//! - The first partition that has data returns at least one batch, whatever the limits.
//! - With less than `min_bytes` to return and no error, the fetch waits until an append completes
//!   the amount, or for `max_wait_ms`.
//! - The right to read is checked for every answer, also within a session or after a wait.
//! - Records are never null. From version 13 topics are named by id.

use std::sync::Arc;
use std::time::Duration;

use ringlog_authorizer::Operation;
use ringlog_protocol::messages::fetch::{
    AbortedTransaction, FetchRequest, FetchResponse, FetchableTopicResponse, PartitionData,
};
use ringlog_protocol::{Compression, ErrorCode};
use ringlog_runtime::timeout;
use ringlog_shard::{
    Counts, DelayedFetch, Isolation, PartitionError, Payload, PinnedRange, ReadRequest, ReadResult,
    ShardedRequest,
};

use super::client::fetch_session::{CachedPartition, FetchSession};
use super::dispatch::Outcome;
use super::quotas::FetchAllowance;
use super::target::Redirections;
use super::{Context, fetch_by_follower, target};

const FIRST_WITH_STORAGE_ERROR: i16 = 6;
const FIRST_WITH_ZSTD: i16 = 10;
const FIRST_WITH_TOPIC_IDS: i16 = 13;

pub(super) async fn handle(context: Context, request: FetchRequest) -> Outcome<FetchResponse> {
    if request.replica_state.replica_id >= 0 {
        return fetch_by_follower::handle(context, request).await;
    }
    let by_id = context.version >= FIRST_WITH_TOPIC_IDS;
    let sessions = &context.client.fetch_session;
    let session =
        FetchSession::resolve(&mut sessions.borrow_mut(), context.shard.node(), &request, by_id);
    let mut session = match session {
        Ok(session) => session,
        Err(error_code) => return FetchResponse { error_code, ..Default::default() }.into(),
    };

    let bucket = match context.fetch_allowance() {
        FetchAllowance::Unlimited => None,
        FetchAllowance::From(bucket) => Some(bucket),
        FetchAllowance::Overdrawn(throttle_time_ms) => {
            let session_id = session.id();
            if session_id != 0 {
                sessions.replace(Some(session));
            }
            return FetchResponse { throttle_time_ms, session_id, ..Default::default() }.into();
        }
    };
    let max_bytes = (request.max_bytes.max(0) as usize)
        .min(context.shard.config().fetch_max_bytes)
        .min(bucket.as_ref().map_or(usize::MAX, |bucket| bucket.capacity()));
    let min_bytes = (request.min_bytes.max(0) as usize).min(max_bytes.max(1));
    let may_wait = request.max_wait_ms > 0 && min_bytes > 0 && !session.wanted.is_empty();
    let isolation = Isolation::of_level(request.isolation_level);
    let (delayed, woken) = may_wait.then(|| DelayedFetch::new(min_bytes)).unzip();
    let mut results = read(&context, &session, isolation, max_bytes, delayed).await;
    if let Some(woken) = woken
        && !is_worth_sending(&results, min_bytes)
    {
        drop(results);
        let _ = timeout(Duration::from_millis(request.max_wait_ms as u64), woken).await;
        results = read(&context, &session, isolation, max_bytes, None).await;
    }

    context.shard.metrics().count(|counts| count(counts, &context, &session, &results));
    let (mut response, ranges) = respond(isolation, &mut session, results);
    redirect(&context, &mut response);
    if let Some(bucket) = bucket {
        context.throttle_fetch(&bucket, &mut response);
    }
    if session.id() != 0 {
        sessions.replace(Some(session));
    }
    Outcome::Respond(response, ranges)
}

/// The positions in `session.wanted`, in the order of reading.
fn reading_order(session: &FetchSession) -> impl Iterator<Item = usize> + use<> {
    let first = session.first.min(session.wanted.len());
    (first..session.wanted.len()).chain(0..first)
}

/// One result for each wanted partition, in the order of reading, and within `max_bytes` together.
async fn read(
    context: &Context,
    session: &FetchSession,
    isolation: Isolation,
    max_bytes: usize,
    delayed: Option<Arc<DelayedFetch>>,
) -> Vec<Result<ReadResult, ErrorCode>> {
    let code = |error: PartitionError| {
        let old = context.version < FIRST_WITH_STORAGE_ERROR;
        if old { error.code_for_old_client() } else { error.code() }
    };
    let mut reads = ShardedRequest::with_capacity(session.wanted.len());
    let image = context.shard.image();
    let mut route = |wanted: &CachedPartition| {
        let by_id = context.version >= FIRST_WITH_TOPIC_IDS;
        let (name, id) = (&wanted.topic.name, wanted.topic.id);
        let topic =
            target::topic(context, Operation::Read, &image, by_id, name, id).map_err(code)?;
        let (owner, key) =
            target::partition(context, topic, wanted.index, wanted.leader_epoch).map_err(code)?;
        let zstd = topic.config.log.compression == Some(Compression::Zstd);
        if zstd && context.version < FIRST_WITH_ZSTD {
            return Err(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE);
        }
        reads.push(
            owner,
            ReadRequest { key, offset: wanted.offset, max_bytes: wanted.max_bytes, isolation },
        );
        Ok(wanted.max_bytes)
    };
    let routed: Vec<_> = reading_order(session).map(|at| route(&session.wanted[at])).collect();
    let found = reads.invoke(&context.shard, move |shard, reads, reply| {
        shard.read(reads, max_bytes, delayed, reply);
    });
    let mut found = found.await.into_iter();

    // Each shard has kept to the limit by itself; together they may have found too much.
    let mut taken_bytes = 0;
    let within_limits = |routed: Result<usize, ErrorCode>| {
        let room_bytes = routed?.min(max_bytes.saturating_sub(taken_bytes));
        let mut found = found.next().expect("one result for each read").map_err(code)?;
        if taken_bytes > 0 && found.payload.len() > room_bytes {
            (found.payload, found.aborted) = (Payload::Nothing, Vec::new());
        }
        taken_bytes += found.payload.len();
        Ok(found)
    };
    routed.into_iter().map(within_limits).collect()
}

fn is_worth_sending(results: &[Result<ReadResult, ErrorCode>], min_bytes: usize) -> bool {
    let available = results.iter().map(|result| result.as_ref().map(|found| found.available_bytes));
    available.sum::<Result<usize, _>>().map_or(true, |bytes| bytes >= min_bytes)
}

/// Done here and not where the records are read, since only now is it known which of them are sent.
fn count(
    counts: &mut Counts,
    context: &Context,
    session: &FetchSession,
    results: &[Result<ReadResult, ErrorCode>],
) {
    let (image, by_id) = (context.shard.image(), context.version >= FIRST_WITH_TOPIC_IDS);
    for (position, result) in reading_order(session).zip(results) {
        let label = &session.wanted[position].topic;
        if let Some(found) = result.as_ref().ok().filter(|found| found.payload.len() > 0)
            && let Ok(topic) = target::find(&image, by_id, &label.name, label.id)
        {
            counts.topic(topic.id).fetched.add(found.payload.len() as u64, found.offset_count);
        }
    }
}

fn respond(
    isolation: Isolation,
    session: &mut FetchSession,
    results: Vec<Result<ReadResult, ErrorCode>>,
) -> (FetchResponse, Vec<PinnedRange>) {
    let mut response = FetchResponse { session_id: session.id(), ..Default::default() };
    let mut ranges = Vec::new();
    for (position, result) in reading_order(session).zip(results) {
        let wanted = &mut session.wanted[position];
        let mut data = PartitionData { partition_index: wanted.index, ..Default::default() };
        match result {
            Err(error_code) => {
                wanted.reported = None;
                (data.error_code, data.high_watermark) = (error_code, -1);
            }
            Ok(ReadResult {
                high_watermark,
                last_stable_offset,
                log_start_offset,
                payload,
                aborted,
                ..
            }) => {
                let ends = Some((high_watermark, last_stable_offset, log_start_offset));
                let changed = std::mem::replace(&mut wanted.reported, ends) != ends;
                if !changed && matches!(payload, Payload::Nothing) {
                    continue;
                }
                data.records = payload.into_records(&mut ranges);
                data.high_watermark = high_watermark.0;
                data.last_stable_offset = last_stable_offset.0;
                data.log_start_offset = log_start_offset.0;
                let aborted = aborted.iter().map(|transaction| AbortedTransaction {
                    producer_id: transaction.producer_id,
                    first_offset: transaction.first_offset.0,
                });
                data.aborted_transactions =
                    (isolation == Isolation::Committed).then(|| aborted.collect());
            }
        }
        if !data.records.is_empty() {
            session.first = position + 1;
        }
        let label = &wanted.topic;
        match response.responses.last_mut() {
            Some(last) if last.topic_id == label.id && *last.topic == *label.name => {
                last.partitions.push(data);
            }
            _ => response.responses.push(FetchableTopicResponse {
                topic: label.name.to_string(),
                topic_id: label.id,
                partitions: vec![data],
            }),
        }
    }
    (response, ranges)
}

fn redirect(context: &Context, response: &mut FetchResponse) {
    let (by_id, endpoints) =
        (context.version >= FIRST_WITH_TOPIC_IDS, &mut response.node_endpoints);
    let mut redirections = Redirections { context, by_id, endpoints };
    for topic in &mut response.responses {
        for data in &mut topic.partitions {
            let leader = redirections.leader(
                (&topic.topic, topic.topic_id),
                data.partition_index,
                data.error_code,
            );
            data.current_leader = leader.unwrap_or_default();
        }
    }
}
