//! TLS by rustls, set up from Kafka's `ssl.*` settings. [`ServerTls`] and [`ClientTls`] turn the
//! settings and the files that they name into a [`Session`] for each connection.

mod endpoint;
mod error;
mod pem;
mod session;
mod settings;
mod stores;
mod subject;
#[cfg(test)]
mod tests;
mod validity;
mod verify;

pub use endpoint::{ClientAuth, ClientTls, ServerTls};
pub use error::{SetupError, TlsError};
pub use session::{RECORD_MAX_BYTES, Session, looks_like_tls};
pub use settings::TlsSettings;
