//! How far groups are behind. A group is reported by the node that coordinates it, and so by exactly one. That node has
//! the committed offsets, and asks the partitions' leaders where their logs end.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use ringlog_group::Progress;
use ringlog_metadata::{Image, PartitionKey};
use ringlog_protocol::{NodeId, Offset};
use ringlog_shard::Mailbox;

use super::collector::Collector;
use super::peers;

pub struct GroupLag {
    pub group_id: Arc<str>,
    pub state: &'static str,
    pub member_count: usize,
    pub topics: Vec<TopicLag>,
}

pub struct TopicLag {
    pub name: Arc<str>,
    pub(super) partitions: Vec<PartitionLag>,
}

pub(super) struct PartitionLag {
    pub(super) index: i32,
    pub(super) committed: Offset,
    /// `None` if no leader has said where the partition ends.
    pub(super) lag: Option<i64>,
}

impl TopicLag {
    /// Over the partitions whose lag is known, if there are any.
    pub fn total(&self) -> Option<i64> {
        self.partitions.iter().filter_map(|partition| partition.lag).reduce(i64::saturating_add)
    }
}

/// `ends` are those of the partitions that this node leads. Other nodes are asked through `mailbox`.
pub(super) fn work_out(
    groups: Vec<Progress>,
    mut ends: HashMap<PartitionKey, Offset>,
    image: &Image,
    node_id: NodeId,
    mailbox: &Mailbox<Collector>,
) -> Vec<GroupLag> {
    let mut elsewhere: HashMap<NodeId, BTreeSet<PartitionKey>> = HashMap::default();
    for (name, offsets) in groups.iter().flat_map(|group| &group.topics) {
        let Some(topic) = image.topic(name) else { continue };
        for &(index, _) in offsets {
            let leader = topic.partition(index).map(|assignment| assignment.leader);
            if let Some(leader) = leader.filter(|&id| id != node_id && image.broker(id).is_some()) {
                elsewhere.entry(leader).or_default().insert(topic.key(index));
            }
        }
    }
    ends.extend(peers::end_offsets(elsewhere, image, mailbox));

    let of_topic = |(name, offsets): (String, Vec<(i32, Offset)>)| {
        let topic = image.topic(&name)?;
        // A negative offset is how clients say that they have none.
        let offsets = offsets.into_iter().filter(|&(_, committed)| committed.is_known());
        let partitions = offsets.map(|(index, committed)| {
            let lag = ends.get(&topic.key(index)).map(|&end| (end - committed).max(0));
            PartitionLag { index, committed, lag }
        });
        let lag = TopicLag { name: topic.name.clone(), partitions: partitions.collect() };
        (!lag.partitions.is_empty()).then_some(lag)
    };
    let of_group = |Progress { group_id, state, member_count, topics }| {
        let topics = Vec::into_iter(topics).filter_map(of_topic).collect();
        GroupLag { group_id, state, member_count, topics }
    };
    groups.into_iter().map(of_group).collect()
}
