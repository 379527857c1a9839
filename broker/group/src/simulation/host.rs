//! A coordinator over a log in memory and a clock that the test moves.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashSet;
use ringlog_config::{Config, GroupConfig};
use ringlog_coordinator::{Moment, Now, RequestToken, StateMachine};
use ringlog_protocol::ErrorCode;
use ringlog_protocol::batch::{Batch, Scratch};
use ringlog_protocol::messages::offset_commit::*;
use ringlog_protocol::messages::offset_fetch::OffsetFetchRequestGroup;
use uuid::Uuid;

use crate::context::Reply;
use crate::coordinator::{Coordinator, Replay};
use crate::topics::{Topic, Topics};

/// Topics by name, with their ids and partition counts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog(pub BTreeMap<String, (Uuid, i32)>);

impl Topics for Catalog {
    fn by_name(&self, name: &str) -> Option<Topic<'_>> {
        self.all().find(|topic| topic.name == name)
    }

    fn by_id(&self, id: Uuid) -> Option<Topic<'_>> {
        self.all().find(|topic| topic.id == id)
    }

    fn all(&self) -> Box<dyn Iterator<Item = Topic<'_>> + '_> {
        Box::new(self.0.iter().map(|(name, &(id, partition_count))| Topic {
            id,
            name,
            partition_count,
        }))
    }
}

/// A mistake that a test plants around the coordinator, to show that the checks can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// A commit is acknowledged before it is stored.
    EarlyAcknowledgement,
    /// A member counts as having given up its partitions as soon as it has been told to.
    EarlyHandover,
    /// No timeout ever fires.
    LostAlarms,
}

pub struct Host {
    pub bug: Option<Bug>,
    pub coordinator: Coordinator,
    pub catalog: Catalog,
    pub now: Now,
    /// Keys and values.
    pub log: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    pub random: fastrand::Rng,
    config: Arc<GroupConfig>,
}

impl Host {
    pub fn new(seed: u64, settings: &[(&str, &str)]) -> Self {
        let config = Config::from_settings(settings.iter().copied()).unwrap();
        let config = Arc::new(config.broker.groups.clone());
        let now = Now { steady: Moment(0), wall_ms: 1_700_000_000_000 };
        let topics = Arc::new(Catalog::default());
        let coordinator = Coordinator::new(Replay::default(), config.clone(), topics, seed, now);
        let random = fastrand::Rng::with_seed(!seed);
        let (bug, catalog, log) = Default::default();
        Self { bug, coordinator, catalog, now, log, random, config }
    }

    /// Creates or grows a topic.
    pub fn set_topic(&mut self, name: &str, partition_count: i32) {
        let id = Uuid::from_u128(self.random.u128(..));
        self.catalog.0.entry(name.to_owned()).or_insert((id, 0)).1 = partition_count;
        self.coordinator.set_topics(Arc::new(self.catalog.clone()), self.now);
    }

    pub fn delete_topic(&mut self, name: &str) {
        self.catalog.0.remove(name);
        self.coordinator.set_topics(Arc::new(self.catalog.clone()), self.now);
    }

    /// Moves the clocks on, stopping at each alarm.
    pub fn pass(&mut self, duration_ms: i64) {
        let end = self.now.steady.after(duration_ms);
        while self.now.steady < end {
            let rings = self.bug != Some(Bug::LostAlarms);
            let alarm = if rings { self.coordinator.next_alarm() } else { Moment::NEVER };
            let next = alarm.clamp(self.now.steady, end);
            self.now = Now { steady: next, wall_ms: self.now.wall_ms + next.0 - self.now.steady.0 };
            if rings {
                self.coordinator.wake(self.now);
            }
        }
    }

    /// Stores the coordinator's records, and returns the replies that waited for them.
    pub fn flush(&mut self) -> Vec<(RequestToken, Reply)> {
        let output = self.coordinator.take_output(self.now);
        output.batches.iter().for_each(|batch| self.store(batch));
        output.replies
    }

    fn store(&mut self, batch: &Bytes) {
        for record in Batch::parse(batch).unwrap().records(&mut Scratch::new()).unwrap() {
            let record = record.unwrap();
            self.log.push((record.key.unwrap().to_vec(), record.value.map(<[u8]>::to_vec)));
        }
    }

    /// Compacts the first `length` records: only the last of each key among them stays, and perhaps
    /// not even that if it is a deletion.
    pub fn compact(&mut self, length: usize, keeps_deletions: bool) {
        let mut seen = HashSet::default();
        let latest = self.log.drain(..length).rev().filter(|(key, _)| seen.insert(key.clone()));
        let kept: Vec<_> = latest.filter(|(_, value)| keeps_deletions || value.is_some()).collect();
        self.log.splice(..0, kept.into_iter().rev());
    }

    /// Replaces the coordinator with one read from the log. What was not flushed is lost.
    pub fn restart(&mut self) {
        let mut replay = Replay::default();
        self.log.iter().for_each(|(key, value)| replay.apply(key, value.as_deref()).unwrap());
        let (config, topics) = (self.config.clone(), Arc::new(self.catalog.clone()));
        self.coordinator = Coordinator::new(replay, config, topics, self.random.u64(..), self.now);
    }

    pub fn commit(&mut self, request: OffsetCommitRequest) -> ErrorCode {
        self.coordinator.commit(self.now, 9, request).map_or_else(|code| code, |codes| codes[0])
    }

    /// All of a group's offsets.
    pub fn offsets(&self, group_id: &str) -> BTreeMap<(String, i32), i64> {
        let request =
            OffsetFetchRequestGroup { group_id: group_id.to_owned(), ..Default::default() };
        let mut offsets = BTreeMap::new();
        for topic in self.coordinator.fetch_offsets(request, false).unwrap() {
            for partition in topic.partitions {
                offsets.insert(
                    (topic.name.clone(), partition.partition_index),
                    partition.committed_offset,
                );
            }
        }
        offsets
    }
}

/// A commit of one offset from outside any group.
pub fn commit_request(
    group_id: &str,
    topic: &str,
    partition_index: i32,
    offset: i64,
) -> OffsetCommitRequest {
    let commit = OffsetCommitRequestPartition {
        partition_index,
        committed_offset: offset,
        ..Default::default()
    };
    let topic = OffsetCommitRequestTopic {
        name: topic.to_owned(),
        partitions: vec![commit],
        ..Default::default()
    };
    OffsetCommitRequest { group_id: group_id.to_owned(), topics: vec![topic], ..Default::default() }
}
