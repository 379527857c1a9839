//! The log of denials and of administrative changes. Its lines have this module as their target, by which they can be
//! told from the rest. A change that was made is always logged; what was refused is rationed, since anybody can ask.

use std::fmt::Display;
use std::net::SocketAddr;

use ringlog_protocol::ErrorCode;

use super::{Operation, Principal, Resource};
use crate::config::Quoted;
use crate::incident::Incident;
use crate::rationed::rationed;

#[cold]
pub fn denial(who: &Principal, from: SocketAddr, operation: Operation, resource: Resource<'_>) {
    Incident::Denial.count();
    rationed!(warn, "{} from {from} was denied {operation} on {resource}", Quoted(who.as_str()));
}

/// `what` reads on from "asked to". It must hold no secret, and text from outside only as [`Quoted`].
pub fn change(who: &Principal, from: SocketAddr, what: &dyn Display, outcome: ErrorCode) {
    let who = Quoted(who.as_str());
    match outcome {
        ErrorCode::NONE => tracing::info!("{who} from {from} asked to {what}: done"),
        // The controller may have decided, and its answer been lost.
        ErrorCode::NOT_CONTROLLER | ErrorCode::REQUEST_TIMED_OUT => {
            tracing::info!("{who} from {from} asked to {what}: outcome unknown, {outcome}");
        }
        _ => rationed!(info, "{who} from {from} asked to {what}: refused with {outcome}"),
    }
}
