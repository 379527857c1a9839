//! SaslHandshake: chooses the mechanism of a login. After version 0 the mechanism's messages travel
//! as bare frames, and after version 1 inside SaslAuthenticate.

use crate::{ErrorCode, api::api, wire_structs};

api!(SASL_HANDSHAKE: SaslHandshakeRequest => SaslHandshakeResponse, versions 0..=1);

wire_structs! {
    pub struct SaslHandshakeRequest {
        mechanism: String,
    }

    pub struct SaslHandshakeResponse {
        error_code: ErrorCode,
        mechanisms: Vec<String>,
    }
}
