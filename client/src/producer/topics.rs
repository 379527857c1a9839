//! The topics that a producer has met: their partitions, each with its queue and its leader.

use std::collections::HashMap;
use std::mem;
use std::rc::Rc;

use super::broker_queue::{BrokerQueue, Slot};
use super::partitioner::Partitioner;
use super::queue::Queue;
use crate::TopicPartition;
use crate::config::KeylessPartitioning;

pub struct Partition {
    pub name: TopicPartition,
    pub queue: Queue,
    /// Its leader's queue, if it has one.
    pub broker: Option<Rc<BrokerQueue>>,
    /// Whether it is among its broker's waiting partitions.
    pub is_listed: bool,
    /// The size of its last batch, before compression.
    pub usual_batch_bytes: usize,
}

struct Topic {
    name: String,
    /// Never shrinks, since batches may wait in partitions that a recreated topic lacks.
    partitions: Vec<Partition>,
    partitioner: Partitioner,
    /// Whether it got a batch since its leaders were last looked up.
    is_used: bool,
}

pub struct Topics {
    topics: Vec<Topic>,
    indexes: HashMap<String, usize>,
    /// Runs of records to one topic skip the hashing.
    last_found: usize,
    mode: KeylessPartitioning,
    batch_bytes: usize,
}

impl Topics {
    pub fn new(mode: KeylessPartitioning, batch_bytes: usize) -> Self {
        Self { topics: Vec::new(), indexes: HashMap::new(), last_found: 0, mode, batch_bytes }
    }

    #[inline]
    pub fn find(&mut self, name: &str) -> Option<usize> {
        if self.topics.get(self.last_found)?.name != name {
            self.last_found = *self.indexes.get(name)?;
        }
        Some(self.last_found)
    }

    #[inline]
    pub fn partitioner(&mut self, topic: usize) -> &mut Partitioner {
        &mut self.topics[topic].partitioner
    }

    #[inline]
    pub fn partition(&mut self, slot: Slot) -> &mut Partition {
        &mut self.topics[slot.topic].partitions[slot.partition]
    }

    pub fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.topics.iter().flat_map(|topic| &topic.partitions)
    }

    pub fn partitions_mut(&mut self) -> impl Iterator<Item = &mut Partition> {
        self.topics.iter_mut().flat_map(|topic| &mut topic.partitions)
    }

    pub fn slots(&self) -> Vec<Slot> {
        let slots = self.topics.iter().enumerate().flat_map(|(topic, found)| {
            (0..found.partitions.len()).map(move |partition| Slot { topic, partition })
        });
        slots.collect()
    }

    pub fn mark_used(&mut self, topic: usize) {
        self.topics[topic].is_used = true;
    }

    /// Whether a batch waits for a partition that has no leader.
    pub fn any_leaderless(&self) -> bool {
        self.partitions().any(|p| p.broker.is_none() && !p.queue.batches.is_empty())
    }

    /// The topics whose leaders matter. Asking about idle ones would create them again after they
    /// were deleted.
    pub fn take_used(&mut self) -> Vec<String> {
        let used = self.topics.iter_mut().filter_map(|topic| {
            let is_busy = || topic.partitions.iter().any(|p| !p.queue.batches.is_empty());
            (mem::take(&mut topic.is_used) || is_busy()).then(|| topic.name.clone())
        });
        used.collect()
    }

    /// Sets the leader of each partition. Says whether one that was known before has moved.
    pub fn update(&mut self, name: &str, brokers: Vec<Option<Rc<BrokerQueue>>>) -> bool {
        let index = match self.find(name) {
            Some(index) => index,
            None if brokers.is_empty() => return false,
            None => self.add(name),
        };
        let topic = &mut self.topics[index];
        if !brokers.is_empty() {
            topic.partitioner.update(brokers.iter().map(Option::is_some));
        }
        let mut brokers = brokers.into_iter();
        let mut any_moved = false;
        for partition in &mut topic.partitions {
            let broker = brokers.next().flatten();
            any_moved |=
                broker.as_ref().map(Rc::as_ptr) != partition.broker.as_ref().map(Rc::as_ptr);
            partition.broker = broker;
        }
        let first = TopicPartition::new(name, 0);
        for broker in brokers {
            topic.partitions.push(Partition {
                name: first.sibling(topic.partitions.len() as i32),
                queue: Queue::default(),
                broker,
                is_listed: false,
                usual_batch_bytes: 0,
            });
        }
        any_moved
    }

    fn add(&mut self, name: &str) -> usize {
        self.indexes.insert(name.to_owned(), self.topics.len());
        self.topics.push(Topic {
            name: name.to_owned(),
            partitions: Vec::new(),
            partitioner: Partitioner::new(self.mode, self.batch_bytes),
            is_used: false,
        });
        self.topics.len() - 1
    }
}
