//! What the broker knows of a connection's client from one request to the next.

pub(super) mod fetch_session;
pub(super) mod follower_session;
pub(super) mod login;
pub(super) mod quota;
pub(super) mod write_queue;

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::sync::Arc;

use foldhash::HashMap;
use ringlog_authorizer::{Operation, Operations, Principal, Requester, Resource};
use ringlog_config::{BrokerConfig, Listener, ListenerSasl, Quoted};
use ringlog_metadata::Users;
use ringlog_replica::FOLLOWER_ID_PREFIX;
use ringlog_shard::Shard;

use login::{Login, LoginState};
use quota::QuotaState;
use write_queue::WriteQueue;

/// By how many partition accesses one shard must lead all others together before a connection
/// moves there. A move costs about as much as ten hops.
const FAVOURITE_LEAD: u32 = 64;

/// A connection's rights on the topics that it has used, by their ordinals, under one version of the metadata.
#[derive(Default)]
pub(super) struct TopicRights {
    pub(super) image_version: i64,
    pub(super) known: HashMap<u64, Operations>,
}

/// What lasts from one request of a connection to the next. It moves with the connection.
pub struct Client {
    /// The listener that accepted the connection, with its ports as bound.
    pub listener: Arc<Listener>,
    pub peer: SocketAddr,
    /// When the connection was accepted, by the wall clock.
    pub(super) opened_ms: i64,
    pub login: Login,
    pub quota: QuotaState,
    pub writes: WriteQueue,
    pub(super) fetch_sessions: RefCell<fetch_session::FetchSessions>,
    pub(super) follower_session: RefCell<Option<follower_session::FollowerSession>>,
    pub(super) principal: RefCell<Principal>,
    pub(super) topic_rights: RefCell<TopicRights>,
    last_id: RefCell<Arc<str>>,
    /// A majority vote over the owners of the partitions used: the candidate, and its lead.
    vote: Cell<(usize, u32)>,
}

impl Client {
    pub fn new(listener: Arc<Listener>, peer: SocketAddr) -> Self {
        let (fetch_sessions, follower_session, last_id, vote) = Default::default();
        let (principal, topic_rights) = (Principal::anonymous().into(), RefCell::default());
        let (login, quota) = (Login::new(listener.protocol.uses_sasl()), QuotaState::default());
        Self {
            listener,
            peer,
            opened_ms: ringlog_common::clock::now_ms(),
            login,
            quota,
            writes: WriteQueue::default(),
            principal,
            topic_rights,
            fetch_sessions,
            follower_session,
            last_id,
            vote,
        }
    }

    /// Anonymous until a certificate or a login says otherwise.
    pub(crate) fn principal(&self) -> Principal {
        self.principal.borrow().clone()
    }

    pub fn set_principal(&self, principal: Principal) {
        self.principal.replace(principal);
        self.topic_rights.take();
    }

    /// Clients repeat their id in every request, so the previous copy nearly always serves.
    pub(super) fn intern_id(&self, id: &str) -> Arc<str> {
        let mut last_id = self.last_id.borrow_mut();
        if **last_id != *id {
            *last_id = id.into();
        }
        last_id.clone()
    }

    /// Goes by the client id, since that is known before the first fetch, which is the largest.
    /// Anybody can give that id, so it counts only with the right to follow.
    pub fn is_follower(&self, shard: &Shard) -> bool {
        self.last_id.borrow().starts_with(FOLLOWER_ID_PREFIX)
            && self.rights(shard, Resource::Cluster).contains(Operation::ClusterAction)
    }

    /// Notes that a request had work for `shard`.
    pub(crate) fn used_shard(&self, shard: usize) {
        self.vote.set(match self.vote.get() {
            (candidate, lead) if candidate == shard => (shard, (lead + 1).min(2 * FAVOURITE_LEAD)),
            (_, 0) => (shard, 1),
            (candidate, lead) => (candidate, lead - 1),
        });
    }

    /// The shard that most of the connection's recent work was for, if there is one.
    pub fn favourite_shard(&self) -> Option<usize> {
        let (candidate, lead) = self.vote.get();
        (lead >= FAVOURITE_LEAD).then_some(candidate)
    }

    pub fn forget_favourite_shard(&self) {
        self.vote.take();
    }

    /// The limits that hold until the connection has logged in; `None` once it has.
    #[inline]
    pub fn login_limits<'a>(&self, config: &'a BrokerConfig) -> Option<&'a ListenerSasl> {
        self.login.is_pending().then(|| config.sasl.of(&self.listener.name))
    }

    /// Ends the login if its user has been deleted. Returns whether to close the connection at once, rather than
    /// after the answer that it awaits.
    pub fn end_login_if_deleted(&self, users: &Users) -> bool {
        let (login, principal) = (&self.login, self.principal.borrow());
        let since = login.stored_since.get();
        if since.is_none() || since == users.since_version(principal.name()) {
            return false;
        }
        tracing::debug!("closing a connection of the deleted user {}", Quoted(principal.name()));
        login.state.set(LoginState::Failed);
        !login.is_changing_users.get()
    }

    #[inline]
    pub(super) fn rights(&self, shard: &Shard, resource: Resource<'_>) -> Operations {
        if !shard.config().access.is_on() {
            return Operations::EVERY;
        }
        self.asking(|requester| shard.image().rights(requester, resource))
    }

    pub(super) fn asking<T>(&self, question: impl FnOnce(Requester<'_>) -> T) -> T {
        question(Requester { principal: &self.principal.borrow(), address: self.peer.ip() })
    }
}
