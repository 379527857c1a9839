//! What a consumer's session asks for, and gets.

use ringlog_metadata::PartitionKey;
use ringlog_protocol::{LeaderEpoch, Offset};
use ringlog_storage::{AbortedTransaction, Log};

use super::part::Wanted;
use crate::payload::Payload;

/// How far a consumer reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// To the high watermark.
    Uncommitted,
    /// To the last stable offset, where the oldest undecided transaction begins.
    Committed,
}

impl Isolation {
    /// From the `isolation_level` of a request.
    pub fn of_level(level: i8) -> Self {
        if level == 1 { Self::Committed } else { Self::Uncommitted }
    }

    #[inline]
    pub fn end_offset(self, log: &Log) -> Offset {
        match self {
            Self::Uncommitted => log.high_watermark(),
            Self::Committed => log.last_stable_offset(log.high_watermark()),
        }
    }
}

/// Where a log began and ended when it was read.
#[derive(Clone, Copy, PartialEq)]
pub struct Ends {
    pub high_watermark: Offset,
    pub last_stable_offset: Offset,
    pub log_start_offset: Offset,
}

impl Ends {
    #[inline]
    pub(crate) fn of(log: &Log) -> Self {
        Self {
            high_watermark: log.high_watermark(),
            last_stable_offset: Isolation::Committed.end_offset(log),
            log_start_offset: log.start_offset(),
        }
    }

    /// How far a consumer could read.
    pub fn readable(&self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::Uncommitted => self.high_watermark,
            Isolation::Committed => self.last_stable_offset,
        }
    }

    /// Whether a read at `offset` would have found nothing, and no error.
    pub fn is_at(&self, offset: Offset, isolation: Isolation) -> bool {
        offset == self.readable(isolation) && offset >= self.log_start_offset
    }
}

/// What a consumer wants of one partition.
#[derive(Clone, Copy)]
pub struct ReadRequest {
    pub key: PartitionKey,
    pub leader_epoch: LeaderEpoch,
    pub offset: Offset,
    pub max_bytes: usize,
    pub isolation: Isolation,
    pub rank: u64,
    /// What the connection knows the partition by.
    pub slot: usize,
}

pub struct ReadResult {
    pub ends: Ends,
    pub payload: Payload,
    /// The transactions in the payload whose records a reader of committed ones has to drop.
    pub aborted: Vec<AbortedTransaction>,
    /// What counts toward the fetch's minimum. It exceeds the payload where that was cut short by
    /// the end of a segment or of a batch, since waiting would not make it longer.
    pub available_bytes: usize,
    /// How many offsets the payload takes its reader past; 0 while metrics are off.
    pub offset_count: u64,
}

impl Wanted for ReadRequest {
    type Found = ReadResult;

    const READS_AHEAD: bool = true;

    fn key(&self) -> PartitionKey {
        self.key
    }

    fn rank(&self) -> u64 {
        self.rank
    }

    fn moves_reader(found: &ReadResult) -> bool {
        found.available_bytes > 0
    }
}
