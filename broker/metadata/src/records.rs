//! The records of the metadata log. Each states a result and leaves nothing to decide, so every node that applies the
//! same records in the same order reaches the same image. Each kind has its own version, and can gain tagged fields
//! without a new one.

use ringlog_authorizer::Acl;
use ringlog_config::Properties;
use ringlog_protocol::messages::create_acls::AclCreation;
use ringlog_protocol::{DecodeError, Message, NodeId, message, wire_structs};
use uuid::Uuid;

use super::client_quotas::ClientQuotaRecord;
use super::merge_checkpoint::MergeCheckpointRecord;
use super::{Broker, Link, NodeLevel, PartitionKey, PartitionState};

pub use super::config_record::ConfigRecord;
pub use super::features::FeatureLevelRecord;
pub use super::links::{NoticesRecord, RemoveLinkRecord, SourceTopicsRecord};
pub use super::users::{DecoyKeyRecord, UserRecord};

wire_structs! {
    /// The first record of a cluster, and the last of every snapshot. It also stores each change to `nodes_ahead`.
    pub struct ClusterRecord {
        id: Uuid,
        /// The ordinal of the next topic. It cannot be derived from the topics if the newest was deleted.
        next_ordinal: i64,
        /// The version of the image that this record completes.
        version: i64,
        /// The nodes that support more than the agreed feature level.
        nodes_ahead: Vec<NodeLevel> [0.., tag 0],
    }

    pub struct TopicRecord {
        id: Uuid,
        name: String,
        ordinal: i64,
        partitions: Vec<PartitionState>,
        settings: Vec<ConfigRecord>,
        /// Its `min.insync.replicas` where nobody sets one. Topics of data format 2 have 1.
        default_min_isr: i32 [0.., tag 7] = 1,
    }

    /// Replaces the state of one partition.
    pub struct PartitionRecord {
        topic_id: Uuid,
        index: i32,
        state: PartitionState,
    }

    pub struct RemoveBrokerRecord {
        id: NodeId,
    }

    pub struct RemoveTopicRecord {
        id: Uuid,
    }

    pub struct PartitionsRecord {
        topic_id: Uuid,
        added: Vec<PartitionState>,
    }

    /// Replaces all of a topic's own settings.
    pub struct TopicConfigRecord {
        topic_id: Uuid,
        settings: Vec<ConfigRecord>,
    }

    /// Replaces all the dynamic settings of one scope.
    pub struct NodeConfigRecord {
        /// -1 for the whole cluster.
        node_id: NodeId,
        settings: Vec<ConfigRecord>,
    }

    /// Adds or removes one ACL. Its version is the first in which an ACL has a pattern type.
    pub struct AclRecord {
        acl: AclCreation,
        is_present: bool,
    }

    /// Producer ids below `limit` may have been given out, and are never given out after a restart.
    pub struct ProducerIdsRecord {
        limit: i64,
    }
}

/// Why stored bytes with a valid checksum cannot be decoded as records.
#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error("a record is of the unknown kind {0}")]
    UnknownKind(u8),
    #[error(transparent)]
    Undecodable(#[from] DecodeError),
}

macro_rules! records {
    (@declare $type:ty, $version:literal) => {
        message!($type, versions 0..=$version, flexible 0..);
    };
    // Only the crate of a type can give it its versions.
    (@declare $type:ty, $version:literal, protocol) => {};
    ($($kind:literal: $variant:ident($type:ty), version $version:literal $(in $home:ident)?;)+) => {
        #[derive(Debug, Clone, PartialEq, Eq)]
        pub enum Record {
            $($variant($type),)+
        }

        $(records!(@declare $type, $version $(, $home)?);)+

        impl Record {
            fn to_parts(&self) -> (u8, bytes::Bytes) {
                match self {
                    $(Self::$variant(record) => ($kind, record.to_versioned_bytes($version)),)+
                }
            }

            fn from_parts(kind: u8, body: &[u8]) -> Result<Self, RecordError> {
                match kind {
                    $($kind => Ok(Self::$variant(<$type>::from_versioned_bytes(body)?.1)),)+
                    _ => Err(RecordError::UnknownKind(kind)),
                }
            }
        }
    };
}

