//! What exists in the cluster: topics, their partitions and settings, and the producer ids given out. The
//! [`Controller`] decides, the quorum makes its records durable, and shards read the immutable [`Image`] that results.
//! Nothing here knows of shards or sockets.

mod broker;
mod changes;
mod command;
mod controller;
mod id;
mod image;
mod index;
mod partition;
pub mod records;
mod refusal;
mod report;
mod topic;

pub use broker::{Broker, Endpoint};
pub use changes::Changes;
pub use command::{Command, Order, Rule};
pub use controller::{
    Controller, Edit, Election, Layout, NewTopic, Policy, Resource, check_topic_name,
};
pub use controller::{Heartbeat, IsrMember, IsrProposal, Registration};
pub use id::id_text;
pub use image::Image;
pub use partition::{NO_LEADER, Partition, PartitionKey, Partitions};
pub use records::Scope;
pub use refusal::Refusal;
pub use report::report;
pub use topic::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC, Topic};
