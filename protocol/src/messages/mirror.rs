//! Ringlog's own APIs for mirroring. The first three serve `ringlog mirror`; the others go from node to node.

use uuid::Uuid;

use super::link::{AlterLink, Link, LinkCommandResult, Notice};
use crate::api::api;
use crate::{ErrorCode, NodeId, Offset, ProducerEpoch, wire_structs};

api!(ADD_LINK: AddLinkRequest => AddLinkResponse, versions 0..=0, flexible 0..);
api!(ALTER_LINK: AlterLinkRequest => AlterLinkResponse, versions 0..=0, flexible 0..);
api!(DESCRIBE_LINKS: DescribeLinksRequest => DescribeLinksResponse, versions 0..=0, flexible 0..);
api!(INSPECT_LINKS: InspectLinksRequest => InspectLinksResponse, versions 0..=0, flexible 0..);
api!(MIRROR_OFFSETS: MirrorOffsetsRequest => MirrorOffsetsResponse, versions 0..=0, flexible 0..);

wire_structs! {
    pub struct AddLinkRequest {
        link: Link,
    }

    pub struct AddLinkResponse {
        result: LinkCommandResult,
        /// The topics here that the link feeds from the start.
        topics: Vec<String>,
    }

    pub struct AlterLinkRequest {
        change: AlterLink,
    }

    pub struct AlterLinkResponse {
        result: LinkCommandResult,
    }

    pub struct DescribeLinksRequest {
        /// Null for all.
        name: Option<String>,
    }

    pub struct DescribeLinksResponse {
        error_code: ErrorCode,
        /// In the order of their names.
        links: Vec<LinkStatus>,
    }

    pub struct LinkStatus {
        /// Without the source's settings.
        link: Link,
        /// In the order of their topics and numbers.
        partitions: Vec<MirrorPartitionStatus>,
        /// Those that hold now, and may pass.
        problems: Vec<Notice>,
        /// Those that are stored.
        notices: Vec<Notice>,
        notices_dropped: i64,
        /// The groups that have offsets in the link's topics at the source, and whose offsets do not follow.
        unfollowed_groups: Vec<String> [0.., tag 0],
    }

    /// Where one partition's copy stands, in the source's offsets. A figure that is not known is -1.
    pub struct MirrorPartitionStatus {
        topic: String,
        topic_id: Uuid,
        source_topic: String,
        partition: i32,
        source_end_offset: Offset = Offset::NONE,
        copied_offset: Offset = Offset::NONE,
        lag_ms: i64 = -1,
        has_problem: bool,
        is_verified: bool,
        is_halted: bool,
        is_sealed: bool,
        open_transactions: i32 [0.., tag 0] = -1,
    }

    /// What one node knows of links beyond the metadata.
    pub struct InspectLinksRequest {
        link_ids: Vec<Uuid>,
        /// Asks its planners to look at their sources now, in place of asking its partitions.
        asks_planners: bool,
        asks_outcomes: bool [0.., tag 0],
    }

    pub struct InspectLinksResponse {
        error_code: ErrorCode,
        copies: Vec<MirrorPartitionReport>,
        planner_reports: Vec<PlannerReport>,
    }

    pub struct MirrorPartitionReport {
        link_id: Uuid,
        topic_id: Uuid,
        partition: i32,
        source_end_offset: Offset,
        copied_offset: Offset,
        lag_ms: i64,
        is_verified: bool,
        is_sealed: bool,
        problem: Option<Notice>,
        open_transactions: i32 [0.., tag 0] = -1,
        /// Whether the log here has records of this source.
        has_records: bool [0.., tag 1],
        /// How long ago the source's topic was last known to be the one that was copied, if it is verified.
        verified_age_ms: i64 [0.., tag 2] = -1,
        /// If they were asked for.
        outcomes: Vec<TransactionOutcome> [0.., tag 3],
    }

    /// How a producer's first transaction after an interruption ended in one partition.
    pub struct TransactionOutcome {
        /// As the copy has it.
        producer_id: i64,
        /// Of the records.
        producer_epoch: ProducerEpoch,
        marker_epoch: ProducerEpoch,
        committed: bool,
    }

    /// What a link's planner last saw.
    pub struct PlannerReport {
        link_id: Uuid,
        source_ends: Vec<SourceEnd>,
        problems: Vec<Notice>,
        unfollowed_groups: Vec<String> [0.., tag 0],
    }

    pub struct SourceEnd {
        /// Of the topic here.
        topic_id: Uuid,
        partition: i32,
        offset: Offset,
    }

    pub struct MirrorOffsetsRequest {
        link_id: Uuid,
        /// The node that sends it.
        planner_id: NodeId,
        groups: Vec<GroupOffsets>,
    }

    pub struct GroupOffsets {
        group_id: String,
        offsets: Vec<GroupOffset>,
    }

    pub struct GroupOffset {
        topic_id: Uuid,
        partition: i32,
        offset: Offset,
        metadata: String,
    }

    pub struct MirrorOffsetsResponse {
        /// One for each group, in order. `NON_EMPTY_GROUP` says that it is active, and was left alone.
        error_codes: Vec<ErrorCode>,
    }
}

impl MirrorPartitionStatus {
    /// It counts offsets, so the gaps of a compacted topic and the markers of transactions count as records.
    pub fn lag_records(&self) -> Option<i64> {
        let is_known =
            self.source_end_offset.is_known() && self.copied_offset.is_known() && !self.is_halted;
        is_known.then(|| (self.source_end_offset - self.copied_offset).max(0))
    }
}
