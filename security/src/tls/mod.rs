//! TLS by rustls, set up from Kafka's `ssl.*` settings. [`ServerTls`] and [`ClientTls`] turn the
//! settings and the files that they name into a [`TlsSession`] for each connection.

mod blocking;
mod endpoint;
mod error;
mod pem;
mod pkix;
mod reloading;
mod revocations;
mod session;
mod settings;
mod source;
mod stores;
#[cfg(test)]
mod tests;
mod verify;

pub use blocking::Encrypted;
pub use endpoint::{ClientAuth, ClientTls, ServerTls};
pub use error::{SetupError, TlsError};
pub use pem::revocation_lists_as_pem;
pub use session::{RECORD_MAX_BYTES, TlsSession, looks_like_tls};
pub use settings::TlsSettings;
