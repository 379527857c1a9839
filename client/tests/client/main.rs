//! The client library, used through real sockets against a Ringlog in this process.

mod admin;
mod config;
mod connection;
mod consumer;
mod faults;
mod group;
mod producer;
mod support;
mod transactions;
