//! What can be wrong with a batch, and the code by which a producer is told.

use super::Oddity;
use crate::{Compression, ErrorCode, Offset};

/// Why bytes are not a batch, or not an acceptable one. `index` counts records from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BatchError {
    #[error("the record batch is missing or cut short")]
    Truncated,
    #[error("the batch's length of {0} bytes cannot hold its header")]
    ImpossibleLength(i32),
    #[error("record format {0} is not supported; only format 2 (Kafka 0.11 and later) is")]
    OldFormat(i8),
    #[error("record format {0} does not exist")]
    UnknownFormat(i8),
    #[error("the batch's checksum is {stored:#010x}, but its bytes give {computed:#010x}")]
    ChecksumMismatch { stored: u32, computed: u32 },
    #[error("a partition's records must be exactly one batch")]
    NotOneBatch,
    #[error("the batch has {size_bytes} bytes, and max.message.bytes is {max_bytes}")]
    TooLarge { size_bytes: usize, max_bytes: usize },
    #[error("the batch's records decompress to more than {max_bytes} bytes")]
    DecompressesTooLarge { max_bytes: usize },
    #[error("compression codec {0} does not exist")]
    UnknownCompression(u8),
    #[error("the batch's records are not valid {0} data")]
    Undecompressible(Compression),
    #[error("some clients could not read the batch, since {0}")]
    Unportable(Oddity),
    #[error("the base offset of a new batch must be 0, not {0}")]
    BaseOffsetNotZero(Offset),
    #[error("the batch claims {count} records and a last offset delta of {last_offset_delta}")]
    InconsistentCount { count: i32, last_offset_delta: i32 },
    #[error("the batch does not hold the {0} records that it claims")]
    WrongCount(i32),
    #[error("only a broker may write control batches and delete horizons")]
    BrokerOnlyAttribute,
    #[error("only a broker may stamp a batch with LogAppendTime")]
    ClaimsLogAppendTime,
    #[error("the batch has a producer id, but a negative epoch or sequence number")]
    InvalidProducerStamp,
    #[error("the batch is transactional, but has no producer id")]
    TransactionWithoutProducer,
    #[error("record {index} is malformed")]
    MalformedRecord { index: i32 },
    #[error("record {index} has the offset delta {delta}")]
    WrongOffsetDelta { index: i32, delta: i32 },
    #[error("record {index} has no key, which a compacted topic requires")]
    MissingKey { index: i32 },
    #[error("the timestamp {timestamp} of record {index} is too far from the broker's clock")]
    TimestampOutOfRange { index: i32, timestamp: i64 },
}

impl BatchError {
    /// The code for a Produce response. Producers retry after `CORRUPT_MESSAGE`, so that is kept
    /// for what may have been damaged on the way.
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::ImpossibleLength(_) | Self::UnknownFormat(_) | Self::ChecksumMismatch { .. } => {
                ErrorCode::CORRUPT_MESSAGE
            }
            Self::TooLarge { .. } | Self::DecompressesTooLarge { .. } => {
                ErrorCode::MESSAGE_TOO_LARGE
            }
            Self::UnknownCompression(_) => ErrorCode::UNSUPPORTED_COMPRESSION_TYPE,
            Self::ClaimsLogAppendTime | Self::TimestampOutOfRange { .. } => {
                ErrorCode::INVALID_TIMESTAMP
            }
            Self::Truncated
            | Self::OldFormat(_)
            | Self::NotOneBatch
            | Self::Undecompressible(_)
            | Self::Unportable(_)
            | Self::BaseOffsetNotZero(_)
            | Self::InconsistentCount { .. }
            | Self::WrongCount(_)
            | Self::BrokerOnlyAttribute
            | Self::InvalidProducerStamp
            | Self::TransactionWithoutProducer
            | Self::MalformedRecord { .. }
            | Self::WrongOffsetDelta { .. }
            | Self::MissingKey { .. } => ErrorCode::INVALID_RECORD,
        }
    }

    /// The record to blame, for a Produce response's `record_errors`.
    pub fn record_index(&self) -> Option<i32> {
        match *self {
            Self::MalformedRecord { index }
            | Self::WrongOffsetDelta { index, .. }
            | Self::MissingKey { index }
            | Self::TimestampOutOfRange { index, .. } => Some(index),
            _ => None,
        }
    }
}
