//! AddOffsetsToTxn, versions 0 to 4.
//!
//! - It adds the group's partition of `__consumer_offsets` to the transaction, as
//!   AddPartitionsToTxn would, and creates that topic if it is missing.

use ringlog_authorizer::{Operation, Resource};
use ringlog_coordinator::partition_of;
use ringlog_metadata::OFFSETS_TOPIC;
use ringlog_protocol::messages::add_offsets_to_txn::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse,
};
use ringlog_protocol::{ErrorCode, ProducerEpoch};
use ringlog_transaction::driver::{TransactionalWrite, add_or_verify_local};
use ringlog_transaction::{Partitions, Producer};

use super::transactional::{for_version, route, sender};
use super::{Context, auto_create};

const FIRST_WITH_FENCED: i16 = 2;

pub(super) async fn handle(
    context: Context,
    request: AddOffsetsToTxnRequest,
) -> AddOffsetsToTxnResponse {
    let code = add(&context, request).await.err().unwrap_or(ErrorCode::NONE);
    let error_code = for_version(code, &context, FIRST_WITH_FENCED);
    AddOffsetsToTxnResponse { error_code, ..Default::default() }
}

async fn add(context: &Context, request: AddOffsetsToTxnRequest) -> Result<(), ErrorCode> {
    let route = route(context, Operation::Write, &request.transactional_id)?;
    context.require(Operation::Read, Resource::Group(&request.group_id))?;
    if context.shard.image().topic(OFFSETS_TOPIC).is_none() {
        // A failure shows in the topic's absence, and FindCoordinator tells its reason.
        let _ = auto_create::ensure(context, vec![OFFSETS_TOPIC.to_owned()]).await;
    }
    let image = context.shard.image();
    let offsets = image.topic(OFFSETS_TOPIC).ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)?;
    let index = partition_of(&request.group_id, offsets.partitions.len());
    let txn_write = TransactionalWrite {
        id: request.transactional_id.into(),
        producer: Producer {
            id: request.producer_id,
            epoch: ProducerEpoch(request.producer_epoch),
        },
        adds: true,
    };
    let partitions = Partitions::from_iter([(OFFSETS_TOPIC, index)]);
    add_or_verify_local(
        &context.services.transactions.coordinators,
        route,
        &txn_write,
        partitions,
        Some(sender(context)),
    )
    .await
    .map(drop)
}
