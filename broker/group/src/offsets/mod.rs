//! A group's committed offsets, and the requests that write, read and delete them.

mod commit;
mod fetch;
mod mirrored;
mod pending;
mod removal;

use std::collections::BTreeMap;

use ringlog_protocol::Offset;
use uuid::Uuid;

use super::record::OffsetValue;
use super::topics::{Topic, Topics};
use pending::Pending;

pub use commit::Committer;
pub use mirrored::MirroredOffset;

#[derive(Debug, Default)]
pub struct Offsets {
    by_topic: BTreeMap<String, BTreeMap<i32, OffsetValue>>,
    pub pending: Pending,
}

impl Offsets {
    pub fn apply(&mut self, topic: &str, partition: i32, value: Option<OffsetValue>) {
        self.pending.supersede(topic, partition);
        self.set(topic, partition, value);
    }

    /// Ends the wait of a producer's offset, and says whether it is now the committed one.
    pub fn settle(&mut self, topic: &str, partition: i32, producer_id: i64, commit: bool) -> bool {
        let value = self.pending.settle(topic, partition, producer_id, commit);
        value.map(|value| self.set(topic, partition, Some(value))).is_some()
    }

    fn set(&mut self, topic: &str, partition: i32, value: Option<OffsetValue>) {
        match (self.by_topic.get_mut(topic), value) {
            (Some(partitions), Some(value)) => {
                partitions.insert(partition, value);
            }
            (None, Some(value)) => {
                self.by_topic.insert(topic.to_owned(), BTreeMap::from([(partition, value)]));
            }
            (Some(partitions), None) => {
                partitions.remove(&partition);
                if partitions.is_empty() {
                    self.by_topic.remove(topic);
                }
            }
            (None, None) => {}
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_topic.is_empty() && self.pending.is_empty()
    }

    pub fn topic_names(&self) -> impl Iterator<Item = &str> {
        let pending = self.pending.iter().map(|(topic, ..)| topic);
        self.by_topic.keys().map(String::as_str).chain(pending)
    }

    /// The committed offset of each partition, by topic.
    pub fn positions(&self) -> Vec<(String, Vec<(i32, Offset)>)> {
        let offset = |(&index, value): (&i32, &OffsetValue)| (index, value.offset);
        let topics = self.by_topic.iter();
        topics
            .map(|(topic, partitions)| (topic.clone(), partitions.iter().map(offset).collect()))
            .collect()
    }

    /// Every partition that has an offset, committed or pending, with the latest.
    fn latest(&self) -> impl Iterator<Item = (&str, i32, &OffsetValue)> {
        let committed = self.by_topic.iter().flat_map(|(topic, partitions)| {
            partitions.iter().map(move |(&partition, value)| (topic.as_str(), partition, value))
        });
        let settled = committed.filter(|(topic, index, _)| !self.pending.contains(topic, *index));
        settled.chain(self.pending.iter())
    }

    fn get(&self, topic: &str, partition: i32) -> Option<&OffsetValue> {
        self.by_topic.get(topic)?.get(&partition)
    }

    /// Ties offsets from records that have no room for a topic id to the topic that has their name
    /// now, so that they go when it is deleted.
    pub fn adopt_topic_ids(&mut self, topics: &dyn Topics) {
        for (name, partitions) in &mut self.by_topic {
            let Some(topic) = topics.by_name(name) else { continue };
            let unnamed = partitions.values_mut().filter(|value| value.topic_id.is_nil());
            unnamed.for_each(|value| value.topic_id = topic.id);
        }
    }
}

/// The topic that a request names: by id from version 10 on, and by name before.
fn find_topic<'a>(topics: &'a dyn Topics, name: &str, id: Uuid) -> Option<Topic<'a>> {
    if id.is_nil() { topics.by_name(name) } else { topics.by_id(id) }
}
