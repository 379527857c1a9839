//! What is known about one transactional id. All of it is stored, whole, in each record.

use std::collections::{BTreeMap, BTreeSet};

use ringlog_protocol::ProducerEpoch;

/// One incarnation of a producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    pub id: i64,
    pub epoch: ProducerEpoch,
}

impl Producer {
    pub fn new(id: i64) -> Self {
        Self { id, epoch: ProducerEpoch(0) }
    }

    /// The highest epoch goes to no client: it is kept for the markers that fence the one before.
    pub fn is_usable(self) -> bool {
        self.epoch < ProducerEpoch::MAX
    }

    /// The next epoch, which may be past the last [usable](Self::is_usable) one.
    pub fn bumped(self) -> Self {
        Self { epoch: ProducerEpoch(self.epoch.0.saturating_add(1)), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The producer has not begun a transaction since it was initialised.
    Empty,
    Ongoing,
    /// The outcome is decided, and markers are being written.
    Ending {
        committed: bool,
    },
    Ended {
        committed: bool,
    },
}

impl Phase {
    /// Kafka's names, each at the index that stands for it in a record. The last two are never
    /// stored, but tools may filter by them.
    pub const NAMES: [&str; 8] = [
        "Empty",
        "Ongoing",
        "PrepareCommit",
        "PrepareAbort",
        "CompleteCommit",
        "CompleteAbort",
        "Dead",
        "PrepareEpochFence",
    ];

    /// In the order of [`NAMES`](Self::NAMES).
    pub const ALL: [Self; 6] = [
        Self::Empty,
        Self::Ongoing,
        Self::Ending { committed: true },
        Self::Ending { committed: false },
        Self::Ended { committed: true },
        Self::Ended { committed: false },
    ];

    pub fn index(self) -> usize {
        Self::ALL.iter().position(|&phase| phase == self).expect("every phase is listed")
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self.index()]
    }

    /// Whether the last transaction commits, once that is decided.
    pub fn outcome(self) -> Option<bool> {
        match self {
            Self::Empty | Self::Ongoing => None,
            Self::Ending { committed } | Self::Ended { committed } => Some(committed),
        }
    }

    /// Whether no partition has, or may have, a transaction open.
    pub fn is_idle(self) -> bool {
        matches!(self, Self::Empty | Self::Ended { .. })
    }
}

/// A set of partitions, by the name of their topic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Partitions {
    by_topic: BTreeMap<String, BTreeSet<i32>>,
    len: usize,
}

impl Partitions {
    pub fn insert(&mut self, topic: &str, index: i32) {
        let indexes = match self.by_topic.get_mut(topic) {
            Some(indexes) => indexes,
            None => self.by_topic.entry(topic.to_owned()).or_default(),
        };
        self.len += usize::from(indexes.insert(index));
    }

    pub fn contains(&self, topic: &str, index: i32) -> bool {
        self.by_topic.get(topic).is_some_and(|indexes| indexes.contains(&index))
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, i32)> {
        self.by_topic
            .iter()
            .flat_map(|(topic, indexes)| indexes.iter().map(move |&index| (topic.as_str(), index)))
    }

    /// In the shape that messages and records have.
    pub fn topics(&self) -> impl Iterator<Item = (String, Vec<i32>)> {
        self.by_topic
            .iter()
            .map(|(topic, indexes)| (topic.clone(), indexes.iter().copied().collect()))
    }
}

impl<'a> Extend<(&'a str, i32)> for Partitions {
    fn extend<I: IntoIterator<Item = (&'a str, i32)>>(&mut self, partitions: I) {
        partitions.into_iter().for_each(|(topic, index)| self.insert(topic, index));
    }
}

impl<'a> FromIterator<(&'a str, i32)> for Partitions {
    fn from_iter<I: IntoIterator<Item = (&'a str, i32)>>(partitions: I) -> Self {
        let mut set = Self::default();
        set.extend(partitions);
        set
    }
}

/// A transactional id's producer, and its current or last transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    /// While the transaction is ending, this is what its markers carry.
    pub producer: Producer,
    /// What the client was before, if it may not have heard of its new epoch yet. It is `None`
    /// once another client has taken over, which is what makes fencing final.
    pub predecessor: Option<Producer>,
    /// The id that takes over after the markers, when they use up the epochs.
    pub successor_id: Option<i64>,
    /// Whether the last decision raised the epoch, so that its markers fence the transaction.
    pub ends_epoch: bool,
    pub phase: Phase,
    pub partitions: Partitions,
    pub timeout_ms: i32,
    /// By the wall clock; -1 before the first transaction.
    pub started_ms: i64,
    pub updated_ms: i64,
}

impl Transaction {
    /// A producer that has just been initialised.
    pub fn empty(producer: Producer, predecessor: Option<Producer>, timeout_ms: i32) -> Self {
        Self {
            producer,
            predecessor,
            successor_id: None,
            ends_epoch: false,
            phase: Phase::Empty,
            partitions: Partitions::default(),
            timeout_ms,
            started_ms: -1,
            updated_ms: -1,
        }
    }

    /// Who may begin the next transaction.
    pub fn next_producer(&self) -> Producer {
        self.successor_id.map_or(self.producer, Producer::new)
    }

    /// Every partition has its marker.
    pub fn finish(&mut self, committed: bool) {
        self.phase = Phase::Ended { committed };
        self.producer = self.next_producer();
        self.successor_id = None;
        self.partitions = Partitions::default();
    }
}
