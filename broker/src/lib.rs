//! A thread-per-core message broker that speaks Apache Kafka's protocol.
//!
//! This library is the way to run a broker inside another program: see [`Broker`] and [`Config`].
//! It puts together the crates in the folders beside it, which are internal.

mod error;
mod eviction;
mod pinning;
mod server;
mod services;
mod shards;

pub use error::StartError;
pub use ringlog_config::{Config, ConfigError};
pub use server::Broker;
