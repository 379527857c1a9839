//! Offsets that wait for their transaction to end. Of all that is written for one partition, the
//! latest record that is not aborted counts, whatever the order of the markers: that is the record
//! which compaction keeps.

use std::collections::BTreeMap;

use crate::record::OffsetValue;

/// For each partition, the producer ids with their offsets, oldest first. All are newer than the
/// partition's committed offset.
#[derive(Debug, Default)]
pub struct Pending(BTreeMap<String, BTreeMap<i32, Vec<(i64, OffsetValue)>>>);

impl Pending {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, topic: &str, partition: i32) -> bool {
        self.0.get(topic).is_some_and(|partitions| partitions.contains_key(&partition))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, i32, &OffsetValue)> {
        self.0.iter().flat_map(|(topic, partitions)| {
            partitions.iter().filter_map(move |(&partition, queue)| {
                Some((topic.as_str(), partition, &queue.last()?.1))
            })
        })
    }

    pub fn push(&mut self, topic: &str, partition: i32, producer_id: i64, value: OffsetValue) {
        let queue = self.0.entry(topic.to_owned()).or_default().entry(partition).or_default();
        queue.retain(|(id, _)| *id != producer_id);
        queue.push((producer_id, value));
    }

    /// Takes a producer's offset out, and returns it if it is now the committed one.
    pub fn settle(
        &mut self,
        topic: &str,
        partition: i32,
        producer_id: i64,
        committed: bool,
    ) -> Option<OffsetValue> {
        let queue = self.0.get_mut(topic)?.get_mut(&partition)?;
        let place = queue.iter().position(|(id, _)| *id == producer_id)?;
        let (_, value) = queue.remove(place);
        if committed {
            queue.drain(..place);
        }
        if queue.is_empty() {
            self.supersede(topic, partition);
        }
        committed.then_some(value)
    }

    /// Drops all that waits for a partition, since a later record has settled it.
    pub fn supersede(&mut self, topic: &str, partition: i32) {
        let Some(partitions) = self.0.get_mut(topic) else { return };
        partitions.remove(&partition);
        if partitions.is_empty() {
            self.0.remove(topic);
        }
    }
}
