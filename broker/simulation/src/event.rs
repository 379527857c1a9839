//! The events that the simulation delivers to nodes, and the messages that replicas exchange.

use ringlog_metadata::PartitionKey;
use ringlog_protocol::messages::fetch::PartitionData;
use ringlog_protocol::messages::losses::{FetchMissingRequest, FetchMissingResponse};
use ringlog_protocol::{BrokerEpoch, NodeId};
use ringlog_quorum::Envelope;
use ringlog_replica::FetchPosition;

#[derive(Clone, Debug)]
pub enum Event {
    Tick,
    /// The oldest of the quorum's writes has reached the disk.
    Persisted,
    /// The driver applies the oldest image that it has been given.
    ApplyImage,
    /// The disk gets to the driver's job with this number.
    RunJob(u32),
    ConnectionClosed(NodeId),
    Control(Box<Envelope>),
    FetchRequest(FetchRequest),
    FetchResponse(Box<FetchResponse>),
    RepairRequest(RepairRequest),
    RepairResponse(RepairResponse),
}

/// An event, and whom it is for.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub node: NodeId,
    /// The run of the node's process, unless any will do.
    pub run: Option<u32>,
    pub event: Event,
}

#[derive(Clone, Copy, Debug)]
pub struct FetchRequest {
    pub key: PartitionKey,
    pub follower: NodeId,
    pub run: u32,
    pub broker_epoch: BrokerEpoch,
    pub position: FetchPosition,
    pub number: u32,
    pub opening: u32,
}

#[derive(Clone, Debug)]
pub struct FetchResponse {
    pub to: FetchRequest,
    pub data: PartitionData,
}

/// One replica's request for the records of all its holes.
#[derive(Clone, Debug)]
pub struct RepairRequest {
    pub key: PartitionKey,
    pub from: (NodeId, u32),
    /// Identifies the opening of the log that sent the request.
    pub opening: u32,
    pub requests: Vec<FetchMissingRequest>,
}

#[derive(Clone, Debug)]
pub struct RepairResponse {
    pub to: RepairRequest,
    pub source: NodeId,
    /// One for each request.
    pub responses: Vec<FetchMissingResponse>,
}
