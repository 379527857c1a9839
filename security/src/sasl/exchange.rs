//! The server's side of a SASL exchange, whatever the mechanism: tokens go in and out until the
//! client is known. Whoever owns the connection carries them, and knows nothing of what they mean.

use std::time::Duration;

use super::{Hash, LoginError, Verifier};
use crate::Secret;

/// An exchange that waits for the client's next token.
pub trait SaslServer: Send {
    /// Never blocks. `users` are those of this moment, which may differ from one token to the next.
    fn evaluate(self: Box<Self>, token: &[u8], users: &dyn Directory) -> Result<Step, LoginError>;
}

/// What follows from a token.
pub enum Step {
    /// Send the bytes, and give the next token to the server.
    Challenge(Box<dyn SaslServer>, Vec<u8>),
    /// Send the bytes, even if there are none. The exchange is over.
    Complete(Authenticated, Vec<u8>),
    /// Run this where it holds nobody up, and go on with its outcome.
    Blocking(Box<dyn BlockingStep>),
}

/// A part of an exchange that computes or waits for long.
pub trait BlockingStep: Send {
    fn run(self: Box<Self>) -> Result<Step, LoginError>;

    /// In place of [`run`](Self::run), for a server that does no such work for a stranger.
    fn decline(self: Box<Self>) -> LoginError;
}

/// Whom an exchange has shown the client to be.
#[derive(Debug)]
pub struct Authenticated {
    /// The name of its principal.
    pub user: String,
    /// How much longer its credential is valid, if that expires.
    pub lifetime: Option<Duration>,
    /// The user's [`stored_since`](Directory::stored_since), if the credential is a stored one. The
    /// login is void once that changes.
    pub stored_since: Option<i64>,
}

/// The users that a server knows.
pub trait Directory {
    /// The password that the server's settings give `user` for PLAIN.
    fn password(&self, user: &str) -> Option<&Secret>;

    /// The user's verifier, or else a [decoy](super::DecoyKey).
    fn verifier(&self, user: &str, hash: Hash) -> Verifier;

    /// What tells a stored user from an earlier one of the same name, where users can be deleted.
    fn stored_since(&self, _user: &str) -> Option<i64> {
        None
    }
}
