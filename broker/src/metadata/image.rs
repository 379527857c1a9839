//! The cluster's metadata at one moment. An image changes only by having records applied to it, live and at
//! start-up alike. Its maps are persistent, so a copy costs nothing and a change costs only what it touches.

use std::sync::Arc;

use uuid::Uuid;

use super::bookmark::BookmarkRecord;
use super::client_quotas::ClientQuotas;
use super::id::id_text;
use super::index::Index;
use super::links::{Links, OriginsRecord};
use super::records::{AclRecord, NodeConfigRecord, ProducerIdsRecord, Scope, TopicConfigRecord};
use super::records::{ClusterRecord, ConfigRecord, PartitionsRecord, Record, TopicRecord};
use super::users::Users;
use super::{Broker, Origin, Partition, PartitionKey, Topic};
use crate::access::{Acl, AclError, Acls, Asker, Filter, Operations, Resource};
use crate::config::{BrokerConfig, Layers, Properties, Throttle, TopicConfig};

const MIN_ISR_SETTING: &str = "min.insync.replicas";

type Map<K, V> =
    imbl::GenericHashMap<K, V, foldhash::fast::RandomState, imbl::shared_ptr::DefaultSharedPtr>;

#[derive(Debug, Clone)]
pub struct Image {
    /// The node that holds this image, whose own settings lie beneath the dynamic ones.
    node: Arc<BrokerConfig>,
    cluster_id: Uuid,
    version: i64,
    brokers: imbl::OrdMap<i32, Arc<Broker>>,
    index: Index,
    by_id: Map<Uuid, Arc<Topic>>,
    by_name: Map<Arc<str>, Arc<Topic>>,
    /// The topics that have a `.` or a `_` in their names, by [`collision_key`].
    by_collision_key: Map<String, Uuid>,
    partition_count: usize,
    next_ordinal: u64,
    dynamic: imbl::OrdMap<Scope, Properties>,
    /// Shared by all the topics that have no settings of their own.
    default_config: Arc<TopicConfig>,
    throttle: Throttle,
    /// The strictest `min.insync.replicas` that any broker has, which is the same on every node.
    default_min_isr: i32,
    /// No producer id at or above this has been given out.
    producer_id_limit: i64,
    links: Links,
    acls: Acls,
    users: Users,
    client_quotas: ClientQuotas,
}

/// A record that does not follow from those before it.
#[derive(Debug, thiserror::Error)]
pub enum Misfit {
    #[error("a record names the topic id {0}, or a partition of it, that does not exist")]
    UnknownTopic(Uuid),
    #[error("a record holds an ACL that this version cannot enforce: {0}")]
    Acl(#[from] AclError),
}
use Misfit::UnknownTopic;

impl Image {
    pub(crate) fn empty(node: Arc<BrokerConfig>) -> Self {
        Self {
            default_config: Arc::new(TopicConfig::new(&node, &Layers::of_file(&node.properties))),
            throttle: Throttle::new(&Layers::of_file(&node.properties)),
            node,
            cluster_id: Uuid::nil(),
            version: 0,
            brokers: imbl::OrdMap::new(),
            index: Index::default(),
            default_min_isr: 1,
            by_id: Map::default(),
            by_name: Map::default(),
            by_collision_key: Map::default(),
            partition_count: 0,
            next_ordinal: 0,
            dynamic: imbl::OrdMap::new(),
            producer_id_limit: 0,
            links: Links::default(),
            acls: Acls::default(),
            users: Users::default(),
            client_quotas: ClientQuotas::default(),
        }
    }

    pub fn cluster_id(&self) -> Uuid {
        self.cluster_id
    }

    /// The cluster's id as Kafka's clients and tools know it.
    pub fn cluster_id_text(&self) -> String {
        id_text(self.cluster_id)
    }

    /// How many records have been applied since the cluster was founded.
    pub fn version(&self) -> i64 {
        self.version
    }

    /// Every registered broker, in the order of their ids.
    pub fn brokers(&self) -> impl Iterator<Item = &Broker> {
        self.brokers.values().map(|broker| &**broker)
    }

    pub fn broker(&self, id: i32) -> Option<&Broker> {
        self.brokers.get(&id).map(|broker| &**broker)
    }

    pub fn is_active(&self, id: i32) -> bool {
        self.broker(id).is_some_and(Broker::is_active)
    }

    pub fn partition(&self, key: PartitionKey) -> Option<&Partition> {
        self.topic_by_id(key.topic_id)?.partition(key.index)
    }

