//! Copies records from a link's source into the partitions that a shard leads. Without links,
//! nothing here runs. Each layer uses only those before it:
//!
//! 1. [`exact`] and [`merge`] turn the source's batches into batches for the log here, without I/O.
//! 2. A [`partition`] knows how far one source partition has been copied, and [`reports`] collects
//!    that from all the nodes.
//! 3. The [`context`] holds what a link's tasks share on one shard.
//! 4. A [`fetcher`] fetches from one broker of the source. A partition passes [`validation`] before it
//!    is fetched, and again after every failure.
//! 5. The [`fetcher_manager`] gives each partition to the fetcher for its leader.
//! 6. The [`manager`] starts and stops all of these as the metadata changes.

mod append;
mod context;
mod endpoint;
mod exact;
mod fetcher;
mod fetcher_manager;
mod fingerprint;
mod gaps;
mod lag;
mod leaders;
mod manager;
mod merge;
mod open_transactions;
mod other_partitions;
mod outcomes;
mod partition;
mod positions;
mod registry;
pub(crate) mod reports;
mod seal;
mod throttle;
mod tombstones;
mod validation;

pub use self::lag::MirrorProgress;
pub(crate) use self::manager::start;
pub use self::registry::MirrorRegistry;
pub use self::throttle::LinkThrottles;
