//! The commands of the `ringlog` program that need no broker in the same process, one module for each. Results go to
//! standard output; warnings and errors go to standard error.

pub mod acl;
mod client;
pub mod cluster;
mod errors;
pub mod group;
pub mod inspect;
pub mod mirror;
pub mod output;
mod partitions;
pub mod records;
pub mod top;
pub mod topic;
pub mod user;
mod values;
mod waiting;

/// Why a command failed, in words for the person who ran it.
pub type Failure = Box<dyn std::error::Error>;
