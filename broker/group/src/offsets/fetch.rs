//! OffsetFetch, for one group. A client that requires stable offsets is told to ask again about a
//! partition for which a transaction is under way.

use foldhash::HashSet;
use ringlog_protocol::messages::offset_fetch::*;
use ringlog_protocol::{ErrorCode, GroupEpoch};

use super::{Offsets, find_topic};
use crate::record::OffsetValue;
use crate::state::{Group, Membership};
use crate::topics::Topics;

impl Group {
    pub fn fetch(
        &self,
        topics: &dyn Topics,
        request: OffsetFetchRequestGroup,
        require_stable: bool,
    ) -> Result<Vec<OffsetFetchResponseTopics>, ErrorCode> {
        if let Membership::Consumer(group) = &self.membership {
            group.admit_fetch(request.member_id.as_deref(), GroupEpoch(request.member_epoch))?;
        }
        let mut fetched = match request.topics {
            None => self.offsets.all(topics),
            Some(wanted) => self.offsets.some(topics, wanted),
        };
        if require_stable && !self.offsets.pending.is_empty() {
            fetched.iter_mut().for_each(|topic| self.offsets.withhold_unstable(topics, topic));
        }
        Ok(fetched)
    }
}

impl Offsets {
    fn withhold_unstable(&self, topics: &dyn Topics, fetched: &mut OffsetFetchResponseTopics) {
        let Some(topic) = find_topic(topics, &fetched.name, fetched.topic_id) else { return };
        for partition in &mut fetched.partitions {
            if self.pending.contains(topic.name, partition.partition_index) {
                *partition = missing(partition.partition_index, ErrorCode::UNSTABLE_OFFSET_COMMIT);
            }
        }
    }

    fn all(&self, topics: &dyn Topics) -> Vec<OffsetFetchResponseTopics> {
        let topics = self.by_topic.iter().filter_map(|(name, partitions)| {
            Some(OffsetFetchResponseTopics {
                name: name.clone(),
                topic_id: topics.by_name(name)?.id,
                partitions: partitions.iter().map(|(&index, value)| found(index, value)).collect(),
            })
        });
        topics.collect()
    }

    fn some(
        &self,
        topics: &dyn Topics,
        wanted: Vec<OffsetFetchRequestTopics>,
    ) -> Vec<OffsetFetchResponseTopics> {
        // Metadata goes out once, or each four bytes of a request could ask for kilobytes.
        let mut sent = HashSet::default();
        let topics = wanted.into_iter().map(|wanted| {
            let topic = find_topic(topics, &wanted.name, wanted.topic_id);
            let partitions = wanted.partition_indexes.into_iter().filter_map(|index| {
                match topic.and_then(|topic| self.get(topic.name, index)) {
                    Some(value) => (value.metadata.is_empty()
                        || sent.insert((value.topic_id, index)))
                    .then(|| found(index, value)),
                    None if topic.is_none() && !wanted.topic_id.is_nil() => {
                        Some(missing(index, ErrorCode::UNKNOWN_TOPIC_ID))
                    }
                    None => Some(missing(index, ErrorCode::NONE)),
                }
            });
            let partitions = partitions.collect();
            OffsetFetchResponseTopics { name: wanted.name, topic_id: wanted.topic_id, partitions }
        });
        topics.collect()
    }
}

fn found(partition_index: i32, value: &OffsetValue) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions {
        partition_index,
        committed_offset: value.offset.0,
        committed_leader_epoch: value.leader_epoch.0,
        metadata: Some(value.metadata.clone()),
        error_code: ErrorCode::NONE,
    }
}

fn missing(partition_index: i32, error_code: ErrorCode) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions {
        partition_index,
        committed_offset: -1,
        committed_leader_epoch: -1,
        metadata: Some(String::new()),
        error_code,
    }
}
