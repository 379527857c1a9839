//! The connections that a transaction's EndTxn may come on. See [`senders`](super::senders).

use std::net::SocketAddr;

/// A client's connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientConnection {
    pub peer: SocketAddr,
    /// By the wall clock.
    pub opened_ms: i64,
}

/// The old connections that may end an id's transaction. It is not stored: a successor asks again.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Trusted {
    #[default]
    None,
    Only(ClientConnection),
    /// It is the first transaction of its epoch, so no earlier request can be taken for its own.
    All,
}
