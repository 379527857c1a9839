//! Logging in with a name and a password: SASL's PLAIN (RFC 4616) and SCRAM (RFC 5802), as Kafka
//! speaks them. Both sides are conversations in which a message goes in and one comes out, and
//! whoever owns the connection carries them. No type here prints a secret, and no error holds one.

mod client;
mod exchange;
mod first_users;
mod jaas;
mod listed;
mod mechanism;
mod scram;
mod server;
#[cfg(test)]
mod tests;
mod verifier;

pub use client::{ClientLogin, Credentials};
pub use exchange::{Authenticated, BlockingStep, Directory, SaslServer, Step};
pub use first_users::{EXAMPLE_PASSWORD, FirstUser};
pub use jaas::{Account, Jaas, SyntaxError};
pub use listed::ListedUsers;
pub use mechanism::{Hash, Mechanism};
pub use verifier::{
    DEFAULT_ITERATIONS, DecoyKey, ITERATIONS, MAX_SALT_BYTES, SaltedPassword, Verifier,
};

/// Why a login failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LoginError {
    /// Which of the two is never said. `user` is the name that was claimed.
    #[error("the user name or the password is wrong")]
    Denied { user: String },
    #[error("a message of the login is malformed: {0}")]
    Malformed(&'static str),
    #[error("{0}")]
    Unsupported(&'static str),
    #[error("the server could not prove that it knows the user's password")]
    Impostor,
}
