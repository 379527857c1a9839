//! What the three APIs about ACLs share.

use ringlog_authorizer::{Operation, Resource};
use ringlog_controller::ControllerError;

use super::Context;

/// The most ACLs that one request may create or delete, during which the controller hears no heartbeats. Kafka has
/// the same limit.
const MAX_ACLS_PER_REQUEST: usize = 10_000;

/// Without an authorizer they are refused, so that nobody takes an ACL for a protection when it is none.
pub fn admit(context: &Context, operation: Operation) -> Result<(), ControllerError> {
    match context.shard.config().access.is_on() {
        true => Ok(context.require(operation, Resource::Cluster)?),
        false => Err(ControllerError::NoAuthorizer),
    }
}

pub(super) fn check_count(count: usize) -> Result<(), ControllerError> {
    match count <= MAX_ACLS_PER_REQUEST {
        true => Ok(()),
        false => {
            Err(ControllerError::TooMany { limit: MAX_ACLS_PER_REQUEST, of: "ACLs in one request" })
        }
    }
}
