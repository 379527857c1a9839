//! What the tests of Ringlog's crates share. It is only ever a dev-dependency.
//!
//! Of the workspace it depends only on `ringlog-protocol`, so that a change to the broker does not
//! rebuild the unit tests of the crates below it. So each suite starts brokers itself: Cargo names
//! the `ringlog` program only to the tests of its own package, and the others link the library.

pub mod batches;
pub mod certificates;
mod command;
mod files;
mod loop_disk;
mod namespace;
mod net;
mod proxy;
mod seeds;
mod shards;
mod skip;
mod wait;

pub use command::{Finished, Run, assert_says};
pub use files::{any_file_contains, copy_dir, files_under};
pub use loop_disk::{Frozen, LoopDisk};
pub use namespace::{Tmpfs, in_mount_namespace};
pub use net::{free_addresses, private_loopback_address, read_frame, refusing_address};
pub use proxy::{Action, Interceptor, Proxy};
pub use seeds::{Seeds, seeds};
pub use shards::shards;
pub use skip::skip;
pub use wait::{SetOnDrop, TIMEOUT, eventually, wait_for};
