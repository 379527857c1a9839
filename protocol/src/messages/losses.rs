//! Ringlog's own APIs about lost records: asking another replica for them, listing those that no replica has, and
//! acknowledging that.

use std::ops::Range;

use bytes::Bytes;
use uuid::Uuid;

use crate::api::api;
use crate::{ErrorCode, LeaderEpoch, Offset, wire_structs};

api!(FETCH_MISSING: FetchMissingRequest => FetchMissingResponse, versions 0..=0, flexible 0..);
api!(DESCRIBE_LOSSES: DescribeLossesRequest => DescribeLossesResponse, versions 0..=0, flexible 0..);
api!(ACKNOWLEDGE_LOSSES: AcknowledgeLossesRequest => AcknowledgeLossesResponse, versions 0..=0, flexible 0..);

wire_structs! {
    pub struct OffsetRange {
        start_offset: Offset,
        /// The first offset after the range.
        end_offset: Offset,
    }

    /// From a replica that has lost records, to any other replica of the partition.
    pub struct FetchMissingRequest {
        topic_id: Uuid,
        partition: i32,
        offsets: OffsetRange,
        /// The leader epoch of the first missing record.
        first_epoch: LeaderEpoch = LeaderEpoch::NONE,
        /// How far the sender is sure that epoch to have lasted.
        first_epoch_end_offset: Offset,
        /// The leader epoch of the sender's first record after them.
        next_epoch: LeaderEpoch = LeaderEpoch::NONE,
        high_watermark: Offset,
        /// The partition's leader epoch, as the sender knows it.
        leader_epoch: LeaderEpoch = LeaderEpoch::NONE,
        /// The leader epochs of the sender's records after the missing ones, the latest first.
        later_epochs: Vec<LeaderEpoch> [0.., tag 0],
    }

    pub struct FetchMissingResponse {
        error_code: ErrorCode,
        /// The leader epoch in which the replica leads, or -1.
        leader_epoch: LeaderEpoch = LeaderEpoch::NONE,
        /// All below it has been deleted, from a log that the sender's is known to agree with.
        deleted_offset: Offset = Offset::NONE,
        /// The first part of what was asked for that the replica has; empty if it has none.
        offsets: OffsetRange,
        /// All its batches there.
        records: Bytes,
        /// Changes when the replica may have something else to offer.
        log_digest: i32 [0.., tag 0],
    }

    pub struct DescribeLossesRequest {}

    pub struct DescribeLossesResponse {
        error_code: ErrorCode,
        partitions: Vec<PartitionLosses>,
    }

    pub struct PartitionLosses {
        topic: String,
        partition: i32,
        losses: Vec<OffsetRange>,
    }

    /// Names the losses, so that none is acknowledged unseen.
    pub struct AcknowledgeLossesRequest {
        partitions: Vec<PartitionLosses>,
    }

    pub struct AcknowledgeLossesResponse {
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}

impl OffsetRange {
    pub fn offsets(&self) -> Range<Offset> {
        self.start_offset..self.end_offset
    }
}

impl From<Range<Offset>> for OffsetRange {
    fn from(offsets: Range<Offset>) -> Self {
        Self { start_offset: offsets.start, end_offset: offsets.end }
    }
}
