//! Applies records to an image, and takes snapshots. An image changes only by applying records, both while running and
//! at start-up. A snapshot is the list of records that would build the image again.

use std::sync::Arc;

use ringlog_authorizer::{Acl, AclError, Filter};
use ringlog_config::{Properties, ThrottleRates, TopicConfig};
use uuid::Uuid;

use super::{DefaultMinIsr, Image, collision_key, min_isr_in};
use crate::links::SourceTopicsRecord;
use crate::merge_checkpoint::MergeCheckpointRecord;
use crate::records::{
    AclRecord, ConfigRecord, FeatureLevelRecord, NodeConfigRecord, PartitionsRecord,
    ProducerIdsRecord, Record, Scope, TopicConfigRecord, TopicRecord, UserRecord,
};
use crate::{Broker, ClientQuotaRecord, FeatureLevel, Link, PartitionKey, PartitionState, Topic};
use ReplayError::UnknownTopic;

/// A record that cannot be applied to the image.
#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error("a record names the topic id {0}, or a partition of it, that does not exist")]
    UnknownTopic(Uuid),
    #[error("a record holds an ACL that this version cannot enforce: {0}")]
    Acl(#[from] AclError),
    #[error(
        "the cluster uses feature level {0}, and this Ringlog supports only level {supported}",
        supported = FeatureLevel::SUPPORTED
    )]
    FeatureLevel(FeatureLevel),
}

impl Image {
    pub fn apply(&mut self, record: &Record) -> Result<(), ReplayError> {
        self.version += 1;
        match record {
            Record::Cluster(record) => {
                (self.cluster_id, self.version) = (record.id, record.version);
                self.next_ordinal = record.next_ordinal.cast_unsigned();
                self.nodes_ahead = record.nodes_ahead.as_slice().into();
            }
            Record::FeatureLevel(record) if record.level > FeatureLevel::SUPPORTED => {
                return Err(ReplayError::FeatureLevel(record.level));
            }
            Record::FeatureLevel(record) => self.agreed_features = record.level,
            Record::Topic(record) => {
                let overrides = ConfigRecord::to_properties(&record.settings);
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
                    default_min_isr: record.default_min_isr,
                    source_topics: Arc::default(),
                    merge_checkpoints: imbl::OrdMap::new(),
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
                let overrides = ConfigRecord::to_properties(settings);
                self.insert(Topic { config: self.resolve(&overrides), overrides, ..topic });
            }
            Record::NodeConfig(record) => {
                self.set_dynamic(record.scope(), ConfigRecord::to_properties(&record.settings))
            }
            Record::Link(link) => self.links.set(link),
            Record::RemoveLink(record) => self.links.remove(record.id),
            Record::Notices(record) => self.links.add_notices(record),
            Record::SourceTopics(SourceTopicsRecord { topic_id, source_topics }) => {
                let mut topic = Arc::unwrap_or_clone(self.remove(*topic_id)?);
                if source_topics.is_empty() {
                    topic.merge_checkpoints.clear();
                }
                self.insert(Topic { source_topics: source_topics.as_slice().into(), ..topic });
            }
            Record::MergeCheckpoint(MergeCheckpointRecord { topic_id, index, checkpoint }) => {
                let mut topic = Arc::unwrap_or_clone(self.remove(*topic_id)?);
                topic.merge_checkpoints.insert(*index, checkpoint.clone());
                self.insert(topic);
            }
            Record::User(record) => self.users.set(record, self.version),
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
    pub fn snapshot(&self) -> Vec<Record> {
        let mut records = Vec::new();
        // It comes first, so that a node that is too old stops at it, and says why.
        if self.agreed_features > FeatureLevel::default() {
            records.push(Record::FeatureLevel(FeatureLevelRecord { level: self.agreed_features }));
        }
        records.push(Record::ProducerIds(ProducerIdsRecord { limit: self.producer_id_limit }));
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
                default_min_isr: topic.default_min_isr,
            })
        }));
        let acls = self.acls.matching(Filter::default());
        records.extend(acls.map(|acl| Record::Acl(AclRecord::new(&acl, true))));
        records.extend(self.users.decoy_key_record().map(Record::DecoyKey));
        records.extend(self.users.iter().map(|(name, verifiers)| {
            Record::User(UserRecord { name: name.to_owned(), verifiers: verifiers.to_vec() })
        }));
        records.extend(
            self.client_quotas
                .iter()
                .map(|(entity, rates)| Record::ClientQuota(ClientQuotaRecord::new(entity, *rates))),
        );
        records.extend(self.links.iter().map(|link| Record::Link(Link::clone(link))));
        records.extend(self.links.notices_records().map(Record::Notices));
        records.extend(self.topics().filter(|topic| topic.is_read_only()).map(|topic| {
            Record::SourceTopics(SourceTopicsRecord {
                topic_id: topic.id,
                source_topics: topic.source_topics.to_vec(),
            })
        }));
        records.extend(self.topics().flat_map(|topic| {
            topic.merge_checkpoints.iter().map(|(&index, checkpoint)| {
                let (topic_id, checkpoint) = (topic.id, checkpoint.clone());
                Record::MergeCheckpoint(MergeCheckpointRecord { topic_id, index, checkpoint })
            })
        }));
        records.push(Record::Cluster(self.cluster_record()));
        records
    }

    /// Only the first change to a topic since the image was last copied makes a copy of it.
    fn set_partition(
        &mut self,
        key: PartitionKey,
        state: &PartitionState,
    ) -> Result<(), ReplayError> {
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

    fn index_new(&mut self, topic_id: Uuid, first: i32, partitions: &[PartitionState]) {
        for (index, partition) in (first..).zip(partitions) {
            self.index.update(PartitionKey { topic_id, index }, None, Some(partition));
        }
    }

    fn strictest_min_isr(&self) -> DefaultMinIsr {
        let set_for = |scope| self.dynamic_settings(scope).and_then(min_isr_in);
        let of = |broker: &Broker| {
            let live = set_for(Scope::Node(broker.id)).or_else(|| set_for(Scope::Cluster));
            live.or((!broker.min_insync_replicas_is_unset).then_some(broker.min_insync_replicas))
        };
        DefaultMinIsr {
            strictest: self.brokers().filter_map(of).max().unwrap_or(1),
            is_set_everywhere: self.brokers().all(|broker| of(broker).is_some()),
        }
    }

    fn set_dynamic(&mut self, scope: Scope, settings: Properties) {
        self.dynamic.insert(scope, settings);
        if !self.is_in(scope) {
            return;
        }
        self.throttle = ThrottleRates::new(&self.layers(None));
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

    fn remove(&mut self, id: Uuid) -> Result<Arc<Topic>, ReplayError> {
        let topic = self.by_id.remove(&id).ok_or(UnknownTopic(id))?;
        self.by_name.remove(&topic.name);
        if let Some(key) = collision_key(&topic.name) {
            self.by_collision_key.remove(&key);
        }
        self.partition_count -= topic.partitions.len();
        Ok(topic)
    }
}
