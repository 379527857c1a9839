//! Starts brokers as child processes, so that what they use can be measured apart from what the
//! generator uses. It knows programs, settings and CPUs, and nothing of Kafka's protocol.

mod child;
mod daemon;
mod greeting;
pub mod hosted;
mod log;
mod temporary;

pub use child::Child;
pub use daemon::{Daemon, Place, free_ports};
pub use temporary::TemporaryBroker;
