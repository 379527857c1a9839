//! What a consumer is reading, from one of its fetches to the next.
//!
//! In an incremental session (KIP-227), requests and responses name only the partitions that have
//! changed. Many clients name all of theirs every time. Those are remembered too, so that only what
//! differs from the request before has to be read. They have a budget of their own, so that they
//! never keep a client from getting a session.
//!
//! A session belongs to its connection, and ends with it. So none is ever left behind or has to be
//! evicted; a client that reconnects is told that its session is gone, and opens another.

use std::sync::Arc;

use foldhash::HashMap;
use ringlog_common::semaphore::Permit;
use ringlog_protocol::messages::fetch::{FetchRequest, FetchTopic};
use ringlog_protocol::{ErrorCode, LeaderEpoch, Offset};
use ringlog_shard::{Ends, Isolation, Node, PartitionKey, ReadRequest, Session};
use slab::Slab;
use uuid::Uuid;

/// The epochs that mark a full request: one asks for a session, the other for none.
const OPEN: i32 = 0;
const SESSIONLESS: i32 = -1;

/// No topic has a longer name, so no session remembers one.
const TOPIC_NAME_MAX_BYTES: usize = 249;

/// A topic as a request names it: by name or by id, with the other left empty.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct TopicLabel {
    pub(crate) name: String,
    pub(crate) id: Uuid,
}

/// What a consumer asks of a partition.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Asked {
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) offset: Offset,
    pub(crate) max_bytes: usize,
}

/// One partition that a consumer is reading.
pub(crate) struct CachedPartition {
    pub(crate) topic: Arc<TopicLabel>,
    pub(crate) index: i32,
    pub(crate) asked: Asked,
    /// Its place in a response. One that is served goes to the back, so that a limit on the
    /// response's size starves none.
    pub(crate) rank: u64,
    /// What it is among the shards' partitions, if it could be routed.
    pub(crate) key: Option<PartitionKey>,
    /// As they were last read, and as the client was last told.
    pub(crate) ends: Option<Ends>,
    pub(crate) reported: Option<Ends>,
    /// Where its result is, while a fetch has one.
    pub(crate) result: Option<usize>,
    is_due: bool,
}

/// What holds for all the partitions. When it changes, all are read again.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Terms {
    pub(crate) image_version: i64,
    pub(crate) version: i16,
    pub(crate) isolation: Isolation,
    pub(crate) max_bytes: usize,
}

pub(crate) struct FetchSession {
    pub(crate) partitions: Slab<CachedPartition>,
    pub(crate) reads: Session<ReadRequest>,
    slots: HashMap<Arc<TopicLabel>, HashMap<i32, usize>>,
    /// The partitions of a full request, in its order.
    pub(crate) listed: Vec<usize>,
    /// Those that the shards have yet to be asked for.
    due: Vec<usize>,
    terms: Option<Terms>,
    next_rank: u64,
    by_id: bool,
    lease: Option<Lease>,
    /// Without it the session lasts for one request.
    permit: Option<Permit>,
}

struct Lease {
    id: i32,
    next_epoch: i32,
    _slot: Permit,
}

/// A connection's incremental session, and what it last asked for outside one.
#[derive(Default)]
pub(crate) struct FetchSessions {
    incremental: Option<Box<FetchSession>>,
    sessionless: Option<Box<FetchSession>>,
}

impl FetchSessions {
    /// Applies a request to its session, and takes that out.
    pub(crate) fn resolve(
        &mut self,
        node: &Node,
        request: &FetchRequest,
        by_id: bool,
    ) -> Result<Box<FetchSession>, ErrorCode> {
        let named = self.incremental.take_if(|session| session.id() == request.session_id);
        if matches!(request.session_epoch, OPEN | SESSIONLESS) {
            drop(named);
            let mut lease = None;
            if request.session_epoch == OPEN {
                self.incremental = None;
                lease = Lease::new(node);
            }
            let known = self.sessionless.take().filter(|it| lease.is_none() && it.by_id == by_id);
            let mut session = known.unwrap_or_else(|| FetchSession::new(node, by_id, lease));
            session.replace(&request.topics);
            if !session.fits(request) {
                (session.lease, session.permit) = (None, None);
            }
            return Ok(session);
        }

        let mut session = named.ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND)?;
        let lease = session.lease.as_mut().expect("an incremental session has a lease");
        if lease.next_epoch != request.session_epoch {
            self.incremental = Some(session);
            return Err(ErrorCode::INVALID_FETCH_SESSION_EPOCH);
        }
        if session.by_id != by_id {
            return Err(ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR);
        }
        lease.next_epoch = lease.next_epoch.checked_add(1).unwrap_or(1);
        session.listed.clear();
        session.add(&request.topics, |_, _| {});
        for topic in &request.forgotten_topics_data {
            let label = TopicLabel { name: topic.topic.clone(), id: topic.topic_id };
            topic.partitions.iter().for_each(|&index| session.forget(&label, index));
        }
        if session.fits(request) { Ok(session) } else { Err(ErrorCode::FETCH_SESSION_ID_NOT_FOUND) }
    }

    pub(crate) fn put_back(&mut self, session: Box<FetchSession>) {
        if session.lease.is_some() {
            self.incremental = Some(session);
        } else if session.permit.is_some() {
            self.sessionless = Some(session);
        }
    }
}

