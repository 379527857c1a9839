//! What a fetcher's next request has to say. The leader remembers each partition's position, so a
//! request names only those that have moved, joined or left.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringlog_replica::FetchPosition;
use ringlog_shard::{Partition, PartitionKey};

/// Partitions come in runs: topics that a script creates one by one, or leaders that move.
const RUN_GAP_MAX: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Schedule {
    followed: HashMap<PartitionKey, Followed>,
    due: Vec<PartitionKey>,
    resting: BinaryHeap<Reverse<(Instant, PartitionKey)>>,
    forgotten: Vec<PartitionKey>,
    /// When a partition was last added, unless that is known to be long ago.
    added_at: Option<Instant>,
}

pub(super) struct Followed {
    pub(super) partition: Rc<Partition>,
    /// What the leader's session holds, if it has the partition.
    pub(super) sent: Option<FetchPosition>,
    /// How many attempts in a row have come to nothing.
    pub(super) failures: u32,
    is_due: bool,
}

impl Schedule {
    pub(super) fn is_empty(&self) -> bool {
        self.followed.is_empty()
    }

    pub(super) fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub(super) fn get(&mut self, key: PartitionKey) -> Option<&mut Followed> {
        self.followed.get_mut(&key)
    }

    pub(super) fn add(&mut self, partition: Rc<Partition>) {
        let key = partition.key;
        self.followed.insert(key, Followed { partition, sent: None, failures: 0, is_due: false });
        self.make_due(key);
        self.added_at = Some(Instant::now());
    }

    /// Whether a partition was added so lately that another is likely to be.
    pub(super) fn expects_more(&mut self) -> bool {
        self.added_at.take_if(|at| at.elapsed() > RUN_GAP_MAX);
        self.added_at.is_some()
    }

    pub(super) fn remove(&mut self, key: PartitionKey) {
        self.suspend(key);
        self.followed.remove(&key);
    }

    /// Has the next request name the partition.
    pub(super) fn make_due(&mut self, key: PartitionKey) {
        if self.get(key).is_some_and(|followed| !std::mem::replace(&mut followed.is_due, true)) {
            self.due.push(key);
        }
    }

    /// Takes the partition out of the session until it is made due.
    pub(super) fn suspend(&mut self, key: PartitionKey) {
        if self.get(key).is_some_and(|followed| followed.sent.take().is_some()) {
            self.forgotten.push(key);
        }
    }

    pub(super) fn rest(&mut self, key: PartitionKey, duration: Duration) {
        self.suspend(key);
        self.resting.push(Reverse((Instant::now() + duration, key)));
    }

    /// Makes due the partitions that have rested, and says how long the next one still has to.
    pub(super) fn end_rests(&mut self) -> Option<Duration> {
        while let Some(&Reverse((until, key))) = self.resting.peek() {
            if let Some(left) = until.checked_duration_since(Instant::now()) {
                return Some(left);
            }
            self.resting.pop();
            self.make_due(key);
        }
        None
    }

    /// The leader remembers nothing any more.
    pub(super) fn restart_session(&mut self) {
        self.forgotten.clear();
        for (key, followed) in &mut self.followed {
            if followed.sent.take().is_some() && !std::mem::replace(&mut followed.is_due, true) {
                self.due.push(*key);
            }
        }
    }

    pub(super) fn due(&self) -> impl Iterator<Item = &Rc<Partition>> {
        self.due.iter().filter_map(|key| Some(&self.followed.get(key)?.partition))
    }

    /// Moves the partitions that are due into `taken`.
    pub(super) fn take_due(&mut self, taken: &mut Vec<Rc<Partition>>) {
        for key in self.due.drain(..) {
            if let Some(followed) = self.followed.get_mut(&key)
                && std::mem::take(&mut followed.is_due)
            {
                taken.push(followed.partition.clone());
            }
        }
    }

    pub(super) fn take_forgotten(&mut self) -> impl Iterator<Item = PartitionKey> {
        self.forgotten.drain(..)
    }
}
