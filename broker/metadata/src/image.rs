//! An immutable view of the cluster's metadata, like Kafka's MetadataImage. Its maps are persistent, so a copy is
//! cheap, and applying a record in [`replay`] copies only what the record changes.

mod replay;

use std::sync::Arc;

use ringlog_authorizer::{Acls, Operations, Requester, Resource};
use ringlog_common::safeguard::Safeguard;
use ringlog_config::{
    BrokerConfig, DEFAULT_MIN_ISR, DEFAULT_REPLICAS, Layers, Properties, ThrottleRates, TopicConfig,
};
use ringlog_datadir::DiskState;
use ringlog_protocol::NodeId;
use uuid::Uuid;

use super::client_quotas::ClientQuotas;
use super::id::id_text;
use super::index::Index;
use super::links::Links;
use super::records::{ClusterRecord, Scope};
use super::users::Users;
use super::{Broker, FeatureLevel, NodeLevel, PartitionKey, PartitionState, SourceTopic, Topic};

const MIN_ISR_SETTING: &str = "min.insync.replicas";

type Map<K, V> =
    imbl::GenericHashMap<K, V, foldhash::fast::RandomState, imbl::shared_ptr::DefaultSharedPtr>;

/// The default `min.insync.replicas` that follows from all brokers' settings. Every node computes the same one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DefaultMinIsr {
    strictest: i32,
    /// Whether every broker sets it. If not, a topic uses the higher of its own default and `strictest`.
    is_set_everywhere: bool,
}

#[derive(Debug, Clone)]
pub struct Image {
    /// The settings of the node that holds this image, which dynamic settings override.
    node: Arc<BrokerConfig>,
    cluster_id: Uuid,
    version: i64,
    agreed_features: FeatureLevel,
    nodes_ahead: Arc<[NodeLevel]>,
    brokers: imbl::OrdMap<NodeId, Arc<Broker>>,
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
    throttle: ThrottleRates,
    default_min_isr: DefaultMinIsr,
    /// No producer id at or above this has been given out.
    producer_id_limit: i64,
    links: Links,
    acls: Acls,
    users: Users,
    client_quotas: ClientQuotas,
}

