//! Produce, versions 3 to 13. Versions 0 to 2 are advertised, as Kafka 4 does, because librdkafka
//! compresses only if it sees them; using one closes the connection.
//!
//! - Each partition's payload is exactly one batch of format 2, and succeeds or fails by itself.
//! - From version 8 an error names the first record at fault, by which clients tell it from the rest.
//! - The answer leaves once the batch is in the page cache, or synced if `flush.messages` asks.
//!   With `acks=all` it also waits for the high watermark, for `timeout_ms` at most.
//! - With `acks=0` there is no answer, and a failure closes the connection.
//! - A transactional batch is taken only if its partition belongs to the transaction. From version
//!   12 the write itself adds it. Such a request holds batches of that one transaction alone.
//! - A topic that a link mirrors into gets `POLICY_VIOLATION`.
//! - zstd needs version 7, and from version 13 topics are named by id.

use std::time::Instant;

use ringlog_authorizer::{Operation, Resource};
use ringlog_controller::FIRST_MIRRORED_PRODUCER_ID;
use ringlog_metadata::Topic;
use ringlog_protocol::batch::{Batch, BatchHeader};
use ringlog_protocol::messages::produce::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, ProduceRequest, ProduceResponse,
    TopicProduceResponse,
};
use ringlog_protocol::{Compression, ErrorCode};
use ringlog_shard::{Acks, AppendInfo, AppendTimes, Appended, PartitionError};
use ringlog_transaction::Producer;
use ringlog_transaction::driver::{TransactionalWrite, VerificationError};

use super::appends::Appends;
use super::dispatch::{Outcome, Timed};
use super::target::Redirections;
use super::{Context, target};

const FIRST_SERVED: i16 = 3;
const FIRST_WITH_STORAGE_ERROR: i16 = 4;
const FIRST_WITH_ZSTD: i16 = 7;
const FIRST_WITH_ABORTABLE: i16 = 11;
const FIRST_THAT_ADDS: i16 = 12;
const FIRST_WITH_TOPIC_IDS: i16 = 13;

const ACKS_ALL: i16 = -1;

/// Why a partition has not taken its batch.
struct ProduceFailure {
    code: ErrorCode,
    cause: String,
    record_index: Option<i32>,
}

impl ProduceFailure {
    fn new(code: ErrorCode, cause: impl ToString) -> Self {
        Self { code, cause: cause.to_string(), record_index: None }
    }
}

pub(super) async fn handle(context: Context, request: ProduceRequest) -> Timed<ProduceResponse> {
    let version = context.version;
    if version < FIRST_SERVED {
        let outcome = Outcome::Close(format!(
            "Produce version {version} carries a record format from before Kafka 0.11, which is \
             not stored here; use a newer client"
        ));
        return Timed { outcome, times: None };
    }
    let failure = |error: PartitionError| -> ProduceFailure {
        let old = version < FIRST_WITH_STORAGE_ERROR;
        let code = if old { error.code_for_old_client() } else { error.code() };
        ProduceFailure { record_index: error.record_index(), ..ProduceFailure::new(code, error) }
    };

    let txn_write = transactional_write(version, &request);
    let may_transact = txn_write.as_ref().map_or(Ok(()), |txn_write| {
        context.require(Operation::Write, Resource::TransactionalId(&txn_write.id))
    });
    let image = context.shard.image();
    let throttle_time_ms = context.throttle_produce(&image, &request);
    let count = request.topic_data.iter().map(|topic| topic.partition_data.len()).sum();
    let mut appends = Appends::with_capacity(count);
    let mut responses = Vec::with_capacity(request.topic_data.len());
    for data in request.topic_data {
        let topic = may_transact.map_err(PartitionError::from).and_then(|()| {
            let by_id = version >= FIRST_WITH_TOPIC_IDS;
            target::topic(&context, Operation::Write, &image, by_id, &data.name, data.topic_id)
        });
        let partition_responses = data.partition_data.into_iter().map(|data| {
            let mut response = PartitionProduceResponse { index: data.index, ..Default::default() };
            let batch = data.records.into_bytes();
            let admitted = topic.clone().map_err(failure).and_then(|topic| {
                check(version, request.acks, txn_write.as_ref(), topic, &batch)?;
                let route = target::partition(&context, topic, data.index, target::NO_EPOCH);
                Ok((topic, route.map_err(failure)?))
            });
            match admitted {
                Ok((topic, route)) => appends.push(&context, topic, route, batch),
                Err(failure) => refuse(&mut response, failure),
            }
            response
        });
        let partition_responses = partition_responses.collect();
        let (name, topic_id) = (data.name, data.topic_id);
        responses.push(TopicProduceResponse { name, topic_id, partition_responses });
    }

    let acks = match request.acks {
        ACKS_ALL => Acks::All { timeout_ms: request.timeout_ms.into() },
        _ => Acks::Leader,
    };
    let Appended { results, mut times } = appends.finish(&context, txn_write, acks).await;
    if times.is_none() && context.shard.times_stages() {
        // No batch has got as far as its partition.
        let ended_at = context.shard.nanos_at(Instant::now());
        times = Some(AppendTimes { ended_at, ..AppendTimes::default() });
    }
    set_results(&mut responses, results, |error| match error {
        VerificationError::Partition(error) => failure(error),
        _ => {
            let retry = ErrorCode::NOT_ENOUGH_REPLICAS;
            ProduceFailure::new(error.code(version >= FIRST_WITH_ABORTABLE, retry), error)
        }
    });

    if request.acks != 0 {
        let mut response = ProduceResponse { responses, throttle_time_ms, ..Default::default() };
        redirect(&context, &mut response);
        return Timed { outcome: response.into(), times };
    }
    let mut partitions = responses.iter().flat_map(|topic| &topic.partition_responses);
    let outcome = match partitions.find_map(|response| response.error_message.as_ref()) {
        Some(cause) => Outcome::Close(format!("a write with acks=0 failed: {cause}")),
        None => Outcome::Silence,
    };
    Timed { outcome, times }
}

