//! A thread-per-core message broker that speaks Apache Kafka's protocol.
//!
//! This library is the `ringlog` program, and the way to run a broker inside another program: see
//! [`Broker`] and [`Config`].

mod access;
mod api;
mod bucket;
#[doc(hidden)]
pub mod cli;
mod config;
mod coordination;
mod datadir;
mod group;
mod incident;
mod metadata;
mod metrics;
mod mirror;
mod net;
mod quorum;
mod rationed;
mod replica;
mod replication;
mod secrets;
mod semaphore;
mod server;
mod shard;
#[cfg(test)]
mod simulation;
mod text;
mod trap;
mod txn;
mod upkeep;

pub use config::{Config, ConfigError};
pub use server::{Broker, StartError};
