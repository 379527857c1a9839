//! Connections that their users share, one for each address.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use ringlog_runtime::sync::Notify;

use super::connection::Connection;
use crate::config::ConnectionConfig;
use crate::error::Result;

/// Opens a connection when it is first asked for, and again once it has closed.
///
/// A broker answers the requests of a connection in order. So a request that it may hold, such as a
/// fetch, needs a [connection of its own](Self::open_dedicated).
pub struct ConnectionPool {
    config: ConnectionConfig,
    attempts: RefCell<HashMap<String, Rc<Attempt>>>,
}

impl ConnectionPool {
    /// Opens no connection yet.
    pub fn new(config: ConnectionConfig) -> Self {
        Self { config, attempts: RefCell::default() }
    }

    /// The shared connection to `host:port`. Callers that come while it is being opened wait for
    /// that attempt and share its outcome. If its caller stops waiting, the next one takes over.
    pub async fn get(&self, address: &str) -> Result<Rc<Connection>> {
        let attempt = self.attempt(address);
        attempt.ended.until(|| !attempt.is_connecting.get()).await;
        if let Some(outcome) = attempt.outcome.get() {
            return outcome.clone();
        }
        attempt.is_connecting.set(true);
        let _connecting = Connecting(&attempt);
        let outcome = self.open_dedicated(address).await.map(Rc::new);
        attempt.outcome.get_or_init(|| outcome).clone()
    }

    /// A new connection that nothing else uses.
    pub async fn open_dedicated(&self, address: &str) -> Result<Connection> {
        Connection::open(address, &self.config).await
    }

    /// Any of the shared connections that are open.
    pub fn any_open(&self) -> Option<Rc<Connection>> {
        let attempts = self.attempts.borrow();
        let mut connections = attempts.values().filter_map(|it| it.outcome.get()?.as_ref().ok());
        connections.find(|connection| !connection.is_closed()).cloned()
    }

    /// Has the next caller connect anew. The old connection closes when its last user drops it.
    pub fn remove(&self, address: &str) {
        self.attempts.borrow_mut().remove(address);
    }

    /// [Removes](Self::remove) the connections to the addresses that `keep` rejects.
    pub fn retain(&self, keep: impl Fn(&str) -> bool) {
        self.attempts.borrow_mut().retain(|address, _| keep(address));
    }

    fn attempt(&self, address: &str) -> Rc<Attempt> {
        let attempts = &mut *self.attempts.borrow_mut();
        if let Some(attempt) = attempts.get(address).filter(|attempt| is_usable(attempt)) {
            return attempt.clone();
        }
        attempts.retain(|_, attempt| is_usable(attempt));
        attempts.entry(address.to_owned()).or_default().clone()
    }
}

/// One attempt to connect.
#[derive(Default)]
struct Attempt {
    outcome: OnceCell<Result<Rc<Connection>>>,
    is_connecting: Cell<bool>,
    ended: Notify,
}

/// Wakes the other callers, also when the future of the one that connects is dropped.
struct Connecting<'a>(&'a Attempt);

impl Drop for Connecting<'_> {
    fn drop(&mut self) {
        self.0.is_connecting.set(false);
        self.0.ended.notify();
    }
}

/// Whether the attempt is being waited for, or has made a connection that is still open.
fn is_usable(attempt: &Rc<Attempt>) -> bool {
    match attempt.outcome.get() {
        Some(outcome) => outcome.as_ref().is_ok_and(|connection| !connection.is_closed()),
        None => Rc::strong_count(attempt) > 1,
    }
}
