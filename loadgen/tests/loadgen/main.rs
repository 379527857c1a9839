//! The load generator as its users meet it: the real binary, talking to a real broker over sockets.

mod broker;
mod comparisons;
mod encoded;
mod faults;
mod generator;
mod loads;
mod lookup;
mod measured;
mod proxy;
mod results;
mod rounds;
mod runs;
mod security;
mod temporary;
mod transactions;
mod workers;
mod workloads;
