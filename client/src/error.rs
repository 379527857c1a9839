//! The one error type of the library. It is cheap to clone, because one failure is often the
//! outcome of many records or requests.

use std::{fmt, io, sync::Arc, time::Duration};

use ringlog_protocol::ErrorCode as WireCode;
use ringlog_security::tls::TlsError;

use crate::TopicPartition;

/// A result whose error is this library's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is unknown, has a bad value, or contradicts another.
    #[error("{0}")]
    Config(String),

    /// A call's arguments make no sense, or the client is in the wrong state for it.
    #[error("{0}")]
    Usage(String),

    /// A key or value could not be serialized.
    #[error("cannot serialize the record: {0}")]
    Serialization(Arc<dyn std::error::Error + Send + Sync>),

    /// A broker could not be reached, or the connection to it broke.
    #[error("cannot talk to the broker at {address}: {cause}")]
    #[non_exhaustive]
    Network {
        /// The broker's `host:port`.
        address: String,
        /// What went wrong.
        cause: Arc<io::Error>,
    },

    /// A broker and this client would not have each other: a certificate or a login was refused, or
    /// only one of them speaks TLS. It is not tried again.
    #[error("{0}")]
    Authentication(String),

    /// A broker sent something malformed, or shares no version of an API with this client.
    #[error("{0}")]
    Protocol(String),

    /// A broker answered with an error code.
    #[error("cannot {action}: {code}{}", suffix(": ", .message))]
    #[non_exhaustive]
    Broker {
        /// What was being attempted.
        action: String,
        /// The broker's code.
        code: ErrorCode,
        /// The broker's explanation, with control characters escaped.
        message: Option<String>,
    },

    /// A time limit ran out.
    #[error("gave up waiting for {waiting_for} after {} ms ({setting}){}",
        .limit.as_millis(), suffix("; the last failure was: ", .last_failure))]
    #[non_exhaustive]
    Timeout {
        /// What did not happen in time.
        waiting_for: String,
        /// The name of the setting that gives the limit.
        setting: &'static str,
        /// The limit.
        limit: Duration,
        /// The last failure that was retried, if there was one.
        last_failure: Option<Arc<Error>>,
    },

    /// A record can never be sent, because it exceeds a limit of the producer.
    #[error("a record of {size_bytes} bytes with its framing exceeds {setting} ({limit_bytes})")]
    #[non_exhaustive]
    RecordTooLarge {
        /// The size of a batch that holds only this record, before compression.
        size_bytes: usize,
        /// The name of the setting that gives the limit.
        setting: &'static str,
        /// The limit.
        limit_bytes: usize,
    },

    /// A fetched batch is damaged. The consumer stays in front of it until it is told to seek.
    #[error("cannot read {partition} at offset {offset}: {cause}")]
    #[non_exhaustive]
    CorruptRecords {
        /// Where the batch is.
        partition: TopicPartition,
        /// The first offset that could not be read.
        offset: i64,
        /// What is wrong with it.
        cause: String,
    },

    /// A partition has no valid offset to read from, and `auto.offset.reset` is `none`.
    #[error("{0} has no valid offset to read from, and auto.offset.reset is none")]
    NoOffset(TopicPartition),

    /// The open transaction cannot be committed, for this reason. Once it is aborted, the producer
    /// can go on.
    #[error("the transaction must be aborted: {0}")]
    TransactionFailed(Arc<Error>),

    /// A transactional producer can do nothing more, for this reason.
    #[error("the producer is finished: {0}")]
    ProducerFinished(Arc<Error>),
}

