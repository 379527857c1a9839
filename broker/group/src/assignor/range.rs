//! The `range` assignor: each topic is cut into consecutive runs, one per subscriber. Topics with
//! equal partition counts and subscribers are cut alike, which is what joins across topics need.

use super::GroupSpec;
use crate::topics::TopicIdPartition;

pub fn assign(spec: &GroupSpec) -> Vec<Vec<TopicIdPartition>> {
    let mut assignment = vec![Vec::new(); spec.members.len()];
    for pool in spec.pools() {
        for topic in pool.topics.iter().map(|&topic| spec.topics[topic]) {
            let count = topic.partition_count as usize;
            let (share, extra) = (count / pool.members.len(), count % pool.members.len());
            let mut partitions = (0..topic.partition_count)
                .map(|index| TopicIdPartition { topic_id: topic.id, index });
            for (rank, &member) in pool.members.iter().enumerate().take(count) {
                let run = partitions.by_ref().take(share + usize::from(rank < extra));
                assignment[member].extend(run);
            }
        }
    }
    assignment
}
