//! The id of a quorum member. As with KRaft's replica key, a member is a node together with its disk. A node that has
//! lost its disk is thus a new member, and inherits neither the vote nor the acknowledgements of the old one.

use ringlog_protocol::codec::{Buffer, Decoder, Encoder};
use ringlog_protocol::{DecodeError, NodeId, Wire};
use uuid::Uuid;

/// Raft's id for a member: the node's id in the upper half, and part of its disk's id in the lower.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct MemberId(pub(super) u64);

impl MemberId {
    pub fn new(node_id: NodeId, disk: Uuid) -> Self {
        // Never zero, which stands for any disk, and in raft for no member.
        Self(Self::any_disk(node_id).0 | u64::from(disk.as_fields().0.max(1)))
    }

    /// Addresses a node whose disk is not known.
    pub(crate) fn any_disk(node_id: NodeId) -> Self {
        Self(u64::from(node_id.0.cast_unsigned()) << 32)
    }

    pub fn node_id(self) -> NodeId {
        NodeId((self.0 >> 32) as i32)
    }
}

impl Wire for MemberId {
    fn encode<B: Buffer>(&self, encoder: &mut Encoder<'_, B>) {
        self.0.cast_signed().encode(encoder);
    }

    fn decode(decoder: &mut Decoder<'_>) -> Result<Self, DecodeError> {
        Ok(Self(i64::decode(decoder)?.cast_unsigned()))
    }
}
