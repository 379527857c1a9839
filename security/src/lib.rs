//! What the broker and the client share of security: TLS and the SASL mechanisms. Nothing here
//! touches a socket: bytes go in, and bytes come out.
//!
//! **Unstable**: anything here may change.

#![forbid(unsafe_code)]

mod protocol;
pub mod sasl;
mod secret;
pub mod tls;

pub use protocol::SecurityProtocol;
pub use secret::Secret;
