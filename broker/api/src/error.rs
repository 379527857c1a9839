//! The errors that end a connection.

use ringlog_protocol::{ApiKey, DecodeError};

/// Why a request gets no answer, and its connection is closed, as Kafka would.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("a request's header is malformed: {0}")]
    Header(DecodeError),
    #[error("{0} is not served here")]
    Api(ApiKey),
    #[error("version {1} of {0} is not served here")]
    Version(ApiKey, i16),
    #[error("a {0} request of version {1} is malformed: {2}")]
    Body(ApiKey, i16, DecodeError),
    #[error("it sent {0} without having logged in; does its security.protocol have SASL?")]
    NotLoggedIn(ApiKey),
    #[error("it did not log in again within connections.max.reauth.ms")]
    SessionOver,
    #[error("{0}")]
    Handler(String),
}
