//! What the transaction APIs share.

use ringlog_authorizer::{Operation, Resource};
use ringlog_protocol::ErrorCode;
use ringlog_transaction::ClientConnection;
use ringlog_transaction::driver::Route;

use super::Context;

/// The way to the coordinator of a transactional id on which the client may do `operation`.
pub(super) fn route(
    context: &Context,
    operation: Operation,
    transactional_id: &str,
) -> Result<Route, ErrorCode> {
    context.require(operation, Resource::TransactionalId(transactional_id))?;
    route_for_node(context, transactional_id)
}

/// The same for a node that asks on a producer's behalf. A connection that keeps taking a way moves there.
pub(super) fn route_for_node(
    context: &Context,
    transactional_id: &str,
) -> Result<Route, ErrorCode> {
    if transactional_id.is_empty() {
        return Err(ErrorCode::INVALID_REQUEST);
    }
    Route::to(&context.shard, transactional_id)
        .inspect(|route| context.client.used_shard(route.owner))
}

pub(super) fn sender(context: &Context) -> ClientConnection {
    ClientConnection { peer: context.client.peer, opened_ms: context.client.opened_ms }
}

/// `code`, or what stood for it in the versions before `first_with_fenced`.
pub(super) fn for_version(code: ErrorCode, context: &Context, first_with_fenced: i16) -> ErrorCode {
    match code {
        ErrorCode::PRODUCER_FENCED if context.version < first_with_fenced => {
            ErrorCode::INVALID_PRODUCER_EPOCH
        }
        code => code,
    }
}
