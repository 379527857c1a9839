//! Consumer groups and their committed offsets. Each partition of `__consumer_offsets` has a
//! [`Coordinator`], a state machine without I/O, which the [`driver`] runs on the partition's
//! shard. Nothing else here knows of shards, files or clocks, so a simulation can run all of it.

mod assignor;
mod classic;
mod consumer;
mod context;
mod coordinator;
mod describe;
pub mod driver;
mod limits;
mod migration;
mod multiset;
mod offsets;
mod record;
#[cfg(test)]
mod simulation;
mod state;
mod topics;

pub use classic::{refuse_join, refuse_sync};
pub use context::{Caller, Reply};
pub use coordinator::{Coordinator, Progress};
pub use offsets::MirroredOffset;
