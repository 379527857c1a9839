//! What the driver can point a workload at: Kafka, Ringlog or the bare loop, behind one trait, so
//! that all three get the same requests from the same code.

pub mod bare;
pub mod broker;
pub mod cluster;
pub mod meter;
pub mod metrics;
pub mod mirror;
pub mod perf;
pub mod process;
pub mod secured;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::Result;
use uuid::Uuid;

use crate::options::Contender;
use crate::wire::Endpoint;
use process::Process;

pub trait Server: Sync {
    fn contender(&self) -> Contender;
    fn address(&self) -> SocketAddr;
    /// Where the measured load goes.
    fn endpoint(&self) -> Endpoint {
        Endpoint { address: self.address(), tls: None }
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

#[derive(Clone)]
pub struct Topic {
    pub name: String,
    pub id: Uuid,
    pub partitions: i32,
}

const NAME_PREFIX: &str = "race";

/// A name that no other topic or group of this run has. All have the same length, so that
/// requests do too.
pub fn fresh_name() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("{NAME_PREFIX}{:05}", NEXT.fetch_add(1, Ordering::Relaxed))
}
