//! Logging a connection in with SASL, and again before a session that has an end runs out
//! (KIP-368). Nothing else is sent while a login lasts.

use std::rc::Rc;
use std::time::{Duration, Instant};

use ringlog_protocol::messages::sasl_authenticate::SaslAuthenticateRequest;
use ringlog_protocol::messages::sasl_handshake::SaslHandshakeRequest;
use ringlog_protocol::{ErrorCode, Request};
use ringlog_runtime::{spawn, unblock};
use ringlog_security::sasl::ClientLogin;

use super::channel::{Channel, Reauthentication};
use super::reply::Reply;
use crate::error::{Error, Result, check};

/// The first after which a login's messages travel as requests, and can be answered with a reason.
const HANDSHAKE_VERSION: i16 = 1;

/// How much of a session passes before the next request has it re-authenticated. The rest is for requests
/// that are under way.
const REAUTHENTICATE_AFTER: f64 = 0.75;

pub(super) async fn log_in(channel: &Rc<Channel>, version: i16) -> Result<()> {
    let (credentials, began) = (channel.config.sasl.credentials()?, Instant::now());
    let refused = |reason: &dyn std::fmt::Display| {
        let (address, user) = (channel.address.escape_debug(), &credentials.account.user);
        Error::Authentication(format!("cannot log in to {address} as {user:?}: {reason}"))
    };

    let mechanism = credentials.mechanism;
    let request = SaslHandshakeRequest { mechanism: mechanism.to_string() };
    let offer = send(channel, &request, HANDSHAKE_VERSION).await?;
    match offer.error_code {
        ErrorCode::UNSUPPORTED_SASL_MECHANISM => {
            let offered = offer.mechanisms;
            return Err(refused(&format_args!(
                "sasl.mechanism is {mechanism}, and it takes {offered:?}"
            )));
        }
        ErrorCode::ILLEGAL_SASL_STATE => {
            return Err(refused(
                &"that listener has no SASL; check security.protocol and the port",
            ));
        }
        code => check(code, "begin a login")?,
    }

    let (mut login, mut message) = ClientLogin::start(&credentials);
    let lifetime_ms = loop {
        let request = SaslAuthenticateRequest { auth_bytes: message.into() };
        let response = send(channel, &request, version).await?;
        if response.error_code != ErrorCode::NONE {
            let reason = response.error_message.unwrap_or_else(|| response.error_code.to_string());
            return Err(refused(&reason.escape_debug()));
        }
        // Salting takes milliseconds, and this executor may be a broker's shard.
        let is_slow = login.is_slow();
        let step = move || (login.step(&response.auth_bytes), login);
        let next;
        (next, login) = if is_slow { unblock(step).await } else { step() };
        match next.map_err(|error| refused(&error))? {
            Some(next) => message = next,
            None => break response.session_lifetime_ms,
        }
    };
    let lifetime = (lifetime_ms > 0).then(|| Duration::from_millis(lifetime_ms as u64));
    let due =
        lifetime.and_then(|lifetime| began.checked_add(lifetime.mul_f64(REAUTHENTICATE_AFTER)));
    channel.reauthentication.set(due.map(|due| Reauthentication { due, version }));
    Ok(())
}

/// Only a connection that is in use logs in again, so that an idle one can be closed as idle.
pub(super) fn reauthenticate_if_due(channel: &Rc<Channel>) {
    let Some(reauthentication) =
        channel.reauthentication.get().filter(|it| it.due <= Instant::now())
    else {
        return;
    };
    channel.reauthentication.set(None);
    channel.defer_requests();
    let channel = channel.clone();
    spawn(async move {
        match log_in(&channel, reauthentication.version).await {
            Ok(()) => channel.resume_requests(),
            Err(error) => channel.close(error),
        }
    });
}

fn send<R: Request>(channel: &Rc<Channel>, request: &R, version: i16) -> Reply<R::Response> {
    Reply::to(channel, request, Ok(version), true, Duration::ZERO)
}
