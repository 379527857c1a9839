//! The assignors that the broker runs for groups on the consumer protocol. Each is a pure function
//! from subscriptions and the previous assignment to the next one.

mod range;
#[cfg(test)]
mod tests;
mod uniform;

use std::collections::BTreeSet;

use super::topics::{Topic, TopicIdPartition};

#[derive(Clone, Copy, Debug)]
pub enum Assignor {
    Uniform,
    Range,
}

impl Assignor {
    /// The assignor that members and `group.consumer.assignors` call `name`.
    pub fn named(name: &str) -> Self {
        if name == "range" { Self::Range } else { Self::Uniform }
    }
}

/// A group as an assignor sees it.
pub struct GroupSpec<'a> {
    /// Every topic that some member subscribes to.
    pub topics: Vec<Topic<'a>>,
    /// The distinct subscriptions, as indexes into `topics` without repeats. Most groups have one.
    pub subscriptions: Vec<Vec<usize>>,
    /// In an order that does not change when a static member restarts.
    pub members: Vec<MemberSpec<'a>>,
}

pub struct MemberSpec<'a> {
    /// An index into [`GroupSpec::subscriptions`].
    pub subscription: usize,
    pub previous: &'a BTreeSet<TopicIdPartition>,
}

/// The partitions of each of the spec's members, in no particular order.
pub fn assign(assignor: Assignor, spec: &GroupSpec) -> Vec<Vec<TopicIdPartition>> {
    match assignor {
        Assignor::Uniform => uniform::assign(spec),
        Assignor::Range => range::assign(spec),
    }
}

/// Topics that have exactly the same subscribers, and whose partitions are thus interchangeable.
struct Pool {
    topics: Vec<usize>,
    /// Ascending, and never empty.
    members: Vec<usize>,
}

impl GroupSpec<'_> {
    /// The pools, those with the fewest subscribers first. When all members subscribe alike there
    /// is one, so the cost of that case does not grow with members times topics.
    fn pools(&self) -> Vec<Pool> {
        let mut holders = vec![Vec::new(); self.subscriptions.len()];
        for (member, candidate) in self.members.iter().enumerate() {
            holders[candidate.subscription].push(member);
        }
        let mut wanted_by = vec![Vec::new(); self.topics.len()];
        for (subscription, topics) in self.subscriptions.iter().enumerate() {
            topics.iter().for_each(|&topic| wanted_by[topic].push(subscription));
        }
        let mut topics: Vec<usize> = (0..self.topics.len()).collect();
        topics.sort_by_key(|&topic| &wanted_by[topic]);

        let pool = |topics: &[usize]| {
            let subscriptions = wanted_by[topics[0]].iter();
            let mut members: Vec<usize> =
                subscriptions.flat_map(|&subscription| &holders[subscription]).copied().collect();
            members.sort_unstable();
            Pool { topics: topics.to_vec(), members }
        };
        let alike = topics.chunk_by(|&left, &right| wanted_by[left] == wanted_by[right]);
        let mut pools: Vec<Pool> =
            alike.map(pool).filter(|pool| !pool.members.is_empty()).collect();
        pools.sort_by_key(|pool| pool.members.len());
        pools
    }
}
