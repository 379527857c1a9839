//! Consumer groups by Kafka's classic protocol: the coordinator and its stored offsets, the
//! membership that a background task keeps up, and the assignors that a group's leader runs.

mod assignor;
mod coordinator;
mod join;
mod membership;

pub use coordinator::GroupMetadata;
pub(crate) use coordinator::{Coordinator, Generation, Offsets, checked_offsets};
pub(crate) use membership::{Change, Membership};
