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
use std::time::{Duration, Instant};
use std::{mem, ptr};

use ringlog_authorizer::Operation;
use ringlog_metadata::Image;
use ringlog_protocol::messages::fetch::{
    AbortedTransaction, FetchRequest, FetchResponse, FetchableTopicResponse, PartitionData,
};
use ringlog_protocol::{Compression, ErrorCode};
use ringlog_runtime::{timeout_at, turn_time};
use ringlog_shard::{
    Isolation, PartitionError, PartitionKey, Payload, PinnedRange, ReadRequest, ReadResult,
};

use super::client::fetch_session::{Asked, CachedPartition, FetchSession, Terms, TopicLabel};
use super::dispatch::Outcome;
use super::quotas::FetchAllowance;
use super::target::Redirections;
use super::{Context, fetch_by_follower, target};

const FIRST_WITH_STORAGE_ERROR: i16 = 6;
const FIRST_WITH_ZSTD: i16 = 10;
const FIRST_WITH_TOPIC_IDS: i16 = 13;

/// The most copied records that a fetch keeps while it waits for more.
const KEPT_MAX_BYTES: usize = 64 * 1024;

pub(super) async fn handle(context: Context, request: FetchRequest) -> Outcome<FetchResponse> {
    if request.replica_state.replica_id >= 0 {
        return fetch_by_follower::handle(context, request).await;
    }
    let by_id = context.version >= FIRST_WITH_TOPIC_IDS;
    let sessions = &context.client.fetch_sessions;
    let session = sessions.borrow_mut().resolve(context.shard.node(), &request, by_id);
    let session = match session {
        Ok(session) => session,
        Err(error_code) => return FetchResponse { error_code, ..Default::default() }.into(),
    };

    let bucket = match context.fetch_allowance() {
        FetchAllowance::Unlimited => None,
        FetchAllowance::From(bucket) => Some(bucket),
        FetchAllowance::Overdrawn(throttle_time_ms) => {
            let session_id = session.id();
            sessions.borrow_mut().put_back(session);
            return FetchResponse { throttle_time_ms, session_id, ..Default::default() }.into();
        }
    };
    let max_bytes = (request.max_bytes.max(0) as usize)
        .min(context.shard.config().fetch_max_bytes)
        .min(bucket.as_ref().map_or(usize::MAX, |bucket| bucket.capacity()));
    let mut min_bytes = (request.min_bytes.max(0) as usize).min(max_bytes.max(1));
    if request.max_wait_ms <= 0 || session.partitions.is_empty() {
        min_bytes = 0;
    }
    let isolation = Isolation::of_level(request.isolation_level);
    let mut fetch = Fetch { context: &context, session, isolation, max_bytes, results: Vec::new() };
    fetch.gather(min_bytes, Duration::from_millis(request.max_wait_ms.max(0) as u64)).await;

    let (mut response, ranges) = fetch.respond();
    sessions.borrow_mut().put_back(fetch.session);
    redirect(&context, &mut response);
    if let Some(bucket) = bucket {
        context.throttle_fetch(&bucket, &mut response);
    }
    Outcome::Respond(response, ranges)
}

type Results = Vec<(usize, Option<Result<ReadResult, ErrorCode>>)>;

struct Fetch<'a> {
    context: &'a Context,
    session: Box<FetchSession>,
    isolation: Isolation,
    max_bytes: usize,
    /// For the partitions that have been read or refused, with their slots in the session.
    results: Results,
}