impl Image {
    pub fn empty(node: Arc<BrokerConfig>) -> Self {
        Self {
            default_config: Arc::new(TopicConfig::new(&node, &Layers::of_file(&node.properties))),
            throttle: ThrottleRates::new(&Layers::of_file(&node.properties)),
            node,
            cluster_id: Uuid::nil(),
            version: 0,
            agreed_features: FeatureLevel::default(),
            nodes_ahead: Arc::default(),
            brokers: imbl::OrdMap::new(),
            index: Index::default(),
            default_min_isr: DefaultMinIsr { strictest: 1, is_set_everywhere: false },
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

    /// How many records have been applied since the cluster was created.
    pub fn version(&self) -> i64 {
        self.version
    }

    /// The features that every node has, and so may use. They are never taken back.
    pub fn agreed_features(&self) -> FeatureLevel {
        self.agreed_features
    }

    /// The highest level that the node is known to support.
    pub fn feature_level_of(&self, id: NodeId) -> FeatureLevel {
        let ahead = self.nodes_ahead.iter().find(|node| node.node_id == id);
        ahead.map_or(self.agreed_features, |node| node.level.max(self.agreed_features))
    }

    /// The record that ends a snapshot of this image.
    pub fn cluster_record(&self) -> ClusterRecord {
        ClusterRecord {
            id: self.cluster_id,
            next_ordinal: self.next_ordinal.cast_signed(),
            version: self.version,
            nodes_ahead: self.nodes_ahead.to_vec(),
        }
    }

    /// Every registered broker, in the order of their ids.
    pub fn brokers(&self) -> impl Iterator<Item = &Broker> {
        self.brokers.values().map(|broker| &**broker)
    }

    pub fn broker(&self, id: NodeId) -> Option<&Broker> {
        self.brokers.get(&id).map(|broker| &**broker)
    }

    pub fn is_active(&self, id: NodeId) -> bool {
        self.broker(id).is_some_and(Broker::is_active)
    }

    /// Whether the broker may join an ISR.
    pub fn can_join_isr(&self, id: NodeId) -> bool {
        self.is_active(id) && !self.has_disk_fault(id)
    }

    pub fn has_disk_fault(&self, id: NodeId) -> bool {
        self.broker(id).is_some_and(|broker| broker.disk != DiskState::Healthy)
            && Safeguard::AvoidFaultyDisks.is_enabled()
    }

    pub fn partition(&self, key: PartitionKey) -> Option<&PartitionState> {
        self.topic_by_id(key.topic_id)?.partition(key.index)
    }

    /// The partitions that have a replica on `node`.
    pub fn partitions_on(&self, node: NodeId) -> impl Iterator<Item = PartitionKey> {
        self.index.by_node.get(&node).into_iter().flatten().copied()
    }

    pub fn with_losses(&self) -> impl Iterator<Item = PartitionKey> {
        self.index.with_losses.iter().copied()
    }

    pub fn leaderless(&self) -> impl Iterator<Item = PartitionKey> {
        self.index.leaderless.iter().copied()
    }

    /// The partitions whose leader is not the preferred replica.
    pub fn imbalanced(&self) -> impl Iterator<Item = PartitionKey> {
        self.index.imbalanced.iter().copied()
    }

    /// The partitions that are being reassigned.
    pub fn reassigning(&self) -> impl Iterator<Item = PartitionKey> {
        self.index.reassigning.iter().copied()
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

    /// The operations that `requester` is authorized to do on `resource`, if this node has an authorizer.
    pub fn rights(&self, requester: Requester<'_>, resource: Resource<'_>) -> Operations {
        self.acls.rights(&self.node.access, requester, resource)
    }

    pub fn links(&self) -> &Links {
        &self.links
    }

    /// The topics that a link mirrors into, in no particular order. This scans every topic.
    pub fn mirrored_by(&self, link_id: Uuid) -> impl Iterator<Item = (&Arc<Topic>, &SourceTopic)> {
        self.topics().filter_map(move |topic| Some((topic, topic.origin(link_id)?)))
    }

    /// The settings that were changed on the running cluster for `scope`.
    pub fn dynamic_settings(&self, scope: Scope) -> Option<&Properties> {
        self.dynamic.get(&scope)
    }

    pub fn throttle(&self) -> ThrottleRates {
        self.throttle
    }

    /// Everything that decides a setting on this node, with a topic's own settings on top if they are given.
    pub fn layers<'a>(&'a self, topic: Option<&'a Properties>) -> Layers<'a> {
        Layers {
            topic,
            node: self.dynamic_settings(Scope::Node(self.node.node_id)),
            cluster: self.dynamic_settings(Scope::Cluster),
            file: Some(&self.node.properties),
            defaults: None,
        }
    }

    /// The defaults that depend on the cluster's size, for `topic` or else for a new topic. Tools read them to choose
    /// the replicas of the topics that they create.
    pub fn size_dependent_defaults(&self, topic: Option<&Topic>) -> Properties {
        let replicas = self.brokers.len().clamp(1, DEFAULT_REPLICAS as usize);
        let (copies, own_default) = topic.map_or((replicas, DEFAULT_MIN_ISR), |topic| {
            (topic.partitions[0].target().len(), topic.default_min_isr)
        });
        let min_isr = self.min_isr_with(&Properties::new(), own_default).min(copies as i32);
        Properties::from([
            ("default.replication.factor".to_owned(), replicas.to_string()),
            (MIN_ISR_SETTING.to_owned(), min_isr.to_string()),
        ])
    }

    pub fn node(&self) -> &Arc<BrokerConfig> {
        &self.node
    }

    /// Whether the settings of `scope` apply to this node.
    pub(super) fn is_in(&self, scope: Scope) -> bool {
        [Scope::Cluster, Scope::Node(self.node.node_id)].contains(&scope)
    }

    pub fn default_min_isr(&self) -> DefaultMinIsr {
        self.default_min_isr
    }

    pub fn min_isr(&self, topic: &Topic) -> i32 {
        self.min_isr_with(&topic.overrides, topic.default_min_isr)
    }

    /// The `min.insync.replicas` of a topic that has these overrides and this default.
    pub fn min_isr_with(&self, overrides: &Properties, own_default: i32) -> i32 {
        let DefaultMinIsr { strictest, is_set_everywhere } = self.default_min_isr;
        let default = if is_set_everywhere { strictest } else { strictest.max(own_default) };
        min_isr_in(overrides).unwrap_or(default)
    }

    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    pub fn next_ordinal(&self) -> u64 {
        self.next_ordinal
    }

    pub fn producer_id_limit(&self) -> i64 {
        self.producer_id_limit
    }

    /// The topic whose name differs from `name` only by a `.` for a `_` or the reverse.
    pub fn colliding_topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topic_by_id(*self.by_collision_key.get(&collision_key(name)?)?)
    }
}

/// Metric names cannot tell `.` from `_`, so Kafka lets only one of two such topics exist.
fn collision_key(name: &str) -> Option<String> {
    name.contains(['.', '_']).then(|| name.replace('.', "_"))
}

fn min_isr_in(settings: &Properties) -> Option<i32> {
    settings.get(MIN_ISR_SETTING)?.parse().ok()
}
