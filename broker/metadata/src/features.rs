//! Feature levels, like Kafka's `metadata.version`. A layout that an older Ringlog would misread, on disk or between
//! nodes, is used only once the cluster has agreed on the level that brings it.

use std::fmt;

use ringlog_protocol::codec::{Buffer, Decoder, Encoder};
use ringlog_protocol::{DecodeError, NodeId, Wire, wire_structs};

/// Each level has all the features of those below it. The first release, which states no level, has level 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FeatureLevel(pub i16);

impl FeatureLevel {
    /// Its name among the features in ApiVersions.
    pub const NAME: &str = "ringlog.version";
    /// Brings the write-ahead journal, and the setting `write.caching`.
    pub const JOURNAL: Self = Self(1);
    /// The highest level that this program supports.
    pub const SUPPORTED: Self = Self::JOURNAL;

    pub fn has_journal(self) -> bool {
        self >= Self::JOURNAL
    }
}

wire_structs! {
    /// Raises the cluster's level for good. Every node can read it, since it follows their agreement.
    pub struct FeatureLevelRecord {
        level: FeatureLevel,
    }

    /// The highest level that a node supports.
    pub struct NodeLevel {
        node_id: NodeId,
        level: FeatureLevel,
    }
}

impl fmt::Display for FeatureLevel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl Wire for FeatureLevel {
    fn encode<B: Buffer>(&self, encoder: &mut Encoder<'_, B>) {
        self.0.encode(encoder);
    }

    fn decode(decoder: &mut Decoder<'_>) -> Result<Self, DecodeError> {
        i16::decode(decoder).map(Self)
    }
}
