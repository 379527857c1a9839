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

pub(crate) use acceptor::{Acceptor, bind, bind_address};
pub(crate) use network::Network;
pub(crate) use seats::Hall;
