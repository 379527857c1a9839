//! A small group consumer on a thread of its own. It commits after each fetch, and enters what it
//! owns and reads in a history that its group shares.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ringlog_protocol::messages::consumer_group_heartbeat::*;

use super::*;

/// A topic's name and a partition's index.
type Partition = (String, i32);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Range,
    RoundRobin,
    Cooperative,
    Consumer,
}

#[derive(Default)]
struct History {
    owners: BTreeMap<Partition, usize>,
    /// The offsets that were read, in the order in which they were.
    read: BTreeMap<Partition, Vec<i64>>,
    faults: Vec<String>,
}

pub struct Group<'a> {
    broker: &'a Broker,
    id: String,
    topics: Vec<(Topic, i32)>,
    history: Arc<Mutex<History>>,
    readers: BTreeMap<usize, (Arc<AtomicBool>, JoinHandle<()>)>,
    started: usize,
}

impl<'a> Group<'a> {
    /// A group that reads these topics, each given with its partition count.
    pub fn new(broker: &'a Broker, id: &str, topics: &[(&Topic, i32)]) -> Self {
        let topics = topics.iter().map(|&(topic, count)| (topic.clone(), count)).collect();
        Self {
            broker,
            id: id.into(),
            topics,
            history: Arc::default(),
            readers: BTreeMap::new(),
            started: 0,
        }
    }

    pub fn add(&mut self, style: Style) {
        let stop = Arc::new(AtomicBool::new(false));
        let reader = Reader {
            number: self.started,
            style,
            connection: self.broker.connect(),
            member: non_member(&self.id),
            topics: self.topics.clone(),
            positions: BTreeMap::new(),
            history: self.history.clone(),
            stop: stop.clone(),
        };
        self.readers.insert(self.started, (stop, thread::spawn(move || reader.run())));
        self.started += 1;
    }

    /// Has the oldest reader leave.
    pub fn remove_oldest(&mut self) {
        let (_, (stop, thread)) = self.readers.pop_first().unwrap();
        stop.store(true, Ordering::Relaxed);
        thread.join().unwrap();
    }

    #[track_caller]
    fn wait_until(&self, what: &str, condition: impl Fn(&History) -> bool) {
        eventually(what, || {
            let history = self.history.lock().unwrap();
            assert_eq!(history.faults, [""; 0]);
            assert!(
                self.readers.values().all(|(_, thread)| !thread.is_finished()),
                "a reader failed"
            );
            condition(&history)
        });
    }

    #[track_caller]
    pub fn settle(&self) {
        let count: i32 = self.topics.iter().map(|(_, count)| count).sum();
        self.wait_until("every partition has an owner and every reader a partition", |history| {
            let owners: BTreeSet<_> = history.owners.values().collect();
            history.owners.len() == count as usize && owners.into_iter().eq(self.readers.keys())
        });
    }

    /// Expects every partition to be read up to `end`, each record once, and committed there.
    #[track_caller]
    pub fn assert_read_once(&self, end: i64) {
        let mut connection = self.broker.connect();
        for (topic, count) in &self.topics {
            for index in 0..*count {
                let key = (topic.name.clone(), index);
                self.wait_until("all is read", |history| {
                    history.read.get(&key).and_then(|read| read.last()) == Some(&(end - 1))
                });
                eventually("all is committed", || {
                    connection.committed(&self.id, topic, index) == end
                });
                assert_eq!(self.history.lock().unwrap().read[&key], Vec::from_iter(0..end));
            }
        }
    }
}

impl Drop for Group<'_> {
    fn drop(&mut self) {
        // After a failure the readers end with their broker.
        while !self.readers.is_empty() && !thread::panicking() {
            self.remove_oldest();
        }
    }
}

struct Reader {
    number: usize,
    style: Style,
    connection: Connection,
    member: Member,
    topics: Vec<(Topic, i32)>,
    positions: BTreeMap<Partition, i64>,
    history: Arc<Mutex<History>>,
    stop: Arc<AtomicBool>,
}

impl Reader {
    fn run(mut self) {
        while !self.stop.load(Ordering::Relaxed) {
            if self.style == Style::Consumer {
                self.consumer_heartbeat(self.member.generation.max(0));
            } else if self.member.generation < 0
                || self.connection.heartbeat(&self.member).is_error()
            {
                while !self.rebalance() {}
            }
            self.poll();
            thread::sleep(Duration::from_millis(20));
        }
        self.own(BTreeSet::new());
        if self.style == Style::Consumer {
            self.consumer_heartbeat(-1);
        } else {
            assert_eq!(self.connection.leave(&self.member), ErrorCode::NONE);
        }
    }

    fn topic(&self, name: &str) -> Topic {
        self.topics.iter().find(|(topic, _)| topic.name == name).unwrap().0.clone()
    }

    fn own(&mut self, partitions: BTreeSet<Partition>) {
        let mut history = self.history.lock().unwrap();
        history.owners.retain(|_, owner| *owner != self.number);
        for partition in &partitions {
            if let Some(other) = history.owners.insert(partition.clone(), self.number) {
                history
                    .faults
                    .push(format!("{partition:?} is with readers {other} and {}", self.number));
            }
        }
        drop(history);
        self.positions.retain(|partition, _| partitions.contains(partition));
        for partition in partitions {
            let topic = self.topic(&partition.0);
            let resume = |(_, index): &Partition| {
                self.connection.committed(&self.member.group_id, &topic, *index).max(0)
            };
            self.positions.entry(partition).or_insert_with_key(resume);
        }
    }

