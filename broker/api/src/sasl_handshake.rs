//! SaslHandshake, versions 0 and 1.
//!
//! - After version 0 the mechanism's messages are bare frames; after version 1 they come in SaslAuthenticate.
//! - A mechanism that is not enabled is answered with those that are, and the connection is closed.
//! - A connection whose session has an end may log in again, by the same mechanism. Any other that needs no login is
//!   told so, and stays open.

use std::time::Instant;

use ringlog_config::Quoted;
use ringlog_protocol::ErrorCode;
use ringlog_protocol::messages::sasl_handshake::{SaslHandshakeRequest, SaslHandshakeResponse};

use super::Context;
use super::client::login::LoginState;

const FIRST_WITH_SASL_AUTHENTICATE: i16 = 1;

pub(super) async fn handle(
    context: Context,
    request: SaslHandshakeRequest,
) -> SaslHandshakeResponse {
    let login = &context.client.login;
    if login.state() == LoginState::Authenticated {
        let error_code = ErrorCode::ILLEGAL_SASL_STATE;
        return SaslHandshakeResponse { error_code, mechanisms: Vec::new() };
    }
    let enabled = || context.sasl().mechanisms.iter().map(|(mechanism, _)| *mechanism);
    let is_authenticating = login.state() == LoginState::Authenticating;
    let is_bare = context.version < FIRST_WITH_SASL_AUTHENTICATE;
    let state = if is_bare { LoginState::AuthenticatingBare } else { LoginState::Authenticating };
    let error_code = match enabled().find(|known| known.name() == request.mechanism) {
        Some(mechanism) if !is_authenticating && login.begin(mechanism, state) => ErrorCode::NONE,
        Some(_) => {
            context.fail_login(Instant::now(), "it chose a mechanism twice").await;
            ErrorCode::ILLEGAL_SASL_STATE
        }
        None => {
            let asked = Quoted(&request.mechanism);
            let reason = format!("{asked} is not in sasl.enabled.mechanisms");
            context.fail_login(Instant::now(), reason).await;
            ErrorCode::UNSUPPORTED_SASL_MECHANISM
        }
    };
    let mechanisms = enabled().map(|mechanism| mechanism.to_string()).collect();
    SaslHandshakeResponse { error_code, mechanisms }
}
