//! Which topics differ between two images, so that shards look only at those.

use std::collections::BTreeSet;

use uuid::Uuid;

use super::Image;
use super::records::Record;

/// Ids of topics. One that was created and deleted between the two images is in no list.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Changes {
    pub created: Vec<Uuid>,
    /// They have more partitions, or other settings.
    pub changed: Vec<Uuid>,
    pub deleted: Vec<Uuid>,
}

impl Changes {
    /// `records` are those that led from `before` to `after`.
    pub(super) fn between(before: &Image, after: &Image, records: &[Record]) -> Self {
        let mut touched = BTreeSet::new();
        for record in records {
            match record {
                Record::Topic(record) => touched.extend([record.id]),
                Record::RemoveTopic(record) => touched.extend([record.id]),
                Record::Partitions(record) => touched.extend([record.topic_id]),
                Record::TopicConfig(record) => touched.extend([record.topic_id]),
                Record::NodeConfig(_) => touched.extend(after.topics().map(|topic| topic.id)),
                Record::Cluster(_) | Record::ProducerIds(_) => {}
            }
        }
        let mut changes = Self::default();
        for id in touched {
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
