//! The latest leader that each partition has been seen to have. A broker whose metadata is behind
//! must not send a client back to an earlier one, whose shorter log would make a consumer start over.

use std::collections::HashMap;

use ringlog_protocol::messages::metadata::{MetadataResponsePartition, MetadataResponseTopic};

#[derive(Default)]
pub struct LeaderEpochCache(HashMap<(u128, i32), LeaderAndEpoch>);

struct LeaderAndEpoch {
    leader_epoch: i32,
    leader_id: i32,
}

impl LeaderEpochCache {
    /// The leader that `partition` names, unless a later one is known.
    pub fn leader(
        &mut self,
        topic: &MetadataResponseTopic,
        partition: &MetadataResponsePartition,
    ) -> i32 {
        let &MetadataResponsePartition { partition_index, leader_id, leader_epoch, .. } = partition;
        // Without ids, a topic that was created again would look out of date for ever.
        if topic.topic_id.is_nil() || leader_epoch < 0 {
            return leader_id;
        }
        let key = (topic.topic_id.as_u128(), partition_index);
        let known = self.0.entry(key).or_insert(LeaderAndEpoch { leader_epoch, leader_id });
        if leader_epoch >= known.leader_epoch {
            *known = LeaderAndEpoch { leader_epoch, leader_id };
        }
        known.leader_id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_earlier_leader_is_ignored_unless_the_topic_may_be_another() {
        let mut leader_epochs = LeaderEpochCache::default();
        let mut leader = |id: u8, leader_epoch, leader_id| {
            let topic_id = format!("{id:032}").parse().unwrap();
            let topic = MetadataResponseTopic { topic_id, ..Default::default() };
            let state = MetadataResponsePartition { leader_epoch, leader_id, ..Default::default() };
            leader_epochs.leader(&topic, &state)
        };
        assert_eq!([leader(1, 5, 2), leader(1, 4, 1), leader(1, 6, 3)], [2, 2, 3]);
        assert_eq!(leader(2, 0, 1), 1);
        assert_eq!([leader(0, 5, 2), leader(0, 4, 1)], [2, 1]);
    }
}
