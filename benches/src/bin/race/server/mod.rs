//! What the driver can point a workload at: Kafka, Ringlog or the bare loop, behind one trait, so
//! that all three get the same requests from the same code.

pub mod admin;
pub mod bare;
pub mod broker;
pub mod cluster;
pub mod meter;
pub mod metrics;
pub mod mirror;
pub mod perf;
pub mod secured;
mod topic;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use ringlog_loadgen_probe::Process;

use crate::driver::Endpoint;
use crate::options::Contender;
pub use topic::{Topic, fresh_name};

pub trait Server: Sync {
    fn contender(&self) -> Contender;
    fn address(&self) -> SocketAddr;
    /// Where the measured load goes.
    fn endpoint(&self) -> Endpoint {
        Endpoint::plaintext(self.address())
    }
    /// User and system time so far.
    fn cpu_time(&self) -> Result<Duration>;
    /// Returns once every partition takes requests.
    fn create_topic(&self, partitions: i32, settings: &[(&str, &str)]) -> Result<Topic>;
    /// The sum of the partitions' end offsets.
    fn records_in(&self, topic: &Topic) -> Result<u64>;
    /// Returns once the topic's files are gone.
    fn delete_topic(&self, topic: &Topic) -> Result<()>;
    /// The broker behind this server, if it is a single one.
    fn broker(&self) -> Option<&broker::Broker>;
    /// The brokers that each hold a copy of every topic.
    fn nodes(&self) -> &[broker::Broker] {
        self.broker().map_or(&[], std::slice::from_ref)
    }
    /// Those whose CPU time counts.
    fn processes(&self) -> Vec<&Process> {
        self.nodes().iter().map(|node| &node.process).collect()
    }
    fn let_settle(&self) -> Result<()> {
        self.processes().into_iter().try_for_each(Process::let_settle)
    }
}
