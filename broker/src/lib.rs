//! A thread-per-core message broker that speaks Apache Kafka's protocol.
//!
//! This library is the `ringlog` program, and the way to run a broker inside another program: see
//! [`Broker`] and [`Config`].

mod api;
#[doc(hidden)]
pub mod cli;
mod config;
mod datadir;
mod group;
mod metadata;
mod net;
mod quota;
mod server;
mod shard;
mod trap;
mod upkeep;

pub use config::{Config, ConfigError};
pub use server::{Broker, StartError};
