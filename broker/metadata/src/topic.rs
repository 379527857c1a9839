//! A topic as an image holds it, and the topics that the broker keeps for itself.

use std::sync::Arc;

use ringlog_config::{Properties, TopicConfig};
use ringlog_datadir::TopicIdentity;
use uuid::Uuid;

use super::{MergeCheckpoint, PartitionKey, PartitionState, Partitions, SourceTopic};

/// The topic in which consumer groups keep their offsets and membership.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// The topic in which transaction coordinators keep their state.
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";

/// The topics that the broker itself writes.
pub const INTERNAL_TOPICS: [&str; 2] = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC];

#[derive(Debug, Clone)]
pub struct Topic {
    pub name: Arc<str>,
    pub id: Uuid,
    /// How many topics were created before this one, deleted ones included.
    pub ordinal: u64,
    pub partitions: Partitions,
    /// The settings given to this topic itself.
    pub overrides: Properties,
    /// Its `min.insync.replicas` where neither it nor a broker sets one.
    pub default_min_isr: i32,
    /// The settings in force on this node.
    pub config: Arc<TopicConfig>,
    /// The topics that are mirrored into this one: one in exact mode, and one for each link in merge mode.
    pub source_topics: Arc<[SourceTopic]>,
    /// The merge checkpoint of each partition, for as long as links merge into the topic.
    pub merge_checkpoints: imbl::OrdMap<i32, MergeCheckpoint>,
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<&PartitionState> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    /// The numbers of its partitions.
    pub fn indexes(&self) -> std::ops::Range<i32> {
        0..self.partitions.len() as i32
    }

    pub fn key(&self, index: i32) -> PartitionKey {
        PartitionKey { topic_id: self.id, index }
    }

    pub fn keys(&self) -> impl Iterator<Item = PartitionKey> {
        self.indexes().map(|index| self.key(index))
    }

    /// Whether the broker itself writes this topic.
    pub fn is_internal(&self) -> bool {
        INTERNAL_TOPICS.contains(&&*self.name)
    }

    /// Whether only links may write it.
    pub fn is_read_only(&self) -> bool {
        !self.source_topics.is_empty()
    }

    pub fn origin(&self, link_id: Uuid) -> Option<&SourceTopic> {
        self.source_topics.iter().find(|origin| origin.link_id == link_id)
    }

    pub fn identity(&self) -> TopicIdentity<'_> {
        TopicIdentity { name: &self.name, id: self.id }
    }
}
