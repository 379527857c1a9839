//! The small values that the producer, the consumer and the admin client have in common.

use std::{fmt, sync::Arc};

/// One partition of one topic. Clones share the topic's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    topic: Arc<str>,
    partition: i32,
}

impl TopicPartition {
    /// Names a partition.
    pub fn new(topic: &str, partition: i32) -> Self {
        Self { topic: topic.into(), partition }
    }

    /// The topic's name.
    #[inline]
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The partition's number, counted from zero.
    #[inline]
    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// Another partition of the same topic, without copying the name.
    pub(crate) fn sibling(&self, partition: i32) -> Self {
        Self { topic: self.topic.clone(), partition }
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.topic.escape_debug(), self.partition)
    }
}

/// A place in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// The oldest record that is still kept.
    Beginning,
    /// Just past the newest record.
    End,
    /// This offset.
    Offset(i64),
    /// The first record stamped at or after this time, in milliseconds since the Unix epoch; the
    /// end if there is none.
    Timestamp(i64),
}

/// A record's header. Kafka's clients write names as UTF-8, but no broker enforces that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    pub(crate) name: &'a [u8],
    pub(crate) value: Option<&'a [u8]>,
}

impl<'a> Header<'a> {
    /// A header with a value.
    pub const fn new(name: &'a str, value: &'a [u8]) -> Self {
        Self { name: name.as_bytes(), value: Some(value) }
    }

    /// A header whose value is null.
    pub const fn null(name: &'a str) -> Self {
        Self { name: name.as_bytes(), value: None }
    }

    /// A header as another one was read, whose name need not be UTF-8.
    pub const fn from_bytes(name: &'a [u8], value: Option<&'a [u8]>) -> Self {
        Self { name, value }
    }

    /// The header's name.
    pub fn name(&self) -> &'a [u8] {
        self.name
    }

    /// The header's value, unless it is null.
    pub fn value(&self) -> Option<&'a [u8]> {
        self.value
    }
}

/// Nests per-partition items under their topics, as requests want them. Order is kept, so only
/// neighbours are merged.
pub(crate) fn by_topic<'a, T>(
    items: impl IntoIterator<Item = (&'a TopicPartition, T)>,
) -> impl Iterator<Item = (String, Vec<T>)> {
    let mut topics: Vec<(String, Vec<T>)> = Vec::new();
    for (partition, item) in items {
        match topics.last_mut() {
            Some((topic, nested)) if topic == partition.topic() => nested.push(item),
            _ => topics.push((partition.topic().to_owned(), vec![item])),
        }
    }
    topics.into_iter()
}
