//! The values of the records in `__consumer_offsets`, in Kafka's formats.

use bytes::Bytes;
use ringlog_protocol::{GroupEpoch, LeaderEpoch, Offset, message, wire_structs};
use uuid::Uuid;

message!(OffsetValue, versions 0..=4, flexible 4..);
message!(ClassicGroupValue, versions 0..=4, flexible 4..);
message!(GroupMetadataValue, versions 0..=0, flexible 0..);
message!(MemberMetadataValue, versions 0..=0, flexible 0..);
message!(TargetAssignmentMetadataValue, versions 0..=0, flexible 0..);
message!(TargetAssignmentMemberValue, versions 0..=0, flexible 0..);
message!(CurrentAssignmentValue, versions 0..=0, flexible 0..);
message!(RegularExpressionValue, versions 0..=0, flexible 0..);

wire_structs! {
    /// Kafka's `OffsetCommitValue`.
    pub struct OffsetValue {
        offset: Offset,
        leader_epoch: LeaderEpoch [3..] = LeaderEpoch::NONE,
        metadata: String,
        commit_timestamp_ms: i64,
        expire_timestamp_ms: i64 [1] = -1,
        topic_id: Uuid [4.., tag 0],
        /// A link brought it from another cluster. The tag is Ringlog's own, far above Kafka's, whose tools skip it.
        is_mirrored: bool [4.., tag 1000],
    }

    /// Kafka's `GroupMetadataValue`: a classic group at the end of a rebalance.
    pub struct ClassicGroupValue {
        protocol_type: String,
        generation: i32,
        protocol: Option<String>,
        leader: Option<String>,
        state_timestamp_ms: i64 [2..] = -1,
        members: Vec<ClassicMemberValue>,
    }

    pub struct ClassicMemberValue {
        member_id: String,
        instance_id: Option<String> [3..],
        client_id: String,
        client_host: String,
        rebalance_timeout_ms: i32 [1..] = -1,
        session_timeout_ms: i32,
        subscription: Bytes,
        assignment: Bytes,
    }

    /// Kafka's `ConsumerGroupMetadataValue`.
    pub struct GroupMetadataValue {
        epoch: GroupEpoch,
        topics_hash: i64 [0.., tag 0],
    }

    /// Kafka's `ConsumerGroupMemberMetadataValue`: what a member has said about itself.
    pub struct MemberMetadataValue {
        instance_id: Option<String>,
        rack_id: Option<String>,
        client_id: String,
        client_host: String,
        topic_names: Vec<String>,
        pattern: Option<String>,
        rebalance_timeout_ms: i32 = -1,
        assignor: Option<String>,
        classic: Option<ClassicMemberMetadata> [0.., tag 0],
    }

    /// Present for a member that speaks the classic protocol.
    pub struct ClassicMemberMetadata {
        session_timeout_ms: i32,
        protocols: Vec<Protocol>,
    }

    /// An assignment strategy that a classic member offers, with its subscription for it.
    pub struct Protocol {
        name: String,
        metadata: Bytes,
    }

    /// Kafka's `ConsumerGroupTargetAssignmentMetadataValue`.
    pub struct TargetAssignmentMetadataValue {
        epoch: GroupEpoch,
        timestamp_ms: i64 [0.., tag 0],
    }

    /// Kafka's `ConsumerGroupTargetAssignmentMemberValue`: what a member is to end up with.
    pub struct TargetAssignmentMemberValue {
        topics: Vec<TargetTopic>,
    }

    pub struct TargetTopic {
        topic_id: Uuid,
        partitions: Vec<i32>,
    }

    /// Kafka's `ConsumerGroupCurrentMemberAssignmentValue`: how far a member is toward its target.
    pub struct CurrentAssignmentValue {
        epoch: GroupEpoch,
        previous_epoch: GroupEpoch,
        state: i8,
        assigned: Vec<AssignedTopic>,
        revoking: Vec<AssignedTopic>,
    }

    pub struct AssignedTopic {
        topic_id: Uuid,
        partitions: Vec<i32>,
        assignment_epochs: Option<Vec<GroupEpoch>> [0.., tag 0],
    }

    /// Kafka's `ConsumerGroupRegularExpressionValue`: the topics that a pattern matches.
    pub struct RegularExpressionValue {
        topics: Vec<String>,
        version: i64,
        timestamp_ms: i64,
    }
}
