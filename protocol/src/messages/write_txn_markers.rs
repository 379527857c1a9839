//! WriteTxnMarkers: has partitions record how a transaction ended. Coordinators send it, and so
//! does an operator who aborts a transaction by force.

use crate::{ErrorCode, api::api, wire_structs};

api!(
    WRITE_TXN_MARKERS: WriteTxnMarkersRequest => WriteTxnMarkersResponse,
    versions 0..=2, flexible 1..
);

wire_structs! {
    pub struct WriteTxnMarkersRequest {
        markers: Vec<WritableTxnMarker>,
    }

    pub struct WritableTxnMarker {
        producer_id: i64,
        producer_epoch: i16,
        /// True to commit.
        transaction_result: bool,
        topics: Vec<WritableTxnMarkerTopic>,
        coordinator_epoch: i32,
        transaction_version: i8 [2..],
        /// Ringlog's own, for a marker that keeps its producer's epoch.
        attempt: Option<MarkerAttempt> [2.., tag 1000],
    }

    /// What tells a delayed copy of a marker from the next transaction's.
    pub struct MarkerAttempt {
        /// Of `__transaction_state`.
        coordinator_partition: i32,
        /// It rises within a coordinator's epoch.
        number: i64,
        /// One for each of the marker's partitions, in their order.
        leader_epochs: Vec<i32>,
    }

    pub struct WritableTxnMarkerTopic {
        name: String,
        partition_indexes: Vec<i32>,
    }

    pub struct WriteTxnMarkersResponse {
        markers: Vec<WritableTxnMarkerResult>,
    }

    pub struct WritableTxnMarkerResult {
        producer_id: i64,
        topics: Vec<WritableTxnMarkerTopicResult>,
    }

    pub struct WritableTxnMarkerTopicResult {
        name: String,
        partitions: Vec<WritableTxnMarkerPartitionResult>,
    }

    pub struct WritableTxnMarkerPartitionResult {
        partition_index: i32,
        error_code: ErrorCode,
    }
}
