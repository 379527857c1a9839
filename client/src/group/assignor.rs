//! The Range and RoundRobin assignors. Whichever member leads a group runs the assignor for all,
//! so these give the same results as their namesakes in Kafka's Java client.

use std::collections::BTreeMap;

use crate::config::Assignor;

/// A topic, as an assignor sees it.
#[derive(Debug, Default)]
pub struct TopicSubscribers {
    pub partition_count: usize,
    /// The members that want it, as ascending indexes into the group's ordered members.
    pub subscribers: Vec<usize>,
}

/// One member's partitions, by topic.
pub type MemberAssignment<'a> = BTreeMap<&'a str, Vec<i32>>;

impl Assignor {
    /// The name by which members agree on it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Range => "range",
            Self::RoundRobin => "roundrobin",
        }
    }

    /// Gives each partition to one of its topic's subscribers, of which there is at least one.
    pub(super) fn assign(
        self,
        member_count: usize,
        topics: &BTreeMap<String, TopicSubscribers>,
    ) -> Vec<MemberAssignment<'_>> {
        let mut by_member = vec![MemberAssignment::new(); member_count];
        let mut next_member = 0;
        for (topic, subscribed) in topics {
            for partition in 0..subscribed.partition_count {
                let member = match self {
                    Self::Range => subscribed.range_owner(partition),
                    Self::RoundRobin => subscribed.first_subscriber_from(next_member),
                };
                next_member = member + 1;
                by_member[member].entry(topic).or_default().push(partition as i32);
            }
        }
        by_member
    }
}

impl TopicSubscribers {
    /// Each subscriber gets one run of partitions; the first few runs are longer by one.
    fn range_owner(&self, partition: usize) -> usize {
        let run = self.partition_count / self.subscribers.len();
        let long_runs = self.partition_count % self.subscribers.len();
        let rank = if partition < long_runs * (run + 1) {
            partition / (run + 1)
        } else {
            (partition - long_runs) / run
        };
        self.subscribers[rank]
    }

    fn first_subscriber_from(&self, member: usize) -> usize {
        let rank = self.subscribers.partition_point(|&subscriber| subscriber < member);
        self.subscribers[rank % self.subscribers.len()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each topic is a name, a partition count and its subscribers. An assignment reads like "a0 a1 b0".
    fn assign(
        assignor: Assignor,
        members: usize,
        topics: &[(&str, usize, &[usize])],
    ) -> Vec<String> {
        let topics = topics.iter().map(|&(name, partition_count, subscribers)| {
            (
                name.to_owned(),
                TopicSubscribers { partition_count, subscribers: subscribers.to_vec() },
            )
        });
        let describe = |assigned: MemberAssignment<'_>| {
            let partitions = assigned.iter().flat_map(|(topic, partitions)| {
                partitions.iter().map(move |partition| format!("{topic}{partition}"))
            });
            partitions.collect::<Vec<_>>().join(" ")
        };
        assignor.assign(members, &topics.collect()).into_iter().map(describe).collect()
    }

    #[test]
    fn range_gives_the_remainder_of_each_topic_to_the_first_members() {
        let by_member = assign(Assignor::Range, 3, &[("a", 8, &[0, 1, 2]), ("b", 1, &[1, 2])]);
        assert_eq!(by_member, ["a0 a1 a2", "a3 a4 a5 b0", "a6 a7"]);
    }

    #[test]
    fn round_robin_carries_its_turn_from_topic_to_topic() {
        let by_member = assign(Assignor::RoundRobin, 2, &[("a", 3, &[0, 1]), ("b", 3, &[0, 1])]);
        assert_eq!(by_member, ["a0 a2 b1", "a1 b0 b2"]);
    }

    #[test]
    fn round_robin_passes_over_members_that_do_not_want_a_topic() {
        let topics: &[(_, _, &[usize])] =
            &[("a", 1, &[0, 1, 2]), ("b", 2, &[1, 2]), ("c", 3, &[2])];
        assert_eq!(assign(Assignor::RoundRobin, 4, topics), ["a0", "b0", "b1 c0 c1 c2", ""]);
    }
}