impl Fetch<'_> {
    /// Reads until there are `min_bytes` or an error, or for `max_wait`.
    async fn gather(&mut self, mut min_bytes: usize, max_wait: Duration) {
        let mut deadline = None;
        loop {
            self.session.reads.expect(min_bytes);
            self.read().await;
            let results = self.results.iter().filter_map(|(_, result)| result.as_ref());
            let available = results.map(|result| result.as_ref().map(|it| it.available_bytes));
            let found_bytes = match available.sum() {
                Ok(bytes) if bytes < min_bytes => bytes,
                _ => return self.session.reads.expect(0),
            };
            if found_bytes > 0 {
                self.release_payloads();
            }
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + max_wait);
            // Appends that never let the wait begin must not outlast the deadline either.
            if timeout_at(deadline, self.session.reads.wait(found_bytes)).await.is_err()
                || turn_time() >= deadline
            {
                min_bytes = 0;
            }
        }
    }

    /// A client chooses how long it waits, so it holds no file and little memory meanwhile. What is
    /// let go of is read again after the wait.
    fn release_payloads(&mut self) {
        let mut room_bytes = KEPT_MAX_BYTES;
        for (slot, result) in &mut self.results {
            let Some(Ok(found)) = result else { continue };
            match &found.payload {
                Payload::Nothing => {}
                Payload::Copied(bytes) if bytes.len() <= room_bytes => room_bytes -= bytes.len(),
                Payload::Copied(_) | Payload::Pinned(_) => {
                    (found.payload, found.aborted) = (Payload::Nothing, Vec::new());
                    self.session.keep_due(*slot, false);
                }
            }
        }
    }

    /// Brings the results up to date.
    async fn read(&mut self) {
        let (context, isolation, max_bytes) = (self.context, self.isolation, self.max_bytes);
        let Self { session, results, .. } = self;
        let (image, version) = (context.shard.image(), context.version);
        session.set_terms(Terms { image_version: image.version(), version, isolation, max_bytes });
        while let Some(slot) = session.next_due() {
            let FetchSession { partitions, reads, .. } = &mut **session;
            let partition = &mut partitions[slot];
            let routed = route(context, &image, partition);
            let key = routed.ok().map(|(_, key)| key);
            if let Some(before) =
                mem::replace(&mut partition.key, key).filter(|&it| Some(it) != key)
            {
                reads.remove(before);
            }
            let (Asked { leader_epoch, offset, max_bytes }, rank) =
                (partition.asked, partition.rank);
            match routed {
                Ok((owner, key)) => {
                    let is_at_end = partition.ends.is_some_and(|it| it.is_at(offset, isolation));
                    let wanted =
                        ReadRequest { key, leader_epoch, offset, max_bytes, isolation, rank, slot };
                    reads.set(owner, wanted, is_at_end);
                }
                Err(code) => keep(results, slot, partition, Err(code)),
            }
        }
        drop(image);
        let FetchSession { partitions, reads, .. } = &mut **session;
        let each = |ReadRequest { slot, .. }, found: Result<_, _>| {
            keep(results, slot, &mut partitions[slot], found.map_err(|it| code(context, it)));
        };
        reads.collect(&context.shard, max_bytes, each).await;
    }

    fn respond(&mut self) -> (FetchResponse, Vec<PinnedRange>) {
        let mut response = FetchResponse { session_id: self.session.id(), ..Default::default() };
        let (mut ranges, mut taken_bytes, mut last_topic) = (Vec::new(), 0, ptr::null());
        let (partitions, mut slots) =
            (&self.session.partitions, mem::take(&mut self.session.listed));
        if slots.is_empty() {
            slots.extend(self.results.iter().map(|(slot, _)| slot));
            slots.sort_unstable_by_key(|&slot| partitions[slot].rank);
        }
        for &slot in &slots {
            let Some(data) = self.report(slot, &mut taken_bytes, &mut ranges) else { continue };
            let label = &self.session.partitions[slot].topic;
            match response.responses.last_mut() {
                Some(last) if last_topic == Arc::as_ptr(label) => last.partitions.push(data),
                _ => response.responses.push(FetchableTopicResponse {
                    topic: label.name.clone(),
                    topic_id: label.id,
                    partitions: vec![data],
                }),
            }
            last_topic = Arc::as_ptr(label);
        }
        self.session.listed = slots;
        (response, ranges)
    }

    /// What the response says of a partition, if anything.
    fn report(
        &mut self,
        slot: usize,
        taken_bytes: &mut usize,
        ranges: &mut Vec<PinnedRange>,
    ) -> Option<PartitionData> {
        let partition = &mut self.session.partitions[slot];
        let mut data = PartitionData { partition_index: partition.index, ..Default::default() };
        let result = partition.result.take().and_then(|at| self.results[at].1.take());
        let mut found = match result.transpose() {
            Ok(found) => found,
            Err(error_code) => {
                partition.reported = None;
                self.session.keep_due(slot, false);
                return Some(PartitionData { error_code, high_watermark: -1, ..data });
            }
        };
        // Each shard has kept to the limit by itself; together they may have found too much.
        let room_bytes = partition.asked.max_bytes.min(self.max_bytes.saturating_sub(*taken_bytes));
        found.take_if(|it| {
            it.payload.len() == 0 || (*taken_bytes > 0 && it.payload.len() > room_bytes)
        });

        let ends = partition.ends.expect("every partition without an error has been read");
        let has_news = partition.reported.replace(ends) != Some(ends) || found.is_some();
        let key = partition.key.expect("it has been routed");
        if partition.asked.offset < ends.readable(self.isolation) {
            self.session.keep_due(slot, found.is_some());
        }
        if !has_news {
            return None;
        }
        data.high_watermark = ends.high_watermark.0;
        data.last_stable_offset = ends.last_stable_offset.0;
        data.log_start_offset = ends.log_start_offset.0;
        data.aborted_transactions = (self.isolation == Isolation::Committed).then(Vec::new);
        if let Some(ReadResult { payload, aborted, offset_count, .. }) = found {
            *taken_bytes += payload.len();
            // Counted here and not where records are read, since only now is it known which are sent.
            self.context.shard.metrics().count(|counts| {
                counts.topic(key.topic_id).fetched.add(payload.len() as u64, offset_count);
            });
            data.records = payload.into_records(ranges);
            if let Some(listed) = &mut data.aborted_transactions {
                listed.extend(aborted.iter().map(|transaction| AbortedTransaction {
                    producer_id: transaction.producer_id,
                    first_offset: transaction.first_offset.0,
                }));
            }
        }
        Some(data)
    }
}

/// Makes `result` the partition's latest.
fn keep(
    results: &mut Results,
    slot: usize,
    partition: &mut CachedPartition,
    result: Result<ReadResult, ErrorCode>,
) {
    partition.ends = result.as_ref().ok().map(|found| found.ends);
    match *partition.result.get_or_insert(results.len()) {
        at if at < results.len() => results[at].1 = Some(result),
        _ => results.push((slot, Some(result))),
    }
}

/// The owner and key of a partition, if the client may read it here.
fn route(
    context: &Context,
    image: &Image,
    partition: &CachedPartition,
) -> Result<(usize, PartitionKey), ErrorCode> {
    let (by_id, code) = (context.version >= FIRST_WITH_TOPIC_IDS, |error| code(context, error));
    let TopicLabel { name, id } = &*partition.topic;
    let topic = target::topic(context, Operation::Read, image, by_id, name, *id).map_err(code)?;
    let routed = target::partition(context, topic, partition.index, partition.asked.leader_epoch);
    let routed = routed.map_err(code)?;
    let is_zstd = topic.config.log.compression == Some(Compression::Zstd);
    if is_zstd && context.version < FIRST_WITH_ZSTD {
        return Err(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE);
    }
    Ok(routed)
}

fn code(context: &Context, error: PartitionError) -> ErrorCode {
    let is_old = context.version < FIRST_WITH_STORAGE_ERROR;
    if is_old { error.code_for_old_client() } else { error.code() }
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
