//! A broker's registration in the metadata.

use ringlog_config::host_and_port;
use ringlog_datadir::DiskState;
use ringlog_protocol::{BrokerEpoch, NodeId, wire_structs};
use uuid::Uuid;

wire_structs! {
    pub struct Broker {
        id: NodeId,
        /// The version of the image that registered this incarnation.
        epoch: BrokerEpoch,
        /// New each time that the process starts.
        incarnation: Uuid,
        /// New each time that the node starts on empty disks, or has to replace its journal.
        directory: Uuid,
        endpoints: Vec<Endpoint>,
        rack: Option<String>,
        /// The value in the broker's settings file, which the controller's own file may not have.
        min_insync_replicas: i32 = 1,
        /// Its session has expired, or it has yet to catch up with the metadata.
        fenced: bool,
        shutting_down: bool,
        /// The state in its last heartbeat.
        disk: DiskState [0.., tag 0],
        /// Its file has no `min.insync.replicas`, so each topic's own default holds.
        min_insync_replicas_is_unset: bool [0.., tag 7],
    }

    /// What the clients of one listener are told to connect to.
    pub struct Endpoint {
        listener: String,
        host: String,
        port: u16,
    }
}

impl Endpoint {
    pub fn address(&self) -> String {
        host_and_port(&self.host, self.port)
    }
}

impl Broker {
    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.listener == listener)
    }

    /// Whether it may be made a leader, or join an ISR.
    pub fn is_active(&self) -> bool {
        !self.fenced && !self.shutting_down
    }
}
