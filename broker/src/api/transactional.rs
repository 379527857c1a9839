//! What the transaction APIs share.

use ringlog_protocol::ErrorCode;

use super::Context;
use crate::txn::driver::Route;

/// The way to a transactional id's coordinator. A connection that keeps taking it moves there.
pub(super) fn route(context: &Context, transactional_id: &str) -> Result<Route, ErrorCode> {
    if transactional_id.is_empty() {
        return Err(ErrorCode::INVALID_REQUEST);
    }
    Route::to(&context.shard, transactional_id)
        .inspect(|route| context.client.used_shard(route.owner))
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
