//! The difference between two images, like Kafka's MetadataDelta, so that shards handle only what has changed.

use std::collections::BTreeSet;
use std::sync::Arc;

use uuid::Uuid;

use super::records::Record;
use super::{Image, PartitionKey};

/// A topic that was created and deleted between the two images is in no list.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ImageDelta {
    pub created: Vec<Uuid>,
    /// Topics with more partitions, or with other settings, source topics or merge checkpoints.
    pub changed: Vec<Uuid>,
    pub deleted: Vec<Uuid>,
    /// Partitions that are in both images, with another leader, ISR or replicas.
    pub partitions: Vec<PartitionKey>,
    /// Whether a broker came, went or changed.
    pub brokers: bool,
    /// Whether a link came, went or changed.
    pub links: bool,
    /// Whether an ACL may have come or gone.
    pub acls: bool,
}

impl ImageDelta {
    /// `records` are those that led from `before` to `after`.
    pub fn between(before: &Image, after: &Image, records: &[Record]) -> Self {
        let (mut topics, mut partitions) = (BTreeSet::new(), BTreeSet::new());
        let (mut brokers, mut defaults) = (false, false);
        for record in records {
            match record {
                Record::Topic(record) => topics.extend([record.id]),
                Record::RemoveTopic(record) => topics.extend([record.id]),
                Record::Partitions(record) => topics.extend([record.topic_id]),
                Record::TopicConfig(record) => topics.extend([record.topic_id]),
                Record::MergeCheckpoint(record) => topics.extend([record.topic_id]),
                Record::SourceTopics(record) => topics.extend([record.topic_id]),
                Record::Link(_) | Record::RemoveLink(_) | Record::Notices(_) => {}
                Record::Partition(record) => partitions.extend([record.key()]),
                Record::NodeConfig(record) => defaults |= after.is_in(record.scope()),
                Record::Broker(_) | Record::RemoveBroker(_) => brokers = true,
                Record::User(_) | Record::DecoyKey(_) | Record::ClientQuota(_) => {}
                Record::Acl(_) | Record::Cluster(_) | Record::ProducerIds(_) => {}
                Record::FeatureLevel(_) => {}
            }
        }
        if defaults {
            topics.extend(after.topics().map(|topic| topic.id));
        }
        let acls = records.iter().any(|record| matches!(record, Record::Acl(_)));
        Self { brokers, acls, ..Self::classify(before, after, topics, partitions) }
    }

    /// For images with no known records between them, as when a snapshot arrives. It looks at every partition.
    pub fn across(before: &Image, after: &Image) -> Self {
        let (mut topics, mut partitions) = (BTreeSet::new(), BTreeSet::new());
        for topic in before.topics().chain(after.topics()) {
            let (old, new) = (before.topic_by_id(topic.id), after.topic_by_id(topic.id));
            if !old.zip(new).is_some_and(|(old, new)| Arc::ptr_eq(old, new)) {
                topics.insert(topic.id);
                partitions.extend(topic.keys());
            }
        }
        let brokers = !before.brokers().eq(after.brokers());
        let acls = before.acls().count() + after.acls().count() > 0;
        Self { brokers, acls, ..Self::classify(before, after, topics, partitions) }
    }

    fn classify(
        before: &Image,
        after: &Image,
        topics: BTreeSet<Uuid>,
        partitions: BTreeSet<PartitionKey>,
    ) -> Self {
        let differs = |&key: &PartitionKey| {
            before.partition(key).zip(after.partition(key)).is_some_and(|(old, new)| old != new)
        };
        let partitions = partitions.into_iter().filter(differs).collect();
        let links = !before.links().iter().eq(after.links().iter());
        let mut changes = Self { partitions, links, ..Self::default() };
        for id in topics {
            match (before.topic_by_id(id), after.topic_by_id(id)) {
                (None, Some(_)) => changes.created.push(id),
                (Some(_), Some(_)) => changes.changed.push(id),
                (Some(_), None) => changes.deleted.push(id),
                (None, None) => {}
            }
        }
        changes
    }
}
