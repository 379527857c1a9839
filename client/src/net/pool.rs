//! Connections that their users share, one for each address.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use async_lock::OnceCell;

use super::connection::Connection;
use crate::config::ConnectionConfig;
use crate::error::Result;

/// One attempt to connect, which is empty while it lasts.
type Attempt = OnceCell<Result<Rc<Connection>>>;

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
        if let Some(outcome) = attempt.get() {
            return outcome.clone();
        }
        // Boxed, or the futures of some callers would nest deeper than the compiler allows.
        let open = async || self.open_dedicated(address).await.map(Rc::new);
        Box::pin(attempt.get_or_init(open)).await.clone()
    }

    /// A new connection that nothing else uses.
    pub async fn open_dedicated(&self, address: &str) -> Result<Connection> {
        Connection::open(address, &self.config).await
    }

    /// Any of the shared connections that are open.
    pub fn any_open(&self) -> Option<Rc<Connection>> {
        let attempts = self.attempts.borrow();
        let mut connections = attempts.values().filter_map(|it| it.get()?.as_ref().ok());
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

/// Whether the attempt is being waited for, or has made a connection that is still open.
fn is_usable(attempt: &Rc<Attempt>) -> bool {
    match attempt.get() {
        Some(outcome) => outcome.as_ref().is_ok_and(|connection| !connection.is_closed()),
        None => Rc::strong_count(attempt) > 1,
    }
}
