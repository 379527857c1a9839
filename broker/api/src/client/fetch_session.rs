//! Incremental fetch sessions (KIP-227): the broker remembers a consumer's partitions, so that
//! requests and responses name only those that have changed.
//!
//! A session belongs to its connection, and ends with it. So none is ever left behind or has to be
//! evicted; a client that reconnects is told that its session is gone, and opens another.

use std::sync::Arc;

use foldhash::HashMap;
use ringlog_common::semaphore::Permit;
use ringlog_protocol::messages::fetch::{FetchRequest, FetchTopic};
use ringlog_protocol::{ErrorCode, LeaderEpoch, Offset};
use ringlog_shard::Node;
use uuid::Uuid;

/// The epochs that mark a full request: one asks for a session, the other for none.
const OPEN: i32 = 0;
const SESSIONLESS: i32 = -1;

/// No topic has a longer name, so no session remembers one.
const TOPIC_NAME_MAX_BYTES: usize = 249;

/// A topic as a request names it: by name or by id, with the other left empty.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct TopicLabel {
    pub(crate) name: Arc<str>,
    pub(crate) id: Uuid,
}

/// One partition that a consumer is reading.
pub(crate) struct CachedPartition {
    pub(crate) topic: TopicLabel,
    pub(crate) index: i32,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) offset: Offset,
    pub(crate) max_bytes: usize,
    /// The high watermark, last stable offset and log start that the client was last told.
    pub(crate) reported: Option<(Offset, Offset, Offset)>,
}

/// The partitions of one fetch, and what carries them over to the next if there is a session.
pub(crate) struct FetchSession {
    pub(crate) wanted: Vec<CachedPartition>,
    /// Where in `wanted` reading starts. It moves past the partitions that were served, so that a
    /// limit on the response's size starves none.
    pub(crate) first: usize,
    lease: Option<Lease>,
}

struct Lease {
    id: i32,
    next_epoch: i32,
    by_id: bool,
    positions: HashMap<(TopicLabel, i32), usize>,
    partitions: Permit,
    _slot: Permit,
}

impl FetchSession {
    /// Applies a request to the connection's `current` session, and takes out the result.
    pub(crate) fn resolve(
        current: &mut Option<FetchSession>,
        node: &Node,
        request: &FetchRequest,
        by_id: bool,
    ) -> Result<FetchSession, ErrorCode> {
        let named = current.take_if(|session| session.id() == request.session_id);
        if matches!(request.session_epoch, OPEN | SESSIONLESS) {
            let mut session = FetchSession { wanted: Vec::new(), first: 0, lease: None };
            if request.session_epoch == OPEN {
                drop((named, current.take()));
                session.lease = Lease::new(node, by_id);
            }
            session.add(&request.topics);
            if !session.fits(request) {
                session.lease = None;
            }
            return Ok(session);
        }

        let mut session = named.ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND)?;
        let lease = session.lease.as_mut().expect("only a session with a lease is kept");
        if lease.next_epoch != request.session_epoch {
            *current = Some(session);
            return Err(ErrorCode::INVALID_FETCH_SESSION_EPOCH);
        }
        if lease.by_id != by_id {
            return Err(ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR);
        }
        lease.next_epoch = lease.next_epoch.checked_add(1).unwrap_or(1);
        session.add(&request.topics);
        session.forget(request);
        if session.fits(request) { Ok(session) } else { Err(ErrorCode::FETCH_SESSION_ID_NOT_FOUND) }
    }

    /// The id that the client is told; 0 means that there is no session.
    pub(crate) fn id(&self) -> i32 {
        self.lease.as_ref().map_or(0, |lease| lease.id)
    }

    fn add(&mut self, topics: &[FetchTopic]) {
        for topic in topics {
            let label = TopicLabel { name: topic.topic.as_str().into(), id: topic.topic_id };
            for partition in &topic.partitions {
                let wanted = CachedPartition {
                    topic: label.clone(),
                    index: partition.partition,
                    leader_epoch: LeaderEpoch(partition.current_leader_epoch),
                    offset: Offset(partition.fetch_offset),
                    max_bytes: partition.partition_max_bytes.max(0) as usize,
                    reported: None,
                };
                let end = self.wanted.len();
                let position = self.lease.as_mut().map_or(end, |lease| {
                    *lease.positions.entry((label.clone(), wanted.index)).or_insert(end)
                });
                match self.wanted.get_mut(position) {
                    Some(known) => *known = CachedPartition { reported: known.reported, ..wanted },
                    None => self.wanted.push(wanted),
                }
            }
        }
    }

    fn forget(&mut self, request: &FetchRequest) {
        let Some(Lease { positions, .. }) = &mut self.lease else { return };
        for topic in &request.forgotten_topics_data {
            let label = TopicLabel { name: topic.topic.as_str().into(), id: topic.topic_id };
            for &index in &topic.partitions {
                let Some(position) = positions.remove(&(label.clone(), index)) else { continue };
                self.wanted.swap_remove(position);
                if let Some(moved) = self.wanted.get(position) {
                    positions.insert((moved.topic.clone(), moved.index), position);
                }
            }
        }
    }

    /// Whether the node can afford to remember the session as it now is.
    fn fits(&mut self, request: &FetchRequest) -> bool {
        request.topics.iter().all(|topic| topic.topic.len() <= TOPIC_NAME_MAX_BYTES)
            && self.lease.as_mut().is_some_and(|lease| lease.partitions.resize(self.wanted.len()))
    }
}

impl Lease {
    fn new(node: &Node, by_id: bool) -> Option<Self> {
        Some(Self {
            _slot: node.fetch_sessions.take(1)?,
            partitions: node.fetch_session_partitions.take(0)?,
            id: fastrand::i32(1..),
            next_epoch: 1,
            by_id,
            positions: HashMap::default(),
        })
    }
}
