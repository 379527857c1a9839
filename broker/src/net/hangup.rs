//! The ways in which a connection ends.

use std::io;

use ringlog_protocol::frame::FrameSizeError;

use crate::api::Refusal;

#[derive(Debug, thiserror::Error)]
pub(super) enum Hangup {
    #[error("the connection was closed")]
    Closed,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0} (socket.request.max.bytes); is the client speaking Kafka's protocol without TLS?")]
    FrameSize(#[from] FrameSizeError),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl Hangup {
    /// Whether an operator would want to know, as opposed to a client simply going away.
    pub(super) fn is_noteworthy(&self) -> bool {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, NotConnected};
        match self {
            Self::Closed => false,
            Self::Io(error) => !matches!(error.kind(), BrokenPipe | ConnectionReset | NotConnected),
            Self::FrameSize(_) | Self::Refused(_) => true,
        }
    }
}
