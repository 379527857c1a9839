//! Fetch, versions 4 to 18, as a consumer sends it.
//!
//! - Only the leader answers, with records below the high watermark. With `read_committed` they
//!   are below the last stable offset, and the aborted transactions among them are listed.
//! - Only whole batches are returned, beginning with the one that holds the offset.
//! - The first partition that has data returns at least one batch, whatever the limits.
//! - With less than `min_bytes` to return and no error, the fetch waits until an append completes
//!   the amount, or for `max_wait_ms`.
//! - Records are never null. From version 13 topics are named by id.

use std::sync::Arc;
use std::time::Duration;

use ringlog_protocol::messages::fetch::{
    AbortedTransaction, FetchRequest, FetchResponse, FetchableTopicResponse, LeaderIdAndEpoch,
    NodeEndpoint, PartitionData,
};
use ringlog_protocol::{Compression, ErrorCode};
use ringlog_runtime::timeout;

use super::dispatch::Outcome;
use super::fetch_session::{Session, Wanted};
use super::{Context, fetch_by_follower, target};
use crate::shard::{Found, Isolation, Loan, PartitionError, Payload, Read, Scatter, Watch};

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
        Session::resolve(&mut sessions.borrow_mut(), context.shard.node(), &request, by_id);
    let mut session = match session {
        Ok(session) => session,
        Err(error_code) => return FetchResponse { error_code, ..Default::default() }.into(),
    };

    let max_bytes = (request.max_bytes.max(0) as usize).min(context.shard.config().fetch_max_bytes);
    let min_bytes = (request.min_bytes.max(0) as usize).min(max_bytes.max(1));
    let may_wait = request.max_wait_ms > 0 && min_bytes > 0 && !session.wanted.is_empty();
    let isolation = Isolation::of_level(request.isolation_level);
    let (watch, woken) = may_wait.then(|| Watch::new(min_bytes)).unzip();
    let mut results = read(&context, &session, isolation, max_bytes, watch).await;
    if let Some(woken) = woken
        && !is_worth_sending(&results, min_bytes)
    {
        drop(results);
        let _ = timeout(Duration::from_millis(request.max_wait_ms as u64), woken).await;
        results = read(&context, &session, isolation, max_bytes, None).await;
    }

    let (mut response, loans) = respond(isolation, &mut session, results);
    redirect(&context, &mut response);
    if session.id() != 0 {
        sessions.replace(Some(session));
    }
    context.shard.warm(&loans).await;
    Outcome::Respond(response, loans)
}

/// The positions in `session.wanted`, in the order of reading.
fn reading_order(session: &Session) -> impl Iterator<Item = usize> + use<> {
    let first = session.first.min(session.wanted.len());
    (first..session.wanted.len()).chain(0..first)
}

/// One result for each wanted partition, in the order of reading, and within `max_bytes` together.
async fn read(
    context: &Context,
    session: &Session,
    isolation: Isolation,
    max_bytes: usize,
    watch: Option<Arc<Watch>>,
) -> Vec<Result<Found, ErrorCode>> {
    let code = |error: PartitionError| {
        let old = context.version < FIRST_WITH_STORAGE_ERROR;
        if old { error.code_for_old_client() } else { error.code() }
    };
    let mut reads = Scatter::with_capacity(session.wanted.len());
    let image = context.shard.image();
    let mut route = |wanted: &Wanted| {
        let by_id = context.version >= FIRST_WITH_TOPIC_IDS;
        let topic =
            target::topic(&image, by_id, &wanted.topic.name, wanted.topic.id).map_err(code)?;
        let (owner, key) =
            target::partition(context, topic, wanted.index, wanted.leader_epoch).map_err(code)?;
        let zstd = topic.config.log.compression == Some(Compression::Zstd);
        if zstd && context.version < FIRST_WITH_ZSTD {
            return Err(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE);
        }
        reads.push(
            owner,
            Read { key, offset: wanted.offset, max_bytes: wanted.max_bytes, isolation },
        );
        Ok(wanted.max_bytes)
    };
    let routed: Vec<_> = reading_order(session).map(|at| route(&session.wanted[at])).collect();
    let found = reads.gather(&context.shard, move |shard, reads, reply| {
        shard.read(reads, max_bytes, watch, reply);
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

fn is_worth_sending(results: &[Result<Found, ErrorCode>], min_bytes: usize) -> bool {
    let available = results.iter().map(|result| result.as_ref().map(|found| found.available_bytes));
    available.sum::<Result<usize, _>>().map_or(true, |bytes| bytes >= min_bytes)
}

fn respond(
    isolation: Isolation,
    session: &mut Session,
    results: Vec<Result<Found, ErrorCode>>,
) -> (FetchResponse, Vec<Loan>) {
    let mut response = FetchResponse { session_id: session.id(), ..Default::default() };
    let mut loans = Vec::new();
    for (position, result) in reading_order(session).zip(results) {
        let wanted = &mut session.wanted[position];
        let mut data = PartitionData { partition_index: wanted.index, ..Default::default() };
        match result {
            Err(error_code) => {
                wanted.reported = None;
                (data.error_code, data.high_watermark) = (error_code, -1);
            }
            Ok(Found {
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
                data.records = payload.into_records(&mut loans);
                data.high_watermark = high_watermark;
                data.last_stable_offset = last_stable_offset;
                data.log_start_offset = log_start_offset;
                let aborted = aborted.iter().map(|transaction| AbortedTransaction {
                    producer_id: transaction.producer_id,
                    first_offset: transaction.first_offset,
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
    (response, loans)
}

/// Tells a client that has come to the wrong node which one leads, and where that is.
fn redirect(context: &Context, response: &mut FetchResponse) {
    let (image, by_id) = (context.shard.image(), context.version >= FIRST_WITH_TOPIC_IDS);
    for named in &mut response.responses {
        for data in named.partitions.iter_mut().filter(|data| data.error_code != ErrorCode::NONE) {
            let topic = target::topic(&image, by_id, &named.topic, named.topic_id).ok();
            let leader = target::redirection(&image, topic, data.partition_index, data.error_code);
            let Some((broker, leader_epoch)) = leader else { continue };
            data.current_leader = LeaderIdAndEpoch { leader_id: broker.id, leader_epoch };
            if let Some(endpoint) = broker.endpoint(&context.client.listener.name)
                && response.node_endpoints.iter().all(|known| known.node_id != broker.id)
            {
                let (host, port) = (endpoint.host.clone(), endpoint.port.into());
                let rack = broker.rack.clone();
                response.node_endpoints.push(NodeEndpoint { node_id: broker.id, host, port, rack });
            }
        }
    }
}
