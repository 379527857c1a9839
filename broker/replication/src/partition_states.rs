//! The state of each partition of a fetcher. A partition is due, in the fetch session, delayed until
//! some time, or paused while something is done to its log. Only those that are due cost anything.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem;
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use ringlog_client::unstable::FetchSession;
use ringlog_protocol::messages::fetch::FetchPartition;
use ringlog_protocol::{LeaderEpoch, Offset};
use ringlog_replica::FetchPosition;
use ringlog_shard::{Partition, PartitionKey};
use uuid::Uuid;

/// Partitions come in runs: topics that a script creates one by one, or leaders that move.
const RUN_GAP_MAX: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct PartitionStates {
    pub(super) session: FetchSession<(Uuid, i32)>,
    states: HashMap<PartitionKey, PartitionState>,
    due: Vec<PartitionKey>,
    delayed: BinaryHeap<Reverse<(Instant, PartitionKey)>>,
    /// When a partition was last added, unless that is known to be long ago.
    added_at: Option<Instant>,
}

pub(super) struct PartitionState {
    partition: Rc<Partition>,
    /// How many attempts in a row have come to nothing.
    pub(super) failures: u32,
    is_due: bool,
}

impl PartitionStates {
    pub(super) fn is_empty(&self) -> bool {
        self.states.is_empty()
    }

    pub(super) fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub(super) fn get(&mut self, key: PartitionKey) -> Option<&mut PartitionState> {
        self.states.get_mut(&key)
    }

    pub(super) fn add(&mut self, partition: Rc<Partition>) {
        let key = partition.key;
        self.states.insert(key, PartitionState { partition, failures: 0, is_due: false });
        self.make_due(key);
        self.added_at = Some(Instant::now());
    }

    /// Whether a partition was added so lately that another is likely to be.
    pub(super) fn expects_more(&mut self) -> bool {
        self.added_at.take_if(|at| at.elapsed() > RUN_GAP_MAX);
        self.added_at.is_some()
    }

    pub(super) fn remove(&mut self, key: PartitionKey) {
        self.pause(key);
        self.states.remove(&key);
    }

    /// Has the partition's position reported in the next request.
    pub(super) fn make_due(&mut self, key: PartitionKey) {
        if self.get(key).is_some_and(|state| !mem::replace(&mut state.is_due, true)) {
            self.due.push(key);
        }
    }

    /// Takes the partition out of the session until it is made due.
    pub(super) fn pause(&mut self, key: PartitionKey) {
        self.session.remove(&(key.topic_id, key.index));
    }

    pub(super) fn delay(&mut self, key: PartitionKey, duration: Duration) {
        self.pause(key);
        self.delayed.push(Reverse((Instant::now() + duration, key)));
    }

    /// Makes due the partitions whose delay is over, and says how long the next one still lasts.
    pub(super) fn end_delays(&mut self) -> Option<Duration> {
        while let Some(&Reverse((until, key))) = self.delayed.peek() {
            if let Some(left) = until.checked_duration_since(Instant::now()) {
                return Some(left);
            }
            self.delayed.pop();
            self.make_due(key);
        }
        None
    }

    /// A session ends with its connection, so all its partitions are due again.
    pub(super) fn restart_session(&mut self) {
        let ended = mem::replace(&mut self.session, FetchSession::for_follower());
        ended.keys().for_each(|&(topic_id, index)| self.make_due(PartitionKey { topic_id, index }));
    }

    pub(super) fn due(&self) -> impl Iterator<Item = &Rc<Partition>> {
        self.due.iter().filter_map(|key| Some(&self.states.get(key)?.partition))
    }

    /// Moves the partitions that are due into `taken`.
    pub(super) fn take_due(&mut self, taken: &mut Vec<Rc<Partition>>) {
        for key in self.due.drain(..) {
            if let Some(state) = self.states.get_mut(&key)
                && mem::take(&mut state.is_due)
            {
                taken.push(state.partition.clone());
            }
        }
    }

    pub(super) fn fetch_from(
        &mut self,
        key: PartitionKey,
        position: FetchPosition,
        max_bytes: i32,
    ) {
        let wanted = FetchPartition {
            partition: key.index,
            current_leader_epoch: position.leader_epoch.0,
            fetch_offset: position.end_offset.0,
            last_fetched_epoch: position.last_epoch.0,
            log_start_offset: position.start_offset.0,
            partition_max_bytes: max_bytes,
            ..Default::default()
        };
        if self.states.contains_key(&key) {
            self.session.set((key.topic_id, key.index), wanted);
        }
    }

    /// The partition with the position that the leader was last told, if it is in the session.
    pub(super) fn in_session(&self, key: PartitionKey) -> Option<(Rc<Partition>, FetchPosition)> {
        let sent = self.session.get(&(key.topic_id, key.index))?;
        let position = FetchPosition {
            leader_epoch: LeaderEpoch(sent.current_leader_epoch),
            start_offset: Offset(sent.log_start_offset),
            end_offset: Offset(sent.fetch_offset),
            last_epoch: LeaderEpoch(sent.last_fetched_epoch),
        };
        Some((self.states.get(&key)?.partition.clone(), position))
    }
}
