//! The ways in which a connection ends.

use std::io;
use std::time::Duration;

use ringlog_api::RequestError;
use ringlog_config::Quoted;
use ringlog_protocol::frame::FrameSizeError;
use ringlog_security::tls::TlsError;

#[derive(Debug, thiserror::Error)]
pub(super) enum Disconnect {
    #[error("the connection was closed")]
    Closed,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0} (socket.request.max.bytes); is the client speaking Kafka's protocol?")]
    FrameSize(#[from] FrameSizeError),
    #[error("the client speaks TLS, and this listener does not; see security.protocol")]
    UnexpectedTls,
    #[error("the TLS handshake took more than {0:?}")]
    SlowHandshake(Duration),
    #[error("none of ssl.principal.mapping.rules matches the certificate of {}", Quoted(.0))]
    NoPrincipal(String),
    #[error("it did not log in within connection.authentication.timeout.ms")]
    SlowLogin,
    #[error("{0} before a login (sasl.server.max.receive.size)")]
    LargeBeforeLogin(FrameSizeError),
    #[error(transparent)]
    Refused(#[from] RequestError),
}

impl Disconnect {
    /// Whether an operator would want to know, as opposed to a client simply going away.
    pub(super) fn is_noteworthy(&self) -> bool {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, NotConnected};
        match self {
            Self::Closed => false,
            // Such as a health check, which only opens the port.
            Self::Io(error) if matches!(TlsError::within(error), Some(TlsError::HungUp)) => false,
            Self::Io(error) => !matches!(error.kind(), BrokenPipe | ConnectionReset | NotConnected),
            Self::UnexpectedTls | Self::SlowHandshake(_) | Self::NoPrincipal(_) => true,
            Self::SlowLogin | Self::LargeBeforeLogin(_) => true,
            Self::FrameSize(_) | Self::Refused(_) => true,
        }
    }
}