    /// The partitions that have a replica on `node`.
    pub fn partitions_on(&self, node: i32) -> impl Iterator<Item = PartitionKey> {
        self.index.by_node.get(&node).into_iter().flatten().copied()
    }

    pub fn leaderless(&self) -> impl Iterator<Item = PartitionKey> {
        self.index.leaderless.iter().copied()
    }

    /// The partitions that are led by another replica than the one they prefer.
    pub fn displaced(&self) -> impl Iterator<Item = PartitionKey> {
        self.index.displaced.iter().copied()
    }

    /// The partitions that are being reassigned.
    pub fn moving(&self) -> impl Iterator<Item = PartitionKey> {
        self.index.moving.iter().copied()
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

    pub fn acls(&self) -> &Acls {
        &self.acls
    }

    pub fn users(&self) -> &Users {
        &self.users
    }

    pub fn client_quotas(&self) -> &ClientQuotas {
        &self.client_quotas
    }

    /// All that `asker` may do to `resource`, if this node has an authorizer.
    pub fn rights(&self, asker: Asker<'_>, resource: Resource<'_>) -> Operations {
        self.acls.rights(&self.node.access, asker, resource)
    }

    pub fn links(&self) -> &Links {
        &self.links
    }

    /// The topics that a link feeds, in no particular order. It looks at every topic.
    pub fn mirrored_by(&self, link_id: Uuid) -> impl Iterator<Item = (&Arc<Topic>, &Origin)> {
        self.topics().filter_map(move |topic| Some((topic, topic.origin(link_id)?)))
    }

    /// The settings that were changed on the running cluster for `scope`.
    pub fn dynamic_settings(&self, scope: Scope) -> Option<&Properties> {
        self.dynamic.get(&scope)
    }

    pub fn throttle(&self) -> Throttle {
        self.throttle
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

    /// Whether the settings of `scope` apply to this node.
    pub(super) fn is_in(&self, scope: Scope) -> bool {
        [Scope::Cluster, Scope::Node(self.node.node_id)].contains(&scope)
    }

    pub(super) fn default_min_isr(&self) -> i32 {
        self.default_min_isr
    }

    /// The `min.insync.replicas` of a topic with these settings of its own.
    pub(super) fn min_isr(&self, overrides: &Properties) -> i32 {
        min_isr_in(overrides).unwrap_or(self.default_min_isr)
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

    pub(crate) fn apply(&mut self, record: &Record) -> Result<(), Misfit> {
        self.version += 1;
        match record {
            Record::Cluster(record) => {
                (self.cluster_id, self.version) = (record.id, record.version);
                self.next_ordinal = record.next_ordinal.cast_unsigned();
            }
            Record::Topic(record) => {
                let overrides = properties(&record.settings);
                let ordinal = record.ordinal.cast_unsigned();
                self.next_ordinal = self.next_ordinal.max(ordinal + 1);
                self.index_new(record.id, 0, &record.partitions);
                self.insert(Topic {
                    name: record.name.as_str().into(),
                    id: record.id,
                    ordinal,
                    partitions: record.partitions.iter().cloned().collect(),
                    config: self.resolve(&overrides),
                    overrides,
                    origins: Arc::default(),
                    bookmarks: imbl::OrdMap::new(),
                });
            }
            Record::RemoveTopic(record) => {
                let topic = self.remove(record.id)?;
                for (key, partition) in topic.keys().zip(topic.partitions.iter()) {
                    self.index.update(key, Some(partition), None);
                }
            }
            Record::Partition(record) => self.set_partition(record.key(), &record.state)?,
            Record::Partitions(PartitionsRecord { topic_id, added }) => {
                let mut topic = Arc::unwrap_or_clone(self.remove(*topic_id)?);
                self.index_new(topic.id, topic.indexes().end, added);
                topic.partitions.extend(added.iter().cloned());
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
            Record::Link(link) => self.links.set(link),
            Record::RemoveLink(record) => self.links.remove(record.id),
            Record::Notices(record) => self.links.note(record),
            Record::Origins(OriginsRecord { topic_id, origins }) => {
                let mut topic = Arc::unwrap_or_clone(self.remove(*topic_id)?);
                if origins.is_empty() {
                    topic.bookmarks.clear();
                }
                self.insert(Topic { origins: origins.as_slice().into(), ..topic });
            }
            Record::Bookmark(BookmarkRecord { topic_id, index, bookmark }) => {
                let mut topic = Arc::unwrap_or_clone(self.remove(*topic_id)?);
                topic.bookmarks.insert(*index, bookmark.clone());
                self.insert(topic);
            }
            Record::User(record) => self.users.set(record),
            Record::DecoyKey(record) => self.users.set_decoy_key(record),
            Record::ClientQuota(record) => self.client_quotas.set(record),
            Record::Acl(record) => self.acls.set(&Acl::try_from(&record.acl)?, record.is_present),
            Record::ProducerIds(record) => self.producer_id_limit = record.limit,
            Record::Broker(broker) => {
                drop(self.brokers.insert(broker.id, Arc::new(broker.clone())))
            }
            Record::RemoveBroker(record) => drop(self.brokers.remove(&record.id)),
        }
        if matches!(record, Record::NodeConfig(_) | Record::Broker(_) | Record::RemoveBroker(_)) {
            self.default_min_isr = self.strictest_min_isr();
        }
        Ok(())
    }

    /// The fewest records that build this image from an empty one.
    pub(crate) fn snapshot(&self) -> Vec<Record> {
        let mut records =
            vec![Record::ProducerIds(ProducerIdsRecord { limit: self.producer_id_limit })];
        records.extend(self.brokers().cloned().map(Record::Broker));
        let dynamic =
            self.dynamic.iter().map(|(scope, settings)| NodeConfigRecord::new(*scope, settings));
        records.extend(dynamic.map(Record::NodeConfig));
        let mut topics: Vec<_> = self.topics().collect();
        topics.sort_unstable_by_key(|topic| topic.ordinal);
        records.extend(topics.into_iter().map(|topic| {
            Record::Topic(TopicRecord {
                id: topic.id,
                name: topic.name.to_string(),
                ordinal: topic.ordinal.cast_signed(),
                partitions: topic.partitions.iter().cloned().collect(),
                settings: ConfigRecord::list(&topic.overrides),
            })
        }));
        let acls = self.acls.matching(Filter::default());
        records.extend(acls.map(|acl| Record::Acl(AclRecord::new(&acl, true))));
        records.extend(self.users.snapshot().chain(self.client_quotas.snapshot()));
        records.extend(self.links.snapshot());
        records.extend(self.topics().filter(|topic| topic.is_read_only()).map(|topic| {
            Record::Origins(OriginsRecord { topic_id: topic.id, origins: topic.origins.to_vec() })
        }));
        records.extend(self.topics().flat_map(|topic| {
            topic.bookmarks.iter().map(|(&index, bookmark)| {
                let (topic_id, bookmark) = (topic.id, bookmark.clone());
                Record::Bookmark(BookmarkRecord { topic_id, index, bookmark })
            })
        }));
        records.push(Record::Cluster(ClusterRecord {
            id: self.cluster_id,
            next_ordinal: self.next_ordinal.cast_signed(),
            version: self.version,
        }));
        records
    }

    /// Only the first change to a topic since the image was last copied makes a copy of it.
    fn set_partition(&mut self, key: PartitionKey, state: &Partition) -> Result<(), Misfit> {
        self.partition(key).ok_or(UnknownTopic(key.topic_id))?;
        let topic = self.by_id.get_mut(&key.topic_id).expect("it was just found");
        self.by_name.remove(&topic.name);
        let partition =
            Arc::make_mut(topic).partitions.get_mut(key.index as usize).expect("it was just found");
        self.index.update(key, Some(partition), Some(state));
        partition.clone_from(state);
        self.by_name.insert(Arc::clone(&topic.name), Arc::clone(topic));
        Ok(())
    }

    fn index_new(&mut self, topic_id: Uuid, first: i32, partitions: &[Partition]) {
        for (index, partition) in (first..).zip(partitions) {
            self.index.update(PartitionKey { topic_id, index }, None, Some(partition));
        }
    }

    fn strictest_min_isr(&self) -> i32 {
        let set_for = |scope| self.dynamic_settings(scope).and_then(min_isr_in);
        let of = |broker: &Broker| {
            let live = set_for(Scope::Node(broker.id)).or_else(|| set_for(Scope::Cluster));
            live.unwrap_or(broker.min_insync_replicas)
        };
        self.brokers().map(of).max().unwrap_or(1)
    }

    fn set_dynamic(&mut self, scope: Scope, settings: Properties) {
        self.dynamic.insert(scope, settings);
        if !self.is_in(scope) {
            return;
        }
        self.throttle = Throttle::new(&self.layers(None));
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

    fn remove(&mut self, id: Uuid) -> Result<Arc<Topic>, Misfit> {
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

fn min_isr_in(settings: &Properties) -> Option<i32> {
    settings.get(MIN_ISR_SETTING)?.parse().ok()
}
