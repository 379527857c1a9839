//! SaslAuthenticate, versions 0 to 2, and the bare frames that take its place after SaslHandshake version 0.
//!
//! - A failure is answered after a delay, and then the connection is closed. A bare frame has no room for an error,
//!   so there the closing is the answer.
//! - The last answer of a login says how long the session lasts, if it has an end.

use std::time::Instant;

use bytes::Bytes;
use ringlog_metrics::Answered;
use ringlog_protocol::messages::sasl_authenticate::{
    SaslAuthenticateRequest, SaslAuthenticateResponse,
};
use ringlog_protocol::{ApiKey, ErrorCode};

use super::client::login::LoginState;
use super::dispatch::Outcome;
use super::login::{Failure, SaslReply};
use super::{Context, RequestError, Respond, SendBuffer, Work};

pub(super) async fn handle(
    context: Context,
    request: SaslAuthenticateRequest,
) -> Outcome<SaslAuthenticateResponse> {
    let login = &context.client.login;
    let reject = |error_code, message: String| {
        SaslAuthenticateResponse { error_code, error_message: Some(message), ..Default::default() }
            .into()
    };
    if login.state() != LoginState::Authenticating {
        let reason = "no SaslHandshake has begun a login";
        if login.is_pending() {
            context.fail_login(Instant::now(), reason).await;
        }
        return reject(ErrorCode::ILLEGAL_SASL_STATE, reason.to_owned());
    }
    match context.authenticate(&request.auth_bytes).await {
        Ok(SaslReply { token, session_lifetime }) => {
            let session_lifetime_ms = session_lifetime.map_or(0, |it| it.as_millis() as i64);
            let auth_bytes = token.into();
            SaslAuthenticateResponse { auth_bytes, session_lifetime_ms, ..Default::default() }
                .into()
        }
        Err(Failure::Refused(message)) => reject(ErrorCode::SASL_AUTHENTICATION_FAILED, message),
        Err(Failure::Busy) => Outcome::Close(Failure::BUSY.to_owned()),
    }
}

pub(super) fn bare(context: Context, frame: Bytes) -> Work {
    Box::pin(
        async move { Box::new(BareReply(context.authenticate(&frame).await)) as Box<dyn Respond> },
    )
}

struct BareReply(Result<SaslReply, Failure>);

impl Respond for BareReply {
    fn write(self: Box<Self>, send_buffer: &mut SendBuffer) -> Result<Answered, RequestError> {
        let error = match self.0 {
            Ok(reply) => {
                send_buffer.push_bare(&reply.token);
                ErrorCode::NONE
            }
            Err(Failure::Refused(_)) => ErrorCode::SASL_AUTHENTICATION_FAILED,
            Err(Failure::Busy) => return Err(RequestError::Handler(Failure::BUSY.to_owned())),
        };
        Ok(Answered { api: ApiKey::SASL_AUTHENTICATE, error, times: None })
    }
}