impl FetchSession {
    fn new(node: &Node, by_id: bool, lease: Option<Lease>) -> Box<Self> {
        let budget = match lease {
            Some(_) => &node.fetch_session_partitions,
            None => &node.sessionless_partitions,
        };
        Box::new(Self {
            partitions: Slab::new(),
            reads: Session::default(),
            slots: HashMap::default(),
            listed: Vec::new(),
            due: Vec::new(),
            terms: None,
            next_rank: 0,
            by_id,
            lease,
            permit: budget.take(0),
        })
    }

    /// The id that the client is told; 0 means that there is no session.
    pub(crate) fn id(&self) -> i32 {
        self.lease.as_ref().map_or(0, |lease| lease.id)
    }

    /// Makes every partition due if `terms` are not those that it was read under.
    pub(crate) fn set_terms(&mut self, terms: Terms) {
        if self.terms.replace(terms) != Some(terms) {
            for (slot, partition) in &mut self.partitions {
                partition.ends = None;
                partition.make_due(slot, &mut self.due);
            }
        }
    }

    /// Takes the slot of a partition that is due.
    pub(crate) fn next_due(&mut self) -> Option<usize> {
        let is_due = |it: &mut CachedPartition| std::mem::take(&mut it.is_due);
        std::iter::from_fn(|| self.due.pop())
            .find(|&slot| self.partitions.get_mut(slot).is_some_and(is_due))
    }

    /// For a partition that the next read has to look at again, even if no request names it.
    pub(crate) fn keep_due(&mut self, slot: usize, was_served: bool) {
        let partition = &mut self.partitions[slot];
        partition.make_due(slot, &mut self.due);
        if was_served {
            partition.rank = self.next_rank;
            self.next_rank += 1;
        }
    }

    /// Makes the session's partitions those of a full request.
    fn replace(&mut self, topics: &[FetchTopic]) {
        let mut listed = std::mem::take(&mut self.listed);
        listed.clear();
        let is_listed = |listed: &[usize], slot, rank| listed.get(rank as usize) == Some(&slot);
        self.add(topics, |slot, partition| {
            if !is_listed(&listed, slot, partition.rank) {
                (partition.rank, partition.reported) = (listed.len() as u64, None);
                listed.push(slot);
            }
        });
        if listed.len() < self.partitions.len() {
            let all = self.partitions.iter();
            let others = all.filter(|(slot, it)| !is_listed(&listed, *slot, it.rank));
            let others: Vec<_> = others.map(|(_, it)| (it.topic.clone(), it.index)).collect();
            others.iter().for_each(|(label, index)| self.forget(label, *index));
        }
        (self.next_rank, self.listed) = (listed.len() as u64, listed);
    }

    fn add(&mut self, topics: &[FetchTopic], mut each: impl FnMut(usize, &mut CachedPartition)) {
        for topic in topics.iter().filter(|topic| !topic.partitions.is_empty()) {
            let label = TopicLabel { name: topic.topic.clone(), id: topic.topic_id };
            let known = self.slots.get_key_value(&label).map(|(known, _)| known.clone());
            let label = known.unwrap_or_else(|| Arc::new(label));
            let slots = self.slots.entry(label.clone()).or_default();
            for named in &topic.partitions {
                let asked = Asked {
                    leader_epoch: LeaderEpoch(named.current_leader_epoch),
                    offset: Offset(named.fetch_offset),
                    max_bytes: named.partition_max_bytes.max(0) as usize,
                };
                let mut is_new = false;
                let slot = *slots.entry(named.partition).or_insert_with(|| {
                    is_new = true;
                    self.next_rank += 1;
                    self.partitions.insert(CachedPartition {
                        topic: label.clone(),
                        index: named.partition,
                        asked,
                        rank: self.next_rank - 1,
                        key: None,
                        ends: None,
                        reported: None,
                        result: None,
                        is_due: false,
                    })
                });
                let partition = &mut self.partitions[slot];
                if std::mem::replace(&mut partition.asked, asked) != asked || is_new {
                    partition.make_due(slot, &mut self.due);
                }
                each(slot, partition);
            }
        }
    }

    fn forget(&mut self, label: &TopicLabel, index: i32) {
        let Some(slots) = self.slots.get_mut(label) else { return };
        let Some(slot) = slots.remove(&index) else { return };
        if slots.is_empty() {
            self.slots.remove(label);
        }
        self.partitions.remove(slot).key.into_iter().for_each(|key| self.reads.remove(key));
    }

    /// Whether the node can afford to remember the session. What has once been allocated for
    /// partitions stays so, and goes on counting. A topic takes about as much as a partition.
    fn fits(&mut self, request: &FetchRequest) -> bool {
        let count = self.partitions.len() + self.slots.len();
        request.topics.iter().all(|topic| topic.topic.len() <= TOPIC_NAME_MAX_BYTES)
            && self.permit.as_mut().is_some_and(|it| count <= it.count() || it.resize(count))
    }
}

impl CachedPartition {
    fn make_due(&mut self, slot: usize, due: &mut Vec<usize>) {
        if !std::mem::replace(&mut self.is_due, true) {
            due.push(slot);
        }
    }
}

impl Lease {
    fn new(node: &Node) -> Option<Self> {
        Some(Self { _slot: node.fetch_sessions.take(1)?, id: fastrand::i32(1..), next_epoch: 1 })
    }
}
