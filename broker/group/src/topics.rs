//! What a coordinator needs to know of the cluster's topics.

use ringlog_authorizer::Requester;
use ringlog_coordinator::Pattern;
use uuid::Uuid;

/// One topic that exists.
#[derive(Clone, Copy, Debug)]
pub struct Topic<'a> {
    pub id: Uuid,
    pub name: &'a str,
    pub partition_count: i32,
}

impl Topic<'_> {
    pub fn has_partition(&self, index: i32) -> bool {
        (0..self.partition_count).contains(&index)
    }
}

/// An unchanging view of all topics.
pub trait Topics {
    fn by_name(&self, name: &str) -> Option<Topic<'_>>;
    fn by_id(&self, id: Uuid) -> Option<Topic<'_>>;
    fn all(&self) -> Box<dyn Iterator<Item = Topic<'_>> + '_>;

    fn may_describe(&self, _asker: Requester<'_>, _name: &str) -> bool {
        true
    }

    /// The names that match and that `requester` may know of, sorted.
    fn matching(&self, pattern: &Pattern, requester: Option<Requester<'_>>) -> Vec<String> {
        let is_visible =
            |name| requester.is_none_or(|requester| self.may_describe(requester, name));
        let matching =
            self.all().filter(|topic| pattern.matches(topic.name) && is_visible(topic.name));
        let mut names: Vec<String> = matching.map(|topic| topic.name.to_owned()).collect();
        names.sort_unstable();
        names
    }
}

/// A partition, named by its topic's id so that it cannot be taken for one of a re-created topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicIdPartition {
    pub topic_id: Uuid,
    pub index: i32,
}

/// Gathers sorted partitions by topic, the shape they have in every message and record.
pub fn by_topic<'a>(
    partitions: impl IntoIterator<Item = &'a TopicIdPartition>,
) -> impl Iterator<Item = (Uuid, Vec<i32>)> {
    let mut partitions = partitions.into_iter().peekable();
    std::iter::from_fn(move || {
        let topic_id = partitions.peek()?.topic_id;
        let run = std::iter::from_fn(|| partitions.next_if(|next| next.topic_id == topic_id));
        Some((topic_id, run.map(|partition| partition.index).collect()))
    })
}

/// The inverse of [`by_topic`], for one topic.
pub fn of_topic(topic_id: Uuid, indexes: &[i32]) -> impl Iterator<Item = TopicIdPartition> {
    indexes.iter().map(move |&index| TopicIdPartition { topic_id, index })
}
