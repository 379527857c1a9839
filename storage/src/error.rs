//! What can go wrong. [`Error`] is about the disk and names the file; [`AppendError`] is the
//! verdict on one batch, which the broker turns into a wire code.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use nix::errno::Errno;
use ringlog_protocol::batch::BatchError;
use ringlog_protocol::{LeaderEpoch, Offset, ProducerEpoch};
use uuid::Uuid;

use crate::disk::proxy::Stalled;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot {action} {path:?}: {source}")]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("{0}")]
    Damaged(Damage),
    #[error("{dir:?} holds topic id {found}, not {expected}")]
    OtherTopic { dir: PathBuf, expected: Uuid, found: Uuid },
    #[error(
        "{dir:?} takes no more writes until it is opened again: after a failed sync, the state of its \
         files is unknown"
    )]
    Poisoned { dir: PathBuf },
    #[error("offset {offset} is outside the log, which runs from {start} to {end}")]
    OutOfRange { offset: Offset, start: Offset, end: Offset },
    #[error("the leader's batch for offset {offset} is unsound: {reason}")]
    BadCopy { offset: Offset, reason: String },
    #[error("the leader's batch starts at offset {base_offset}, before the end, {end_offset}")]
    Overlap { base_offset: Offset, end_offset: Offset },
    /// A job outlived its log, or its caller told it to stop.
    #[error("the job was cancelled")]
    Cancelled,
    #[error("a checkpoint, compaction, move or repair of the log is still under way")]
    Busy,
}

impl Error {
    /// The error of whatever is refused because the disk of `path` does not answer.
    #[cold]
    pub fn stalled(path: &Path) -> Self {
        Self::Io { action: "use", path: path.to_owned(), source: Stalled::Refused.into() }
    }

    /// Whether the disk is at fault, rather than what was asked of it.
    pub fn is_disk_failure(&self) -> bool {
        matches!(self, Self::Io { .. } | Self::Poisoned { .. })
    }

    /// The file that has turned out not to hold what it should, if that is what went wrong.
    pub fn damaged_file(&self) -> Option<&Path> {
        use io::ErrorKind::{NotFound, UnexpectedEof};
        match self {
            Self::Damaged(damage) => Some(&damage.file),
            Self::Io { path, source, .. } if matches!(source.kind(), NotFound | UnexpectedEof) => {
                Some(path)
            }
            Self::Io { path, .. } if self.is_unreadable() => Some(path),
            _ => None,
        }
    }

    /// Whether the disk has failed to read, as it does for a bad sector.
    pub(crate) fn is_unreadable(&self) -> bool {
        matches!(self, Self::Io { action: "read", source, .. } if source.raw_os_error() == Some(Errno::EIO as i32))
    }

    /// Whether the disk or the quota is full, which cures itself once something is deleted.
    pub(crate) fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { source, .. } if matches!(source.kind(), StorageFull | QuotaExceeded))
    }

    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { source, .. } if source.kind() == io::ErrorKind::NotFound)
    }
}

/// For a write that can be made up for once there is room.
pub(crate) fn unless_disk_full(result: Result<()>) -> Result<()> {
    result.or_else(|error| if error.is_disk_full() { Ok(()) } else { Err(error) })
}

/// Bytes of a file that are not what should be there.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    pub file: PathBuf,
    pub position: u64,
    /// The first offset that cannot be read.
    pub offset: Offset,
    pub reason: String,
}

impl fmt::Display for Damage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, position, offset, reason } = self;
        write!(formatter, "{file:?} is damaged at byte {position}, offset {offset}: {reason}")
    }
}

/// Why a batch was not stored. Exhaustive on purpose: a new reason must be given a wire code.
#[derive(Clone, Debug, thiserror::Error)]
pub enum AppendError {
    /// The code is that of the [`BatchError`].
    #[error(transparent)]
    Invalid(#[from] BatchError),
    /// `RECORD_LIST_TOO_LARGE`.
    #[error("the batch has {size} bytes, and segment.bytes is {limit}")]
    LargerThanSegment { size: usize, limit: u64 },
    /// `OUT_OF_ORDER_SEQUENCE_NUMBER`.
    #[error("producer {producer_id} sent sequence number {found}, but {expected} is next")]
    OutOfOrderSequence { producer_id: i64, expected: i32, found: i32 },
    /// `INVALID_PRODUCER_EPOCH`.
    #[error("producer {producer_id} sent epoch {found}, but is already at epoch {current}")]
    StaleProducerEpoch { producer_id: i64, current: ProducerEpoch, found: ProducerEpoch },
    /// `TRANSACTION_COORDINATOR_FENCED`.
    #[error("the marker is from coordinator epoch {found}, but one from {current} is stored")]
    StaleCoordinatorEpoch { current: LeaderEpoch, found: LeaderEpoch },
    /// `INVALID_TXN_STATE`.
    #[error(
        "producer {producer_id} has a transaction open here, to which the batch does not belong"
    )]
    TransactionIsOpen { producer_id: i64 },
    /// `NOT_LEADER_OR_FOLLOWER`. A transaction begins only once the last one's markers are on the
    /// leaders, so this is how a log looks to a leader that has yet to learn of its successor.
    #[error("the previous transaction of producer {producer_id} has no marker here")]
    MarkerIsMissing { producer_id: i64 },
    /// `KAFKA_STORAGE_ERROR`.
    #[error(transparent)]
    Storage(Arc<Error>),
}
