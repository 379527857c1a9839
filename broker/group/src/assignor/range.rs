//! The `range` assignor: each topic is cut into consecutive runs, one per subscriber. Topics with
//! equal partition counts and subscribers are cut alike, which is what joins across topics need.

use super::Problem;
use crate::topics::Partition;

pub fn assign(problem: &Problem) -> Vec<Vec<Partition>> {
    let mut assignment = vec![Vec::new(); problem.members.len()];
    for pool in problem.pools() {
        for topic in pool.topics.iter().map(|&topic| problem.topics[topic]) {
            let count = topic.partition_count as usize;
            let (share, extra) = (count / pool.members.len(), count % pool.members.len());
            let mut partitions =
                (0..topic.partition_count).map(|index| Partition { topic_id: topic.id, index });
            for (rank, &member) in pool.members.iter().enumerate().take(count) {
                let run = partitions.by_ref().take(share + usize::from(rank < extra));
                assignment[member].extend(run);
            }
        }
    }
    assignment
}
