//! SaslAuthenticate: one message of a login, and its answer.

use crate::{ErrorCode, SecretBytes, api::api, wire_structs};

api!(
    SASL_AUTHENTICATE: SaslAuthenticateRequest => SaslAuthenticateResponse,
    versions 0..=2, flexible 2..
);

wire_structs! {
    pub struct SaslAuthenticateRequest {
        auth_bytes: SecretBytes,
    }

    pub struct SaslAuthenticateResponse {
        error_code: ErrorCode,
        error_message: Option<String>,
        auth_bytes: SecretBytes,
        /// How long until the client must log in again; 0 for never.
        session_lifetime_ms: i64 [1..],
    }
}