// These numbers are stored, and so are never changed or used again.
records! {
    0: Cluster(ClusterRecord), version 0;
    1: Topic(TopicRecord), version 0;
    2: RemoveTopic(RemoveTopicRecord), version 0;
    3: Partitions(PartitionsRecord), version 0;
    4: TopicConfig(TopicConfigRecord), version 0;
    5: NodeConfig(NodeConfigRecord), version 0;
    6: ProducerIds(ProducerIdsRecord), version 0;
    7: Partition(PartitionRecord), version 0;
    8: Broker(Broker), version 0;
    9: RemoveBroker(RemoveBrokerRecord), version 0;
    10: User(UserRecord), version 0;
    11: DecoyKey(DecoyKeyRecord), version 0;
    12: ClientQuota(ClientQuotaRecord), version 0;
    14: Acl(AclRecord), version 1;
    16: Link(Link), version 0 in protocol;
    17: RemoveLink(RemoveLinkRecord), version 0;
    18: SourceTopics(SourceTopicsRecord), version 0;
    19: Notices(NoticesRecord), version 0;
    22: MergeCheckpoint(MergeCheckpointRecord), version 0;
    23: FeatureLevel(FeatureLevelRecord), version 0;
}

impl Record {
    /// Whether the record needs free disk space. Other records are exempt, since they free space or keep writes going.
    pub fn adds_partitions(&self) -> bool {
        matches!(self, Self::Topic(_) | Self::Partitions(_))
    }
}

/// Each record as its kind, its length and its versioned body.
pub fn encode(records: &[Record]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for record in records {
        let (kind, body) = record.to_parts();
        bytes.push(kind);
        bytes.extend(
            u32::try_from(body.len()).expect("a topic's partitions are limited").to_be_bytes(),
        );
        bytes.extend(body);
    }
    bytes
}

pub fn decode(mut bytes: &[u8]) -> Result<Vec<Record>, RecordError> {
    let mut records = Vec::new();
    while !bytes.is_empty() {
        let (kind, body) = take_parts(&mut bytes).ok_or(DecodeError::Truncated)?;
        records.push(Record::from_parts(kind, body)?);
    }
    Ok(records)
}

fn take_parts<'a>(bytes: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let (&kind, rest) = bytes.split_first()?;
    let (length, rest) = rest.split_first_chunk()?;
    let (body, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    *bytes = rest;
    Some((kind, body))
}

/// Lets `edit` change the links among encoded records. No other record is decoded, or changes by a byte.
pub fn edit_links(encoded: &mut bytes::Bytes, mut edit: impl FnMut(&mut Link)) {
    let (link_kind, _) = Record::Link(Link::default()).to_parts();
    let (mut edited, mut copied, mut rest) = (Vec::new(), 0, &encoded[..]);
    while let (start, Some((kind, body))) = (encoded.len() - rest.len(), take_parts(&mut rest)) {
        if kind == link_kind
            && let Ok(Record::Link(mut link)) = Record::from_parts(kind, body)
        {
            edit(&mut link);
            edited.extend_from_slice(&encoded[copied..start]);
            edited.extend(encode(&[Record::Link(link)]));
            copied = encoded.len() - rest.len();
        }
    }
    if copied > 0 {
        edited.extend_from_slice(&encoded[copied..]);
        *encoded = edited.into();
    }
}

impl PartitionRecord {
    pub fn key(&self) -> PartitionKey {
        PartitionKey { topic_id: self.topic_id, index: self.index }
    }
}

impl AclRecord {
    pub fn new(acl: &Acl, is_present: bool) -> Self {
        Self { acl: acl.into(), is_present }
    }
}

/// Which nodes a set of dynamic settings is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Cluster,
    Node(NodeId),
}

impl NodeConfigRecord {
    pub fn new(scope: Scope, settings: &Properties) -> Self {
        let node_id = match scope {
            Scope::Cluster => NodeId::NONE,
            Scope::Node(id) => id,
        };
        Self { node_id, settings: ConfigRecord::list(settings) }
    }

    pub fn scope(&self) -> Scope {
        if self.node_id.is_known() { Scope::Node(self.node_id) } else { Scope::Cluster }
    }
}
