//! What the broker and the client share of security: TLS, the SASL mechanisms, and the
//! encryption of stored secrets. Nothing here touches a socket: bytes go in, and bytes come out.
//!
//! **Unstable**: anything here may change.

#![forbid(unsafe_code)]

mod cipher;
mod protocol;
pub mod sasl;
mod secret;
pub mod tls;

pub use cipher::Cipher;
pub use protocol::SecurityProtocol;
pub use secret::Secret;