impl Error {
    /// The code that a broker answered with, if that is what failed.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Broker { code, .. } => Some(*code),
            Self::TransactionFailed(cause) | Self::ProducerFinished(cause) => cause.code(),
            _ => None,
        }
    }

    /// Whether a time limit ran out, in the client or in a broker.
    pub fn is_timeout(&self) -> bool {
        match self {
            Self::Broker { code, .. } => code.0 == WireCode::REQUEST_TIMED_OUT.0,
            _ => matches!(self, Self::Timeout { .. }),
        }
    }

    /// Whether the open transaction must be [aborted](crate::Producer::abort_transaction), after
    /// which the producer can go on.
    pub fn is_abortable(&self) -> bool {
        matches!(self, Self::TransactionFailed(_))
    }

    /// Whether a transactional producer can do nothing more, and must be replaced or given up.
    pub fn is_fatal(&self) -> bool {
        matches!(self, Self::ProducerFinished(_))
    }

    /// Whether a producer has lost its `transactional.id`: to a successor, or because it outstayed
    /// `transaction.timeout.ms`. Connecting again would fence that successor in turn.
    pub fn is_fenced(&self) -> bool {
        matches!(
            self.wire_code(),
            Some(
                WireCode::PRODUCER_FENCED
                    | WireCode::INVALID_PRODUCER_EPOCH
                    | WireCode::INVALID_PRODUCER_ID_MAPPING
            )
        )
    }

    /// Whether trying again, perhaps at another broker, may succeed.
    pub(crate) fn is_retriable(&self) -> bool {
        match self {
            Self::Network { .. } | Self::Timeout { .. } => true,
            Self::Broker { code, .. } => WireCode(code.0).is_retriable(),
            _ => false,
        }
    }

    pub(crate) fn wire_code(&self) -> Option<WireCode> {
        self.code().map(|code| WireCode(code.0))
    }

    pub(crate) fn network(address: &str, cause: io::Error) -> Self {
        let address = address.escape_debug().to_string();
        match TlsError::within(&cause) {
            Some(TlsError::Setup(error)) => Self::Config(error.to_string()),
            Some(error) if error.is_refusal() => {
                Self::Authentication(format!("cannot talk to the broker at {address}: {error}"))
            }
            _ => Self::Network { address, cause: Arc::new(cause) },
        }
    }

    pub(crate) fn broker(action: impl fmt::Display, code: WireCode, message: Option<&str>) -> Self {
        let message = message.filter(|text| !text.is_empty()).map(printable);
        Self::Broker { action: printable(&action.to_string()), code: ErrorCode(code.0), message }
    }
}

/// Turns a response's error code into a result.
pub(crate) fn check(code: WireCode, action: impl fmt::Display) -> Result<()> {
    if code == WireCode::NONE { Ok(()) } else { Err(Error::broker(action, code, None)) }
}

/// Keeps text from a broker from steering the terminal that an error is printed on.
fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            safe.extend(character.escape_debug());
        } else {
            safe.push(character);
        }
    }
    safe
}

fn suffix(separator: &str, detail: &Option<impl fmt::Display>) -> String {
    detail.as_ref().map_or_else(String::new, |detail| format!("{separator}{detail}"))
}

/// A time limit that knows which setting it came from, so that its error can name the cure.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TimeLimit {
    pub setting: &'static str,
    pub duration: Duration,
}

impl TimeLimit {
    pub const fn new(setting: &'static str, default_ms: u64) -> Self {
        Self { setting, duration: Duration::from_millis(default_ms) }
    }

    pub fn exceeded(self, waiting_for: impl fmt::Display, last_failure: Option<Error>) -> Error {
        Error::Timeout {
            waiting_for: printable(&waiting_for.to_string()),
            setting: self.setting,
            limit: self.duration,
            last_failure: last_failure.map(Arc::new),
        }
    }
}

/// An error code of Kafka's protocol. Those that callers commonly act on have names here.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ErrorCode(i16);

impl ErrorCode {
    /// The topic or partition does not exist.
    pub const UNKNOWN_TOPIC_OR_PARTITION: Self = Self(WireCode::UNKNOWN_TOPIC_OR_PARTITION.0);
    /// The batch exceeds the topic's `max.message.bytes`.
    pub const MESSAGE_TOO_LARGE: Self = Self(WireCode::MESSAGE_TOO_LARGE.0);
    /// The topic's name is not allowed.
    pub const INVALID_TOPIC_EXCEPTION: Self = Self(WireCode::INVALID_TOPIC_EXCEPTION.0);
    /// The group has moved on to a later generation.
    pub const ILLEGAL_GENERATION: Self = Self(WireCode::ILLEGAL_GENERATION.0);
    /// The consumer is not, or no longer, a member of the group.
    pub const UNKNOWN_MEMBER_ID: Self = Self(WireCode::UNKNOWN_MEMBER_ID.0);
    /// The group is rebalancing.
    pub const REBALANCE_IN_PROGRESS: Self = Self(WireCode::REBALANCE_IN_PROGRESS.0);
    /// A topic of that name exists.
    pub const TOPIC_ALREADY_EXISTS: Self = Self(WireCode::TOPIC_ALREADY_EXISTS.0);
    /// The group still has members.
    pub const NON_EMPTY_GROUP: Self = Self(WireCode::NON_EMPTY_GROUP.0);
    /// The group does not exist.
    pub const GROUP_ID_NOT_FOUND: Self = Self(WireCode::GROUP_ID_NOT_FOUND.0);

    /// The code's number on the wire.
    pub fn number(self) -> i16 {
        self.0
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&WireCode(self.0), formatter)
    }
}

impl fmt::Debug for ErrorCode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
