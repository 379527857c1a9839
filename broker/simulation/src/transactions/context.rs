//! What the parties to the simulated transactions share: the cluster, their messages, and the network that carries
//! those.

use std::collections::BTreeMap;

use ringlog_metadata::PartitionKey;
use ringlog_protocol::batch::Marker;
use ringlog_protocol::{ErrorCode, NodeId};
use ringlog_replica::Millis;
use ringlog_transaction::{EndTransaction, Producer};

use crate::cluster::Cluster;

pub const LATEST_MS: Millis = 1000;
pub const STATE_LOG: i32 = 0;
pub const DATA: [i32; 2] = [1, 2];
pub const IDS: [&str; 2] = ["fresh", "worn"];

#[derive(Clone, Copy, Debug)]
pub struct Write {
    pub id: &'static str,
    pub producer: Producer,
    pub transaction: usize,
    pub index: i32,
}

#[derive(Clone, Debug)]
pub enum Request {
    Init {
        id: &'static str,
        claims: Option<Producer>,
    },
    End {
        id: &'static str,
        ending: EndTransaction,
    },
    Produce(Write),
    /// From a partition's leader to the coordinator.
    AddPartition(Write),
    WriteMarker {
        index: i32,
        marker: Marker,
        ends_epoch: bool,
    },
}

/// The producer's new id and epoch, if the request changes them.
pub type Response = Result<Option<Producer>, ErrorCode>;

#[derive(Clone, Debug)]
pub enum Message {
    Request { node: NodeId, number: u64, request: Request },
    Response { number: u64, response: Response },
}

/// What all parties share: the cluster, and the network between them.
pub struct Context<'a> {
    pub cluster: &'a mut Cluster,
    pub shared: &'a mut Shared,
}

#[derive(Default)]
pub struct Shared {
    pub keys: Vec<PartitionKey>,
    pub queue: BTreeMap<(Millis, u64), Message>,
    /// Numbers messages, requests and producer ids.
    pub counter: u64,
    pub are_faults_off: bool,
    /// Lets a late copy of a marker end the next transaction, to show that the checks can fail.
    pub trusts_late_markers: bool,
    /// Every transaction that was begun: where it writes, and how far it got.
    pub transactions: Vec<(Vec<i32>, Intent)>,
}

impl Context<'_> {
    pub fn now(&self) -> Millis {
        self.cluster.env.now
    }

    pub fn key(&self, index: i32) -> PartitionKey {
        self.shared.keys[index as usize]
    }

    pub fn next_number(&mut self) -> u64 {
        self.shared.counter += 1;
        self.shared.counter
    }

    /// Sends a request to a partition's leader or, like a sender that is out of date, to any node.
    pub fn ask(&mut self, index: i32, request: Request) -> u64 {
        let leader = self.cluster.state(self.key(index)).map_or(NodeId::NONE, |state| state.leader);
        let anyone = self.cluster.env.random.choice(&self.cluster.config.brokers).copied();
        let node = anyone.filter(|_| self.fault_happens(10)).unwrap_or(leader);
        let number = self.next_number();
        self.send(Message::Request { node, number, request });
        number
    }

    pub fn send(&mut self, message: Message) {
        let copies = usize::from(!self.fault_happens(2)) + usize::from(self.fault_happens(10));
        for copy in 0..copies {
            let is_late = copy > 0 || self.fault_happens(2);
            let longest_ms = self.cluster.env.random.choice([50, LATEST_MS]).filter(|_| is_late);
            let due = self.now() + self.cluster.env.random.i64(0..longest_ms.unwrap_or(3));
            let key = (due, self.next_number());
            self.shared.queue.insert(key, message.clone());
        }
    }

    pub fn fault_happens(&mut self, percent: u8) -> bool {
        !self.shared.are_faults_off && self.cluster.env.happens(percent)
    }
}

/// How far a producer got with a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// It never asked for a commit.
    Abandoned,
    CommitRequested,
    CommitAcknowledged,
}
