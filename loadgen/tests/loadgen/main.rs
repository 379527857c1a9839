//! The load generator as its users meet it: the real binary, talking to a real broker over sockets.

mod broker;
mod faults;
mod generator;
mod proxy;
mod results;
mod runs;
mod security;
mod transactions;
mod workloads;
