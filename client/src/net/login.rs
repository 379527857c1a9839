//! Logging a connection in with SASL, and again before a session that has an end runs out
//! (KIP-368). Nothing else is sent while a login lasts.

use std::rc::Rc;
use std::time::{Duration, Instant};

use ringlog_protocol::messages::sasl_authenticate::SaslAuthenticateRequest;
use ringlog_protocol::messages::sasl_handshake::SaslHandshakeRequest;
use ringlog_protocol::{ErrorCode, Request};
use ringlog_runtime::{spawn, unblock};
use ringlog_security::sasl::ClientLogin;

use super::link::{Link, Renewal};
use super::reply::Reply;
use crate::error::{Error, Result, check};

/// The first after which a login's messages travel as requests, and can be answered with a reason.
const HANDSHAKE_VERSION: i16 = 1;

/// How much of a session passes before the next request has it renewed. The rest is for requests
/// that are under way.
const RENEWED_AFTER: f64 = 0.75;

pub(super) async fn log_in(link: &Rc<Link>, version: i16) -> Result<()> {
    let (credentials, began) = (link.config.sasl.credentials()?, Instant::now());
    let refused = |reason: &dyn std::fmt::Display| {
        let (address, user) = (link.address.escape_debug(), &credentials.account.user);
        Error::Authentication(format!("cannot log in to {address} as {user:?}: {reason}"))
    };

    let mechanism = credentials.mechanism;
    let request = SaslHandshakeRequest { mechanism: mechanism.to_string() };
    let offer = send(link, &request, HANDSHAKE_VERSION).await?;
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
        let response = send(link, &request, version).await?;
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
    let due = lifetime.and_then(|lifetime| began.checked_add(lifetime.mul_f64(RENEWED_AFTER)));
    link.renewal.set(due.map(|due| Renewal { due, version }));
    Ok(())
}

/// Only a connection that is in use logs in again, so that an idle one can be closed as idle.
pub(super) fn renew_if_due(link: &Rc<Link>) {
    let Some(renewal) = link.renewal.get().filter(|it| it.due <= Instant::now()) else { return };
    link.renewal.set(None);
    link.defer_requests();
    let link = link.clone();
    spawn(async move {
        match log_in(&link, renewal.version).await {
            Ok(()) => link.resume_requests(),
            Err(error) => link.close(error),
        }
    });
}

fn send<R: Request>(link: &Rc<Link>, request: &R, version: i16) -> Reply<R::Response> {
    Reply::to(link, request, Ok(version), true, Duration::ZERO)
}
