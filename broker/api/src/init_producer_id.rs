//! InitProducerId, versions 0 to 5.
//!
//! - An idempotent producer gets a new id at epoch 0, also when it presents an old one, as in Kafka.
//!   It needs Write on any topic, or IdempotentWrite on the cluster.
//! - A transactional id keeps its producer id and gets the next epoch, which fences the producer
//!   before. An open transaction is aborted first, and the request waits briefly for its markers.
//! - From version 3 a producer may present its id and epoch, and is then refused if it is fenced.

use std::sync::Arc;

use ringlog_authorizer::{Operation, Resource};
use ringlog_protocol::messages::init_producer_id::{InitProducerIdRequest, InitProducerIdResponse};
use ringlog_protocol::{ErrorCode, ProducerEpoch};
use ringlog_transaction::Producer;
use ringlog_transaction::driver::{fresh_producer_id, run_request};

use super::Context;
use super::transactional::{for_version, route};

const FIRST_WITH_FENCED: i16 = 4;

pub(super) async fn handle(
    context: Context,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    match initialise(&context, request).await {
        Ok(Producer { id, epoch }) => InitProducerIdResponse {
            producer_id: id,
            producer_epoch: epoch.0,
            ..Default::default()
        },
        Err(code) => {
            let error_code = for_version(code, &context, FIRST_WITH_FENCED);
            InitProducerIdResponse { error_code, producer_epoch: -1, ..Default::default() }
        }
    }
}

async fn initialise(
    context: &Context,
    request: InitProducerIdRequest,
) -> Result<Producer, ErrorCode> {
    let presented = match (request.producer_id, request.producer_epoch) {
        (-1, -1) => None,
        (0.., 0..) => {
            Some(Producer { id: request.producer_id, epoch: ProducerEpoch(request.producer_epoch) })
        }
        _ => return Err(ErrorCode::INVALID_REQUEST),
    };
    let Some(id) = request.transactional_id.map(Arc::<str>::from) else {
        if !context.may_write_some_topic() {
            context.require(Operation::IdempotentWrite, Resource::Cluster)?;
        }
        return fresh_producer_id(&context.shard).await.map(Producer::new);
    };
    let timeout_ms = request.transaction_timeout_ms;
    run_request(
        &context.services.transactions.coordinators,
        route(context, Operation::Write, &id)?,
        &id,
        move |coordinator, now, id, fresh_id| {
            coordinator.initialise(now, id, timeout_ms, presented, fresh_id)
        },
    )
    .await
}