    fn poll(&mut self) {
        for ((name, index), position) in self.positions.clone() {
            let topic = self.topic(&name);
            let fetched = self.connection.fetch(&topic, index, position, 1 << 20);
            let read = offsets(&records_of(fetched.records.as_slice()));
            let Some(&last) = read.last() else { continue };
            // Records count as read once they are committed, as for an application that is careful.
            if self.connection.commit(&self.member, &topic, index, last + 1).is_ok() {
                self.history
                    .lock()
                    .unwrap()
                    .read
                    .entry((name.clone(), index))
                    .or_default()
                    .extend(read);
                self.positions.insert((name, index), last + 1);
            }
        }
    }

    fn consumer_heartbeat(&mut self, member_epoch: i32) {
        let owned = named(self.positions.keys()).into_iter().map(|owned| TopicPartitions {
            topic_id: self.topic(&owned.topic).id,
            partitions: owned.partitions,
        });
        let request = ConsumerGroupHeartbeatRequest {
            group_id: self.member.group_id.clone(),
            member_id: format!("reader-{}", self.number),
            member_epoch,
            rebalance_timeout_ms: LONG_MS,
            subscribed_topic_names: Some(
                self.topics.iter().map(|(topic, _)| topic.name.clone()).collect(),
            ),
            topic_partitions: Some(owned.collect()),
            ..Default::default()
        };
        let response = self.connection.ask(&request);
        assert_eq!(response.error_code, ErrorCode::NONE);
        (self.member.member_id, self.member.generation) =
            (request.member_id, response.member_epoch);
        let Some(assignment) = response.assignment else { return };
        let partitions = assignment.topic_partitions.iter().flat_map(|assigned| {
            let (topic, _) =
                self.topics.iter().find(|(topic, _)| topic.id == assigned.topic_id).unwrap();
            assigned.partitions.iter().map(|&index| (topic.name.clone(), index))
        });
        self.own(partitions.collect());
    }

    /// One join and sync. Says whether that was enough.
    fn rebalance(&mut self) -> bool {
        if self.style != Style::Cooperative {
            self.own(BTreeSet::new());
        }
        let subscription = ConsumerProtocolSubscription {
            topics: self.topics.iter().map(|(topic, _)| topic.name.clone()).collect(),
            owned_partitions: named(self.positions.keys()),
            ..Default::default()
        };
        let name = format!("{:?}", self.style).to_lowercase();
        let protocols =
            vec![JoinGroupRequestProtocol { name, metadata: subscription.to_versioned_bytes(3) }];
        let joined =
            self.connection.join(JoinGroupRequest { protocols, ..self.member.join_request(&[]) });
        if joined.error_code == ErrorCode::REBALANCE_IN_PROGRESS {
            self.member.member_id = joined.member_id;
            return false;
        }
        self.member = self.member.joined(&joined);

        let assignments = self.assign(&joined.members);
        let synced =
            self.connection.ask(&SyncGroupRequest { assignments, ..self.member.sync_request(&[]) });
        if synced.error_code.is_error() {
            return false;
        }
        let assignment = decode::<ConsumerProtocolAssignment>(&synced.assignment).unwrap().1;
        let assigned = flattened(&assignment.assigned_partitions);
        let keeps_all = self.positions.keys().all(|partition| assigned.contains(partition));
        self.own(assigned);
        keeps_all
    }

    /// A partition that another member still claims is left out, for the next rebalance.
    fn assign(&self, members: &[JoinGroupResponseMember]) -> Vec<SyncGroupRequestAssignment> {
        let claims = |member: &JoinGroupResponseMember| {
            flattened(
                &decode::<ConsumerProtocolSubscription>(&member.metadata)
                    .unwrap()
                    .1
                    .owned_partitions,
            )
        };
        let claimed: BTreeSet<_> = members.iter().flat_map(claims).collect();
        let share = |(rank, member): (usize, &JoinGroupResponseMember)| {
            let all = self
                .topics
                .iter()
                .flat_map(|(topic, count)| (0..*count).map(move |index| (topic, index, *count)));
            let mine = all.enumerate().filter(|&(serial, (_, index, count))| match self.style {
                Style::Range => index as usize * members.len() / count as usize == rank,
                _ => serial % members.len() == rank,
            });
            let mut mine: Vec<_> =
                mine.map(|(_, (topic, index, _))| (topic.name.clone(), index)).collect();
            mine.retain(|partition| {
                !claimed.contains(partition) || claims(member).contains(partition)
            });
            let assignment =
                ConsumerProtocolAssignment { assigned_partitions: named(&mine), user_data: None };
            SyncGroupRequestAssignment {
                member_id: member.member_id.clone(),
                assignment: assignment.to_versioned_bytes(3),
            }
        };
        members.iter().enumerate().map(share).collect()
    }
}

fn named<'a>(partitions: impl IntoIterator<Item = &'a Partition>) -> Vec<TopicPartition> {
    let one = |(topic, index): &Partition| TopicPartition {
        topic: topic.clone(),
        partitions: vec![*index],
    };
    partitions.into_iter().map(one).collect()
}

fn flattened(named: &[TopicPartition]) -> BTreeSet<Partition> {
    named
        .iter()
        .flat_map(|named| named.partitions.iter().map(|&index| (named.topic.clone(), index)))
        .collect()
}
