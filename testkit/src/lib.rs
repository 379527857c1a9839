//! What the tests of Ringlog's crates share. It is only ever a dev-dependency.
//!
//! It depends on no crate of the broker, so that a change to the broker does not rebuild the unit
//! tests of the crates below it.

pub mod batches;
pub mod certificates;
mod loop_disk;
mod seeds;

pub use loop_disk::{Frozen, LoopDisk};
pub use seeds::{Seeds, seeds};
