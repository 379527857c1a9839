//! Client connections: accepting them, and on each shard reading requests and writing answers.

mod acceptor;
mod channel;
mod connection;
mod connection_quotas;
mod disconnect;
mod encrypted;
mod frame_reader;
mod memory_pool;
mod network;

pub use acceptor::{Acceptor, bind, bind_address};
pub use connection_quotas::ConnectionQuotas;
pub use network::Network;
