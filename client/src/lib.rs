//! An asynchronous client for Ringlog and for Apache Kafka 2.2 or later: a [`Producer`], a
//! [`Consumer`] that reads assigned partitions or shares them in a group, and an [`Admin`].
//!
//! Like the broker, it is built for one thread per core. A client lives on the [`runtime`] executor
//! where it was connected, takes no lock, and is not `Send`; to use more cores, run one client on
//! each. Configurations are `Send`, and take Kafka's property names.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod admin;
mod config;
mod consumer;
mod error;
mod fetch;
mod group;
mod net;
mod producer;
mod types;
mod wakeup;

pub use admin::{
    Admin, BrokerDescription, ClusterDescription, NewTopic, PartitionDescription, TopicDescription,
};
pub use config::{AdminConfig, ConsumerConfig, ProducerConfig, Properties};
pub use consumer::{Consumer, Rebalance, RebalanceKind, Record, Records, RecordsIter};
pub use error::{Error, ErrorCode, Result};
pub use group::GroupMetadata;
pub use producer::{
    BatchReport, Delivery, Producer, ProducerRecord, RecordMetadata, Serialize, SerializeError,
};
pub use types::{Header, Position, TopicPartition};

/// The io_uring executor that clients run on, with its tasks and timers.
pub mod runtime {
    pub use ringlog_runtime::{
        Elapsed, Executor, StartError, block_on, sleep, spawn, timeout, unblock, yield_now,
    };
}

/// **Unstable: any release may change this module.** Single requests, in the types of the
/// `ringlog-protocol` crate, for Ringlog's own tools.
pub mod unstable {
    pub use crate::admin::{RawAdmin, ResponseError, TopicChange};
    pub use crate::config::{ConnectionConfig, expand_providers, read_properties};
    pub use crate::consumer::AbortedTransactions;
    pub use crate::fetch::{FetchHandler, FetchKey, FetchSession, NextStep, run_fetch_loop};
    pub use crate::net::{Connection, ConnectionPool, Reply};
}
