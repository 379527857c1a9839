//! Kafka's wire protocol: messages, record batches and compression. It knows nothing of files,
//! sockets or clocks.
//!
//! **Unstable.** This crate is Ringlog's internal codec, and any release may change its API.
//!
//! - [`messages`] has one module per API, declared with [`wire_structs!`].
//! - [`frame`] encodes and decodes whole requests and responses.
//! - [`codec`] is the serialisation beneath them, also usable for stored records.
//! - [`batch`] reads, checks and writes record batches.

mod address;
mod api;
pub mod batch;
pub mod codec;
mod compression;
mod error_code;
pub mod frame;
mod ids;
pub mod messages;
#[cfg(test)]
mod tests;

pub use address::split_address;
pub use api::{ApiKey, Request, Response};
pub use codec::{DecodeError, Float64, Gap, Message, Records, SecretBytes, Wire};
pub use compression::{Compression, UnknownCompression};
pub use error_code::ErrorCode;
pub use frame::RequestHeader;
pub use ids::{
    BrokerEpoch, GroupEpoch, LeaderEpoch, NodeId, Offset, PartitionEpoch, ProducerEpoch,
};
