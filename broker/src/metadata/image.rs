//! The cluster's metadata at one moment. An image changes only by having records applied to it, live and at
//! start-up alike. Its maps are persistent, so a copy costs nothing and a change costs only what it touches.

use std::sync::Arc;

use uuid::Uuid;

use super::id::id_text;
use super::records::{
    ClusterRecord, ConfigRecord, PartitionRecord, PartitionsRecord, Record, TopicRecord,
};
use super::records::{NodeConfigRecord, ProducerIdsRecord, Scope, TopicConfigRecord};
use crate::config::{BrokerConfig, Layers, Properties, TopicConfig};
use crate::datadir::TopicIdentity;

/// The topic in which consumer groups keep their offsets and membership.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

type Map<K, V> =
    imbl::GenericHashMap<K, V, foldhash::fast::RandomState, imbl::shared_ptr::DefaultSharedPtr>;

#[derive(Debug, Clone)]
pub struct Topic {
    pub name: Arc<str>,
    pub id: Uuid,
    /// How many topics were created before this one, deleted ones included.
    pub ordinal: u64,
    pub partitions: Vec<Partition>,
    /// The settings given to this topic itself.
    pub overrides: Properties,
    /// The settings in force on this node.
    pub config: Arc<TopicConfig>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Partition {
    pub leader: i32,
    pub leader_epoch: i32,
    pub replicas: Vec<i32>,
    pub isr: Vec<i32>,
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<&Partition> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    /// The numbers of its partitions.
    pub fn indexes(&self) -> std::ops::Range<i32> {
        0..self.partitions.len() as i32
    }

    /// Whether the broker itself writes this topic.
    pub fn is_internal(&self) -> bool {
        &*self.name == OFFSETS_TOPIC
    }

    pub fn identity(&self) -> TopicIdentity<'_> {
        TopicIdentity { name: &self.name, id: self.id }
    }
}

#[derive(Debug, Clone)]
pub struct Image {
    /// The node that holds this image, whose own settings lie beneath the dynamic ones.
    node: Arc<BrokerConfig>,
    cluster_id: Uuid,
    by_id: Map<Uuid, Arc<Topic>>,
    by_name: Map<Arc<str>, Arc<Topic>>,
    /// The topics that have a `.` or a `_` in their names, by [`collision_key`].
    by_collision_key: Map<String, Uuid>,
    partition_count: usize,
    next_ordinal: u64,
    dynamic: imbl::OrdMap<Scope, Properties>,
    /// Shared by all the topics that have no settings of their own.
    default_config: Arc<TopicConfig>,
    /// No producer id at or above this has been given out.
    producer_id_limit: i64,
}

/// A record that does not follow from those before it.
#[derive(Debug, thiserror::Error)]
#[error("a record names the topic id {0}, which does not exist")]
pub struct UnknownTopic(Uuid);

impl Image {
    pub(super) fn empty(node: Arc<BrokerConfig>) -> Self {
        Self {
            default_config: Arc::new(TopicConfig::new(&node, &Layers::of_file(&node.properties))),
            node,
            cluster_id: Uuid::nil(),
            by_id: Map::default(),
            by_name: Map::default(),
            by_collision_key: Map::default(),
            partition_count: 0,
            next_ordinal: 0,
            dynamic: imbl::OrdMap::new(),
            producer_id_limit: 0,
        }
    }

    pub fn cluster_id(&self) -> Uuid {
        self.cluster_id
    }

