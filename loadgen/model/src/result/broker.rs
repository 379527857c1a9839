//! What was measured: the brokers, and what their acknowledgements promise.

use ringlog_format::units;
use serde::{Deserialize, Serialize};

use crate::workload::{Acks, Properties};

/// A cluster under test.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Broker {
    pub address: String,
    /// Whether it was a Ringlog that the generator started.
    pub temporary: bool,
    pub nodes: usize,
    /// Such as `Ringlog` or `Apache Kafka`; unset if it could not be told.
    pub product: Option<String>,
    /// A version, or a range such as `4.1 or later`.
    pub version: Option<String>,
    pub cluster_id: Option<String>,
    pub members: Vec<Node>,
    /// Those that bear on speed and durability. Where nodes differ, their values are all listed.
    pub settings: Properties,
}

/// One broker of a cluster.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub id: i32,
    pub address: String,
    pub rack: Option<String>,
    /// Its product and version, which differ from the others' during an upgrade.
    pub software: Option<String>,
    /// The time that the network alone takes there and back, when it is idle.
    pub round_trip_us: Option<f64>,
}

impl Broker {
    /// Such as `Ringlog 0.1.0`.
    pub fn software(&self) -> String {
        match (&self.product, &self.version) {
            (Some(product), Some(version)) => format!("{product} {version}"),
            (Some(product), None) => product.clone(),
            (None, _) if self.temporary => "Ringlog".to_owned(),
            (None, _) => "an unknown product".to_owned(),
        }
    }
}

/// What an acknowledgement promised in one run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Durability {
    pub acks: Acks,
    pub replicas: u32,
    /// The topic's `min.insync.replicas`, if the broker told.
    pub min_in_sync: Option<u32>,
    /// Whether a record is on disk when it is acknowledged; unset if that could not be told.
    pub synced: Option<bool>,
}

impl Durability {
    /// Completes "A record is acknowledged…".
    pub fn describe(self) -> String {
        let place = match self.synced {
            Some(true) => "on disk",
            Some(false) => "in memory, not synced,",
            None => "written, synced or not,",
        };
        let replicas = units::counted(self.replicas as usize, "replica");
        match (self.acks, self.replicas, self.min_in_sync) {
            (Acks::None, ..) => "never: it counts once it is sent (acks=0)".to_owned(),
            (Acks::Leader, ..) => format!("once it is {place} on the leader (acks=1, {replicas})"),
            (Acks::All, 1, _) => format!("once it is {place} on its only replica (acks=all)"),
            (Acks::All, _, least) => format!(
                "once it is {place} on the in-sync replicas (acks=all, {replicas}{})",
                least.map(|least| format!(", at least {least} in sync")).unwrap_or_default()
            ),
        }
    }
}
