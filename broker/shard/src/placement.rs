//! Which shard owns each partition. Every shard has a copy of the table, which only a
//! [hand-over](super::hand_over) changes, so a lookup takes no lock. It is never stored.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use async_lock::RwLock;
use foldhash::HashMap;
use ringlog_metadata::{Image, PartitionKey, Topic};
use ringlog_runtime::sync::Notify;

use super::{Partition, Shard};

#[derive(Default)]
pub(super) struct Placement {
    /// The owners of the partitions that are away from their homes.
    overrides: RefCell<HashMap<PartitionKey, usize>>,
    in_transit: Cell<Option<PartitionKey>>,
    settled: Notify,
}

impl Placement {
    pub(super) fn begin_transit(&self, key: PartitionKey) {
        self.in_transit.set(Some(key));
    }

    /// `away_at` is the partition's owner, unless that is its home.
    pub(super) fn end_transit(&self, key: PartitionKey, away_at: Option<usize>) {
        match away_at {
            Some(owner) => self.overrides.borrow_mut().insert(key, owner),
            None => self.overrides.borrow_mut().remove(&key),
        };
        self.in_transit.set(None);
        self.settled.notify();
    }

    pub(super) fn forget_deleted_topics(&self, image: &Image) {
        self.overrides.borrow_mut().retain(|key, _| image.topic_by_id(key.topic_id).is_some());
    }
}

/// A hand-over has it alone. Those who need each partition to be on exactly one shard share it.
#[derive(Default)]
pub struct PlacementLock(pub(super) Arc<RwLock<()>>);

impl PlacementLock {
    /// Waits until no hand-over is under way. None begins until the result is dropped.
    pub async fn hold(&self) -> impl Send + use<> {
        self.0.read_arc().await
    }

    /// [`hold`](Self::hold), for threads other than the shards.
    pub fn hold_blocking(&self) -> impl Sized + '_ {
        self.0.read_blocking()
    }
}

/// See [`Shard::anchor`].
#[must_use]
pub struct Anchors(Vec<Rc<Partition>>);

impl Drop for Anchors {
    fn drop(&mut self) {
        self.0.iter().for_each(|partition| partition.anchors.update(|count| count - 1));
    }
}

impl Shard {
    /// The shard that owns a partition. It holds only until the caller next waits.
    #[inline]
    pub fn owner(&self, topic: &Topic, partition: i32) -> usize {
        let away_at = self.placement.overrides.borrow().get(&topic.key(partition)).copied();
        away_at.unwrap_or_else(|| self.home(topic, partition))
    }

    /// Where a partition starts out, which is the same on all nodes with as many shards.
    #[inline]
    pub(super) fn home(&self, topic: &Topic, partition: i32) -> usize {
        ((topic.ordinal + partition as u64) % self.count() as u64) as usize
    }

    /// Whether the partition is being handed over. No producer's batch may be sent to it meanwhile.
    #[inline]
    pub fn is_in_transit(&self, key: PartitionKey) -> bool {
        self.placement.in_transit.get() == Some(key)
    }

    /// Waits until none of the partitions that the caller needs, by topic name and index, is in transit. What it then
    /// sends to them without waiting finds them.
    pub async fn await_placement(&self, is_needed: impl Fn(&str, i32) -> bool) {
        self.await_placement_of(|key| {
            self.image().topic_by_id(key.topic_id).is_some_and(|it| is_needed(&it.name, key.index))
        })
        .await;
    }

    /// [`await_placement`](Self::await_placement), by key.
    pub async fn await_placement_of(&self, is_needed: impl Fn(PartitionKey) -> bool) {
        let Placement { in_transit, settled, .. } = &self.placement;
        settled.until(|| !in_transit.get().is_some_and(&is_needed)).await;
    }

    /// Keeps partitions on this shard until the result is dropped, for work on them that has to wait.
    pub fn anchor(&self, keys: impl IntoIterator<Item = PartitionKey>) -> Anchors {
        let partitions: Vec<_> = keys.into_iter().flat_map(|key| self.partition(key)).collect();
        partitions.iter().for_each(|partition| partition.anchors.update(|count| count + 1));
        Anchors(partitions)
    }

    /// The shard to ask about a partition that has [moved](super::PartitionError::Moved) from shard `asked`. It waits
    /// only if the table has no other answer yet, since a later hand-over may be waiting for the caller.
    pub async fn find_moved(&self, key: PartitionKey, asked: usize) -> usize {
        self.await_placement_of(|it| it == key && self.owner_of(key) == Some(asked)).await;
        self.owner_of(key).unwrap_or(self.index())
    }

    fn owner_of(&self, key: PartitionKey) -> Option<usize> {
        let image = self.image();
        let topic = image.topic_by_id(key.topic_id)?;
        topic.partition(key.index).map(|_| self.owner(topic, key.index))
    }

    /// Whether another shard would know more of a partition that this one lacks.
    pub(super) fn is_elsewhere(&self, key: PartitionKey) -> bool {
        self.is_in_transit(key) || self.owner_of(key).is_some_and(|owner| owner != self.index())
    }
}
