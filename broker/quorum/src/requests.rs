//! The requests that nodes send to the active controller on their own behalf, and the responses.

use ringlog_controller::{Command, Controller, EncodedCommand, Heartbeat, Registration};
use ringlog_datadir::DiskSpace;
use ringlog_metadata::IsrProposal;
use ringlog_protocol::{BrokerEpoch, Message, NodeId, message, wire_structs};
use uuid::Uuid;

/// These need the clock or raft's own state, and so are not [`Command`]s.
pub(super) const LIFECYCLE: i16 = -1;
pub(super) const ALTER_PARTITIONS: i16 = -2;
pub(super) const DESCRIBE: i16 = -3;

wire_structs! {
    /// Holds either a registration or a heartbeat.
    pub struct LifecycleRequest {
        registration: Option<Registration>,
        heartbeat: Option<Heartbeat>,
        /// The free space for new partitions. It changes all the time, and so is not stored in the metadata.
        space: DiskSpace [0.., tag 0],
    }

    pub struct LifecycleResponse {
        error: Option<String>,
        may_stop: bool,
    }

    pub struct AlterPartitions {
        broker_epoch: BrokerEpoch,
        proposals: Vec<IsrProposal>,
    }

    /// The quorum as its leader sees it.
    pub struct QuorumDescription {
        leader_id: NodeId,
        term: i64,
        /// How many entries are committed.
        committed: i64,
        members: Vec<MemberDescription>,
    }

    pub struct MemberDescription {
        node_id: NodeId,
        /// Nil if it is not known.
        disk: Uuid,
        is_voter: bool,
        /// How many entries it has stored.
        stored: i64,
        /// How long ago it was last heard, and last had all that was committed; -1 if not under this leader.
        heard_ms_ago: i64,
        caught_up_ms_ago: i64,
    }

    pub struct AllocateProducerIds {}

    pub struct ProducerIds {
        start: i64,
        end: i64,
    }
}

message!(LifecycleRequest, versions 0..=0, flexible 0..);
message!(LifecycleResponse, versions 0..=0, flexible 0..);
message!(AlterPartitions, versions 0..=0, flexible 0..);
message!(QuorumDescription, versions 0..=0, flexible 0..);
message!(AllocateProducerIds, versions 0..=0, flexible 0..);
message!(ProducerIds, versions 0..=0, flexible 0..);

impl Command for AllocateProducerIds {
    const KIND: i16 = -4;
    type Outcome = ProducerIds;

    fn decide(self, controller: &mut Controller, _: i16) -> ProducerIds {
        let block = controller.allocate_producer_ids();
        ProducerIds { start: block.start, end: block.end }
    }
}

pub(super) fn encode_request(kind: i16, message: &impl Message) -> EncodedCommand {
    EncodedCommand { kind, version: 0, body: encode(message) }
}

pub(super) fn encode(message: &impl Message) -> bytes::Bytes {
    let mut bytes = Vec::new();
    message.write_to(&mut bytes, 0);
    bytes.into()
}
