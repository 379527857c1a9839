//! What consumers put in the opaque byte fields of JoinGroup and SyncGroup. Write them with
//! [`Message::to_versioned_bytes`], and read them with [`decode`].

use bytes::Bytes;

use crate::{DecodeError, Message, codec, message, wire_structs};

/// The `protocol_type` of groups whose members exchange these messages.
pub const PROTOCOL_TYPE: &str = "consumer";

message!(ConsumerProtocolSubscription, versions 0..=3);
message!(ConsumerProtocolAssignment, versions 0..=3);

wire_structs! {
    pub struct ConsumerProtocolSubscription {
        topics: Vec<String>,
        user_data: Option<Bytes>,
        owned_partitions: Vec<TopicPartition> [1..],
        generation_id: i32 [2..] = -1,
        rack_id: Option<String> [3..],
    }

    pub struct ConsumerProtocolAssignment {
        assigned_partitions: Vec<TopicPartition>,
        user_data: Option<Bytes>,
    }

    pub struct TopicPartition {
        topic: String,
        partitions: Vec<i32>,
    }
}

/// Reads a subscription or an assignment, with the version that it was read as. New versions only
/// add fields at the end, so one from a newer client is read as the newest known here.
pub fn decode<M: Message>(input: &[u8]) -> Result<(i16, M), DecodeError> {
    let (version, body) = codec::split_version(input)?;
    let version = version.min(*M::VERSIONS.end());
    Ok((version, M::read_from(body, version)?))
}
