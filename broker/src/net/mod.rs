//! Client connections: accepting them, and on each shard reading requests and writing answers.

mod acceptor;
mod budget;
mod connection;
mod hangup;
mod inbox;
mod link;
mod network;

pub(crate) use acceptor::{Acceptor, bind};
pub(crate) use network::Network;
