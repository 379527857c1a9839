//! The commands that the simulation sends to the controller. Faults can make them fail, so errors are ignored.

use std::sync::LazyLock;
use std::time::Instant;

use ringlog_controller::{
    Command, CommandHandler, Controller, ElectionType, Heartbeat, Layout, NewTopic, Registration,
};
use ringlog_metadata::{IsrMember, IsrProposal, PartitionKey, TRANSACTIONS_TOPIC};
use ringlog_protocol::{NodeId, message, wire_structs};
use uuid::Uuid;

pub const TOPIC: &str = "records";

pub const HANDLERS: &[CommandHandler] = &[
    CommandHandler::of::<CreateTopic>(),
    CommandHandler::of::<Reassign>(),
    CommandHandler::of::<ForceLeaderTransfer>(),
    CommandHandler::of::<SimulatedBrokers>(),
];

wire_structs! {
    pub struct CreateTopic {
        /// A topic of the same name to delete first.
        replaces: Uuid,
        partitions: Vec<Replicas>,
        is_internal: bool,
    }

    pub struct Replicas {
        nodes: Vec<NodeId>,
    }

    /// Reassigns a partition, and then elects its preferred replica if possible.
    pub struct Reassign {
        topic_id: Uuid,
        index: i32,
        /// An empty list cancels the reassignment in progress.
        target: Vec<NodeId>,
    }

    /// Has a leader's successor take over at once, as the controller does when a stopping leader runs out of time.
    pub struct ForceLeaderTransfer {
        topic_id: Uuid,
        index: i32,
    }

    pub struct Done {}
}

message!(CreateTopic, versions 0..=0, flexible 0..);
message!(Reassign, versions 0..=0, flexible 0..);
message!(ForceLeaderTransfer, versions 0..=0, flexible 0..);
message!(Done, versions 0..=0, flexible 0..);

impl Command for CreateTopic {
    const KIND: i16 = 0;
    type Outcome = Done;

    fn decide(self, controller: &mut Controller, _: i16) -> Done {
        if let Ok(old) = controller.topic_with_id(self.replaces) {
            controller.delete_topic(&old).expect("it is there");
        }
        let layout = Layout::Assigned(self.partitions.into_iter().map(|it| it.nodes).collect());
        let name = if self.is_internal { TRANSACTIONS_TOPIC } else { TOPIC }.into();
        let _ = controller.create_topic(NewTopic { name, layout, settings: vec![] });
        Done {}
    }
}

impl Command for Reassign {
    const KIND: i16 = 1;
    type Outcome = Done;

    fn decide(self, controller: &mut Controller, _: i16) -> Done {
        let key = PartitionKey { topic_id: self.topic_id, index: self.index };
        let _ = match self.target[..] {
            [] => controller.cancel_reassignment(key),
            _ => controller.reassign(key, &self.target),
        };
        let _ = controller.elect_leader(key, ElectionType::Preferred);
        Done {}
    }
}

impl Command for ForceLeaderTransfer {
    const KIND: i16 = 3;
    type Outcome = Done;

    fn decide(self, controller: &mut Controller, _: i16) -> Done {
        let (Self { topic_id, index }, image) = (self, controller.image());
        let state = image.partition(PartitionKey { topic_id, index }).expect("the script made it");
        let (leader, leader_epoch, partition_epoch) =
            (state.leader, state.leader_epoch, state.partition_epoch);
        let isr =
            state.isr.iter().map(|&node_id| IsrMember { node_id, ..Default::default() }).collect();
        let proposal = IsrProposal {
            topic_id,
            index,
            leader_epoch,
            partition_epoch,
            isr,
            yields: true,
            ..Default::default()
        };
        let broker_epoch = image.broker(leader).expect("it leads").epoch;
        controller.alter_partitions(leader, broker_epoch, vec![proposal]);
        Done {}
    }
}

pub const BROKERS: i32 = 100;
pub const TOPICS: usize = 100;
pub const PARTITIONS_PER_TOPIC: i32 = 1000;
pub const VICTIM: NodeId = NodeId(0);

/// Earlier than any node's start. The controller's clock never goes back, so this leaves it alone.
pub static LONG_AGO: LazyLock<Instant> = LazyLock::new(Instant::now);

wire_structs! {
    /// A heartbeat from every broker, which also creates the topics if they are missing.
    pub struct SimulatedBrokers {
        is_victim_dead: bool,
    }
}

message!(SimulatedBrokers, versions 0..=0, flexible 0..);

impl Command for SimulatedBrokers {
    const KIND: i16 = 2;
    type Outcome = Done;

    fn decide(self, controller: &mut Controller, _: i16) -> Done {
        for node_id in (0..BROKERS).map(NodeId) {
            if node_id == VICTIM && self.is_victim_dead {
                controller.connection_lost(node_id, *LONG_AGO);
                continue;
            }
            let incarnation = Uuid::from_u128(node_id.0 as u128 + 1);
            let registration = Registration { node_id, incarnation, ..Default::default() };
            let epoch = controller.register(&registration, *LONG_AGO).unwrap();
            let heartbeat = Heartbeat { node_id, epoch, applied: i64::MAX, ..Default::default() };
            controller.heartbeat(&heartbeat, *LONG_AGO).unwrap();
        }
        let created = controller.image().topics().len();
        for number in created..TOPICS {
            let layout =
                Layout::Spread { partitions: Some(PARTITIONS_PER_TOPIC), replicas: Some(3) };
            let name = format!("topic{number}");
            controller.create_topic(NewTopic { name, layout, settings: Vec::new() }).unwrap();
        }
        Done {}
    }
}