/// The transaction that the request's batches belong to, if they do.
fn transactional_write(version: i16, request: &ProduceRequest) -> Option<TransactionalWrite> {
    let id = request.transactional_id.as_deref()?;
    let mut batches = request.topic_data.iter().flat_map(|topic| &topic.partition_data);
    let producer =
        batches.find_map(|data| transactor(BatchHeader::parse(data.records.as_slice()).ok()?))?;
    Some(TransactionalWrite { id: id.into(), producer, adds: version >= FIRST_THAT_ADDS })
}

fn transactor(header: &BatchHeader) -> Option<Producer> {
    let producer = || Producer { id: header.producer_id(), epoch: header.producer_epoch() };
    header.is_transactional().then(producer)
}

/// Gives each partition that was not refused beforehand its result.
fn set_results(
    responses: &mut [TopicProduceResponse],
    results: Vec<Result<AppendInfo, VerificationError>>,
    failure: impl Fn(VerificationError) -> ProduceFailure,
) {
    let partitions = responses.iter_mut().flat_map(|topic| &mut topic.partition_responses);
    let admitted = partitions.filter(|response| response.error_code == ErrorCode::NONE);
    for (response, result) in admitted.zip(results) {
        match result {
            Ok(stored) => {
                response.base_offset = stored.base_offset.0;
                response.log_append_time_ms = stored.log_append_time_ms;
                response.log_start_offset = stored.log_start_offset.0;
            }
            Err(error) => refuse(response, failure(error)),
        }
    }
}

/// The rules that depend on the request. Those about the batch itself are the validator's.
fn check(
    version: i16,
    acks: i16,
    txn_write: Option<&TransactionalWrite>,
    topic: &Topic,
    batch: &[u8],
) -> Result<(), ProduceFailure> {
    let header = BatchHeader::parse(batch).ok();
    let is_zstd = || header.is_some_and(|header| header.compression() == Ok(Compression::Zstd));
    if !(-1..=1).contains(&acks) {
        Err(ProduceFailure::new(
            ErrorCode::INVALID_REQUIRED_ACKS,
            format!("acks is {acks}, not 0, 1 or -1"),
        ))
    } else if topic.is_internal() {
        Err(ProduceFailure::new(
            ErrorCode::INVALID_TOPIC_EXCEPTION,
            format!("only the broker writes {}", topic.name),
        ))
    } else if topic.is_read_only() {
        Err(ProduceFailure::new(PartitionError::ReadOnly.code(), PartitionError::ReadOnly))
    } else if header.is_some_and(|it| it.producer_id() >= FIRST_MIRRORED_PRODUCER_ID)
        && is_intact(batch)
    {
        Err(ProduceFailure::new(
            ErrorCode::INVALID_RECORD,
            "the producer id is one that only mirrors use",
        ))
    } else if version < FIRST_WITH_ZSTD && is_zstd() && is_intact(batch) {
        let cause = format!("zstd needs Produce version {FIRST_WITH_ZSTD} or later");
        Err(ProduceFailure::new(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE, cause))
    } else if header.and_then(transactor) != txn_write.map(|it| it.producer) && is_intact(batch) {
        let cause =
            "a transaction's batches need a request of their own, with its transactional id";
        Err(ProduceFailure::new(ErrorCode::INVALID_TXN_STATE, cause))
    } else {
        Ok(())
    }
}

/// A flag that damage has set must be reported as damage, which validation will do.
fn is_intact(batch: &[u8]) -> bool {
    Batch::parse(batch).is_ok_and(|batch| batch.verify_checksum().is_ok())
}

fn refuse(response: &mut PartitionProduceResponse, failure: ProduceFailure) {
    let ProduceFailure { code, cause, record_index } = failure;
    let blame = |batch_index| BatchIndexAndErrorMessage {
        batch_index,
        batch_index_error_message: Some(cause.clone()),
    };
    response.record_errors.extend(record_index.map(blame));
    response.error_code = code;
    response.base_offset = -1;
    response.error_message = Some(cause);
}

fn redirect(context: &Context, response: &mut ProduceResponse) {
    let (by_id, endpoints) =
        (context.version >= FIRST_WITH_TOPIC_IDS, &mut response.node_endpoints);
    let mut redirections = Redirections { context, by_id, endpoints };
    for topic in &mut response.responses {
        for data in &mut topic.partition_responses {
            let leader =
                redirections.leader((&topic.name, topic.topic_id), data.index, data.error_code);
            data.current_leader = leader.unwrap_or_default();
        }
    }
}
