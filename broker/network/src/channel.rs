//! The part of a connection that its shard's sweep can see: the socket, what the connection is
//! waiting for and since when, and a way to end it.

use std::cell::Cell;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use futures_lite::FutureExt;
use ringlog_api::Client;
use ringlog_runtime::Stream;
use ringlog_runtime::sync::Notify;

use super::disconnect::Disconnect;
use super::memory_pool::MemoryAccount;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Waiting {
    /// For the client to send, or to read.
    Peer,
    /// For other connections to release memory.
    Memory,
    /// For a request's answer: a long poll, a rebalance, a sync.
    Answer,
    /// For the end of a pause that its quota has earned it.
    Quota,
}

pub(super) struct Channel {
    pub(super) stream: Stream,
    pub(super) account: MemoryAccount,
    pub(super) client: Weak<Client>,
    /// Set while the connection has yet to log in.
    pub(super) login_deadline: Cell<Option<Instant>>,
    waiting: Cell<(Waiting, Instant)>,
    evicted: Cell<bool>,
    eviction: Notify,
}

impl Channel {
    pub(super) fn new(stream: Stream, account: MemoryAccount, client: &Rc<Client>) -> Self {
        let client = Rc::downgrade(client);
        let waiting = Cell::new((Waiting::Peer, Instant::now()));
        let (login_deadline, evicted, eviction) = Default::default();
        Self { stream, account, client, login_deadline, waiting, evicted, eviction }
    }

    /// Notes progress, and the start of the next wait.
    pub(super) fn waits_for(&self, what: Waiting) {
        self.waiting.set((what, Instant::now()));
    }

    pub(super) fn waiting(&self, now: Instant) -> (Waiting, Duration) {
        let (what, since) = self.waiting.get();
        (what, now.saturating_duration_since(since))
    }

    pub(super) fn is_late_to_log_in(&self, now: Instant) -> bool {
        self.login_deadline.get().is_some_and(|deadline| now > deadline)
    }

    /// Waits for something other than the socket, whose own waits end when it is shut down.
    pub(super) async fn unless_evicted<T>(
        &self,
        what: Waiting,
        wait: impl Future<Output = T>,
    ) -> Result<T, Disconnect> {
        self.waits_for(what);
        let evicted = async {
            self.eviction.until(|| self.evicted.get()).await;
            Err(Disconnect::Closed)
        };
        async { Ok(wait.await) }.or(evicted).await
    }

    /// Makes the connection's task finish, whatever it is waiting for.
    pub(super) fn evict(&self) {
        self.stream.shutdown();
        self.evicted.set(true);
        self.eviction.notify();
    }

    pub(super) fn is_evicted(&self) -> bool {
        self.evicted.get()
    }
}
