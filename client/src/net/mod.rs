//! Everything between a typed request and a broker: connections, the versions spoken on them, and
//! the map of the cluster.

mod channel;
mod cluster;
mod connection;
mod coordinator;
mod leader_epochs;
mod login;
mod offsets;
mod pool;
mod reply;
mod throttle;
mod versions;

pub(crate) use cluster::{Address, Cluster, Leaders, metadata_request};
pub use connection::Connection;
pub(crate) use coordinator::{CoordinatorClient, CoordinatorType};
pub(crate) use offsets::look_up_offsets;
pub use pool::ConnectionPool;
pub use reply::Reply;