    /// The cluster's id as Kafka's clients and tools know it.
    pub fn cluster_id_text(&self) -> String {
        id_text(self.cluster_id)
    }

    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name)
    }

    pub fn topic_by_id(&self, id: Uuid) -> Option<&Arc<Topic>> {
        self.by_id.get(&id)
    }

    /// Every topic, in no particular order.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.by_id.values()
    }

    /// The settings that were changed on the running cluster for `scope`.
    pub fn dynamic_settings(&self, scope: Scope) -> Option<&Properties> {
        self.dynamic.get(&scope)
    }

    /// Everything that decides a setting on this node, with a topic's own settings on top if they are given.
    pub fn layers<'a>(&'a self, topic: Option<&'a Properties>) -> Layers<'a> {
        Layers {
            topic,
            node: self.dynamic_settings(Scope::Node(self.node.node_id)),
            cluster: self.dynamic_settings(Scope::Cluster),
            file: Some(&self.node.properties),
        }
    }

    pub(super) fn node(&self) -> &Arc<BrokerConfig> {
        &self.node
    }

    pub(super) fn partition_count(&self) -> usize {
        self.partition_count
    }

    pub(super) fn next_ordinal(&self) -> u64 {
        self.next_ordinal
    }

    pub(super) fn producer_id_limit(&self) -> i64 {
        self.producer_id_limit
    }

    /// The topic whose name differs from `name` only by a `.` for a `_` or the reverse.
    pub(super) fn colliding_topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topic_by_id(*self.by_collision_key.get(&collision_key(name)?)?)
    }

    pub(super) fn apply(&mut self, record: &Record) -> Result<(), UnknownTopic> {
        match record {
            Record::Cluster(record) => {
                self.cluster_id = record.id;
                self.next_ordinal = record.next_ordinal.cast_unsigned();
            }
            Record::Topic(record) => {
                let overrides = properties(&record.settings);
                let ordinal = record.ordinal.cast_unsigned();
                self.next_ordinal = self.next_ordinal.max(ordinal + 1);
                self.insert(Topic {
                    name: record.name.as_str().into(),
                    id: record.id,
                    ordinal,
                    partitions: record.partitions.iter().map(Partition::from).collect(),
                    config: self.resolve(&overrides),
                    overrides,
                });
            }
            Record::RemoveTopic(record) => drop(self.remove(record.id)?),
            Record::Partitions(PartitionsRecord { topic_id, added }) => {
                let mut topic = Arc::unwrap_or_clone(self.remove(*topic_id)?);
                topic.partitions.extend(added.iter().map(Partition::from));
                self.insert(topic);
            }
            Record::TopicConfig(TopicConfigRecord { topic_id, settings }) => {
                let topic = Arc::unwrap_or_clone(self.remove(*topic_id)?);
                let overrides = properties(settings);
                self.insert(Topic { config: self.resolve(&overrides), overrides, ..topic });
            }
            Record::NodeConfig(record) => {
                self.set_dynamic(record.scope(), properties(&record.settings))
            }
            Record::ProducerIds(record) => self.producer_id_limit = record.limit,
        }
        Ok(())
    }

    /// The fewest records that build this image from an empty one.
    pub(super) fn snapshot(&self) -> Vec<Record> {
        let mut records = vec![
            Record::Cluster(ClusterRecord {
                id: self.cluster_id,
                next_ordinal: self.next_ordinal.cast_signed(),
            }),
            Record::ProducerIds(ProducerIdsRecord { limit: self.producer_id_limit }),
        ];
        let dynamic =
            self.dynamic.iter().map(|(scope, settings)| NodeConfigRecord::new(*scope, settings));
        records.extend(dynamic.map(Record::NodeConfig));
        records.extend(self.topics().map(|topic| {
            Record::Topic(TopicRecord {
                id: topic.id,
                name: topic.name.to_string(),
                ordinal: topic.ordinal.cast_signed(),
                partitions: topic.partitions.iter().map(PartitionRecord::from).collect(),
                settings: ConfigRecord::list(&topic.overrides),
            })
        }));
        records
    }

    fn set_dynamic(&mut self, scope: Scope, settings: Properties) {
        self.dynamic.insert(scope, settings);
        self.default_config = Arc::new(TopicConfig::new(&self.node, &self.layers(None)));
        for topic in self.by_id.clone().values() {
            let topic =
                Arc::new(Topic { config: self.resolve(&topic.overrides), ..Topic::clone(topic) });
            self.by_name.insert(Arc::clone(&topic.name), Arc::clone(&topic));
            self.by_id.insert(topic.id, topic);
        }
    }

    fn resolve(&self, overrides: &Properties) -> Arc<TopicConfig> {
        if overrides.is_empty() {
            return Arc::clone(&self.default_config);
        }
        Arc::new(TopicConfig::new(&self.node, &self.layers(Some(overrides))))
    }

    fn insert(&mut self, topic: Topic) {
        let topic = Arc::new(topic);
        self.partition_count += topic.partitions.len();
        if let Some(key) = collision_key(&topic.name) {
            self.by_collision_key.insert(key, topic.id);
        }
        self.by_name.insert(Arc::clone(&topic.name), Arc::clone(&topic));
        self.by_id.insert(topic.id, topic);
    }

    fn remove(&mut self, id: Uuid) -> Result<Arc<Topic>, UnknownTopic> {
        let topic = self.by_id.remove(&id).ok_or(UnknownTopic(id))?;
        self.by_name.remove(&topic.name);
        if let Some(key) = collision_key(&topic.name) {
            self.by_collision_key.remove(&key);
        }
        self.partition_count -= topic.partitions.len();
        Ok(topic)
    }
}

/// Metric names cannot tell `.` from `_`, so Kafka lets only one of two such topics exist.
fn collision_key(name: &str) -> Option<String> {
    name.contains(['.', '_']).then(|| name.replace('.', "_"))
}

fn properties(settings: &[ConfigRecord]) -> Properties {
    settings.iter().map(|setting| (setting.name.clone(), setting.value.clone())).collect()
}

impl From<&PartitionRecord> for Partition {
    fn from(record: &PartitionRecord) -> Self {
        let PartitionRecord { leader, leader_epoch, replicas, isr } = record.clone();
        Self { leader, leader_epoch, replicas, isr }
    }
}

impl From<&Partition> for PartitionRecord {
    fn from(partition: &Partition) -> Self {
        let Partition { leader, leader_epoch, replicas, isr } = partition.clone();
        Self { leader, leader_epoch, replicas, isr }
    }
}
