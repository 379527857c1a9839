//! Client connections: accepting them, and on each shard reading requests and writing answers.

mod acceptor;
mod budget;
mod connection;
mod encrypted;
mod hangup;
mod inbox;
mod link;
mod network;
mod seats;

pub use acceptor::{Acceptor, bind, bind_address};
pub use network::Network;
pub use seats::Hall;
