//! AddPartitionsToTxn, versions 0 to 5.
//!
//! - Partitions are added all together or not at all, and the first begins the transaction.
//! - While the markers of the transaction before are being written, the request waits briefly for
//!   them, and only then gets `CONCURRENT_TRANSACTIONS`.
//! - From version 4 it comes from a broker, which needs ClusterAction, for many transactions,
//!   and may only ask whether the partitions have been added. Results are in the order of the request.

use std::rc::Rc;

use ringlog_authorizer::{Operation, Resource};
use ringlog_metadata::{Image, TRANSACTIONS_TOPIC};
use ringlog_protocol::messages::add_partitions_to_txn::*;
use ringlog_protocol::{ErrorCode, ProducerEpoch};
use ringlog_runtime::spawn;
use ringlog_transaction::driver::{TransactionalWrite, add_or_verify_local};
use ringlog_transaction::{Partitions, Producer};

use super::Context;
use super::transactional::{for_version, route_for_node, sender};

const FIRST_WITH_FENCED: i16 = 2;
const FIRST_FROM_BROKERS: i16 = 4;
const FIRST_WITH_ABORTABLE: i16 = 5;

/// How many transactions of one request are with their coordinators at once.
const TRANSACTIONS_IN_FLIGHT: usize = 256;

pub(super) async fn handle(
    context: Context,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let mut response = AddPartitionsToTxnResponse::default();
    if context.version < FIRST_FROM_BROKERS {
        let transaction = AddPartitionsToTxnTransaction {
            transactional_id: request.v3_and_below_transactional_id,
            producer_id: request.v3_and_below_producer_id,
            producer_epoch: request.v3_and_below_producer_epoch,
            verify_only: false,
            topics: request.v3_and_below_topics,
        };
        response.results_by_topic_v3_and_below = answer(&context, transaction).await.topic_results;
        return response;
    }
    if let Err(denied) = context.require(Operation::ClusterAction, Resource::Cluster) {
        return AddPartitionsToTxnResponse { error_code: denied.code(), ..response };
    }
    let context = Rc::new(context);
    let start = |transaction| {
        let own = context.clone();
        context
            .shard
            .remote(|reply| spawn(async move { reply.send(answer(&own, transaction).await) }))
    };
    let mut transactions = request.transactions.into_iter();
    while transactions.len() > 0 {
        let started: Vec<_> =
            transactions.by_ref().take(TRANSACTIONS_IN_FLIGHT).map(start).collect();
        for result in started {
            response.results_by_transaction.push(result.await);
        }
    }
    response
}

async fn answer(
    context: &Context,
    transaction: AddPartitionsToTxnTransaction,
) -> AddPartitionsToTxnResult {
    let image = context.shard.image();
    let outcome = add_or_verify(context, &image, &transaction).await;
    let code = |name: &str, index| match &outcome {
        Ok(missing) if !missing.contains(name, index) => ErrorCode::NONE,
        Ok(_) if context.version >= FIRST_WITH_ABORTABLE => ErrorCode::TRANSACTION_ABORTABLE,
        Ok(_) => ErrorCode::INVALID_TXN_STATE,
        Err(code @ ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED) => *code,
        Err(code) => failure(context, &image, name, index)
            .unwrap_or_else(|| for_version(*code, context, FIRST_WITH_FENCED)),
    };
    let topic_results = transaction.topics.into_iter().map(|topic| {
        let results = topic.partitions.iter().map(|&index| AddPartitionsToTxnPartitionResult {
            partition_index: index,
            partition_error_code: code(&topic.name, index),
        });
        AddPartitionsToTxnTopicResult { results_by_partition: results.collect(), name: topic.name }
    });
    AddPartitionsToTxnResult {
        topic_results: topic_results.collect(),
        transactional_id: transaction.transactional_id,
    }
}

async fn add_or_verify(
    context: &Context,
    image: &Image,
    transaction: &AddPartitionsToTxnTransaction,
) -> Result<Partitions, ErrorCode> {
    if context.version < FIRST_FROM_BROKERS {
        context
            .require(Operation::Write, Resource::TransactionalId(&transaction.transactional_id))?;
        for topic in &transaction.topics {
            if !context.may(Operation::Write, Resource::Topic(&topic.name)) {
                return Err(ErrorCode::OPERATION_NOT_ATTEMPTED);
            }
        }
    }
    let mut partitions = Partitions::default();
    for topic in &transaction.topics {
        for &index in &topic.partitions {
            if failure(context, image, &topic.name, index).is_some() {
                return Err(ErrorCode::OPERATION_NOT_ATTEMPTED);
            }
            partitions.insert(&topic.name, index);
        }
    }
    let txn_write = TransactionalWrite {
        id: transaction.transactional_id.as_str().into(),
        producer: Producer {
            id: transaction.producer_id,
            epoch: ProducerEpoch(transaction.producer_epoch),
        },
        adds: !transaction.verify_only,
    };
    let sender = (context.version < FIRST_FROM_BROKERS).then(|| sender(context));
    add_or_verify_local(
        &context.services.transactions.coordinators,
        route_for_node(context, &txn_write.id)?,
        &txn_write,
        partitions,
        sender,
    )
    .await
}

/// Why the partition can be in no transaction, if it cannot.
fn failure(context: &Context, image: &Image, name: &str, index: i32) -> Option<ErrorCode> {
    if context.version < FIRST_FROM_BROKERS
        && !context.holds(Operation::Write, Resource::Topic(name))
    {
        return Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    }
    match image.topic(name).filter(|topic| topic.partition(index).is_some()) {
        None => Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
        Some(topic) if topic.is_read_only() => Some(ErrorCode::POLICY_VIOLATION),
        Some(_) => (name == TRANSACTIONS_TOPIC).then_some(ErrorCode::INVALID_TOPIC_EXCEPTION),
    }
}
