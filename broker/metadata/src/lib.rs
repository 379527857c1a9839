//! The cluster's metadata: brokers, topics, partitions, settings, ACLs, users, quotas and mirror links. The controller
//! decides changes as records, the quorum replicates them, and shards read the immutable [`Image`] that results.
//! Nothing here knows of shards or sockets.

mod alter_partition;
mod broker;
mod client_quotas;
mod config_record;
mod delta;
mod features;
pub mod id;
mod image;
mod index;
mod link;
mod links;
mod loss;
mod merge_checkpoint;
mod partition;
pub mod records;
mod replica_sets;
mod report;
mod topic;
mod users;

pub use alter_partition::{EPOCH_RUNS_MAX, EpochRun, IsrMember, IsrProposal};
pub use broker::{Broker, Endpoint};
pub use client_quotas::{ClientQuotaRecord, ClientQuotas, QuotaEntity, QuotaType, Rates};
pub use delta::ImageDelta;
pub use features::{FeatureLevel, NodeLevel};
pub use id::id_text;
pub use image::{DefaultMinIsr, Image};
pub use link::{
    LINEAGE_SETTING, Link, LinkMode, LinkState, Notice, NoticeKind, Promotion, SourceSetting,
    SourceTopic,
};
pub use links::{ENCRYPTED, MAX_NOTICES_PER_LINK, is_encrypted};
pub use loss::{OffsetRange, OffsetRanges, RANGES_MAX, coalesced};
pub use merge_checkpoint::{MergeCheckpoint, MergeCheckpointRecord, MergePosition};
pub use partition::{NO_LEADER, PartitionKey, PartitionState, Partitions};
pub use records::Scope;
pub use report::report;
pub use topic::{INTERNAL_TOPICS, OFFSETS_TOPIC, TRANSACTIONS_TOPIC, Topic};
pub use users::Users;
