//! Client connections: accepting them, and on each shard reading requests and writing answers.

mod acceptor;
mod alarm;
mod channel;
mod connection;
mod connection_quotas;
mod disconnect;
mod encrypted;
mod frame_reader;
mod in_flight;
mod memory_pool;
mod network;
mod reader;
mod receive_buffer;
mod turn;
mod writer;

pub use acceptor::{Acceptor, bind, bind_address};
pub use connection_quotas::ConnectionQuotas;
pub use memory_pool::MemoryPool;
pub use network::Network;
