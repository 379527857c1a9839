//! Transactions as the workload of a storm: the real transaction coordinator, on whichever node
//! believes that it leads the first partition, and producers that write to the other two. Their
//! messages are lost, repeated and late, producers are replaced while they still run, and epochs
//! run out. Afterwards every transaction must be whole or absent, and none may be open.
//!
//! The producers take an epoch for each transaction. Older ones are not safe from late messages.

mod node;
mod partition;
mod producer;

use std::collections::BTreeMap;

use bytes::Bytes;
use ringlog_metadata::PartitionKey;
use ringlog_protocol::batch::Marker;
use ringlog_protocol::{ErrorCode, NodeId};
use ringlog_replica::Millis;
use ringlog_testkit::seeds;
use ringlog_transaction::{EndTransaction, Producer};

use super::storm::Storm;
use super::surroundings::{Surroundings, Trace};
use super::world::World;
use node::Node;
use producer::{Client, Intent};

const STORM_MS: Millis = 8000;
const STEP_MS: Millis = 5;
/// Longer than a transaction's timeout and the latest message together.
const QUIET_MS: Millis = 4000;
const LATEST_MS: Millis = 1000;

const STATE_LOG: i32 = 0;
const DATA: [i32; 2] = [1, 2];
const IDS: [&str; 2] = ["fresh", "worn"];

/// What an entry of a simulated log stands for.
#[derive(Clone, Debug)]
enum Content {
    State(Bytes),
    Record { producer: Producer, transaction: usize },
    Marker(Marker),
}

#[derive(Clone, Copy, Debug)]
struct Write {
    id: &'static str,
    producer: Producer,
    transaction: usize,
    index: i32,
}

#[derive(Clone, Debug)]
enum Request {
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
    Enlist(Write),
    Mark {
        index: i32,
        marker: Marker,
        ends_epoch: bool,
    },
}

/// Who the producer is from now on, where the request is about that.
type Response = Result<Option<Producer>, ErrorCode>;

#[derive(Clone, Debug)]
enum Message {
    Request { node: NodeId, number: u64, request: Request },
    Response { number: u64, response: Response },
}

/// What all parties share: the cluster, and the network between them.
struct Stage<'a> {
    world: &'a mut World,
    shared: &'a mut Shared,
}

#[derive(Default)]
struct Shared {
    keys: Vec<PartitionKey>,
    /// By the id of the entry.
    contents: BTreeMap<u32, Content>,
    agenda: BTreeMap<(Millis, u64), Message>,
    /// Numbers messages, requests and producer ids.
    counter: u64,
    is_calm: bool,
    /// Lets a late copy of a marker end the next transaction, to show that the checks can fail.
    trusts_late_markers: bool,
    /// Every transaction that was begun: where it writes, and how far it got.
    transactions: Vec<(Vec<i32>, Intent)>,
}

impl Stage<'_> {
    fn now(&self) -> Millis {
        self.world.around.now
    }

    fn key(&self, index: i32) -> PartitionKey {
        self.shared.keys[index as usize]
    }

    fn next_number(&mut self) -> u64 {
        self.shared.counter += 1;
        self.shared.counter
    }

    /// Sends a request to a partition's leader or, like a sender that is out of date, to any node.
    fn ask(&mut self, index: i32, request: Request) -> u64 {
        let leader = self.world.state(self.key(index)).map_or(NodeId::NONE, |state| state.leader);
        let anyone = self.world.around.random.choice(&self.world.shape.brokers).copied();
        let node = anyone.filter(|_| self.misfortune(10)).unwrap_or(leader);
        let number = self.next_number();
        self.send(Message::Request { node, number, request });
        number
    }

    fn send(&mut self, message: Message) {
        let copies = usize::from(!self.misfortune(2)) + usize::from(self.misfortune(10));
        for copy in 0..copies {
            let is_late = copy > 0 || self.misfortune(2);
            let longest_ms = self.world.around.random.choice([50, LATEST_MS]).filter(|_| is_late);
            let due = self.now() + self.world.around.random.i64(0..longest_ms.unwrap_or(3));
            let place = (due, self.next_number());
            self.shared.agenda.insert(place, message.clone());
        }
    }

    fn misfortune(&mut self, percent: u8) -> bool {
        !self.shared.is_calm && self.world.around.happens(percent)
    }
}

struct Run {
    storm: Storm,
    shared: Shared,
    nodes: BTreeMap<NodeId, Node>,
    clients: Vec<Client>,
}

impl Run {
    /// Returns how many commits were acknowledged, or what went wrong.
    fn simulate(seed: u64, trace: Trace, trusts_late_markers: bool) -> Result<usize, String> {
        let mut run = Self {
            storm: Storm::new(Surroundings::new(seed, trace)),
            shared: Shared { trusts_late_markers, ..Shared::default() },
            nodes: BTreeMap::new(),
            clients: Vec::new(),
        };
        run.weather_the_storm().map_err(|violation| violation.to_string())?;
        partition::audit(&Stage { world: &mut run.storm.world, shared: &mut run.shared })
    }

    fn weather_the_storm(&mut self) -> super::world::Outcome {
        self.storm.keeps_topic = true;
        let partitions = [(); 3].map(|()| self.storm.some_brokers(3));
        self.storm.world.create_topic(&partitions)?;
        self.shared.keys = self.storm.world.keys();
        let fault_permille = self.storm.world.around.random.u32(1..12);
        for _ in 0..STORM_MS / STEP_MS {
            self.storm.apply_remedies();
            if self.storm.world.around.random.u32(..1000) < fault_permille {
                self.storm.strike();
            }
            for id in IDS {
                let is_vacant = self.clients.iter().all(|client| client.id != id);
                if is_vacant || self.storm.world.around.random.u32(..1000) == 0 {
                    self.clients.push(Client::new(id));
                }
            }
            self.step()?;
        }
        // The producers vanish, with whatever they had open.
        self.clients.clear();
        self.shared.is_calm = true;
        self.storm.world.recover()?;
        self.nodes.clear();
        (0..QUIET_MS / STEP_MS).try_for_each(|_| self.step())
    }

    fn step(&mut self) -> super::world::Outcome {
        self.storm.world.run_for(STEP_MS)?;
        let stage = &mut Stage { world: &mut self.storm.world, shared: &mut self.shared };
        self.nodes.retain(|id, _| stage.world.hosts[id].shard().is_some());
        let mut awake = stage.world.shape.brokers.clone();
        awake.retain(|id| stage.world.hosts.get_mut(id).unwrap().working_shard().is_some());
        for &id in &awake {
            self.nodes.entry(id).or_insert_with(|| Node::new(id)).tick(stage);
        }

        let later = stage.shared.agenda.split_off(&(stage.now() + 1, 0));
        for message in std::mem::replace(&mut stage.shared.agenda, later).into_values() {
            stage.world.around.note(format_args!("{message:?}"));
            let mut nodes = self.nodes.values_mut().filter(|node| awake.contains(&node.id));
            match message {
                Message::Request { node: id, number, request } => {
                    if let Some(node) = nodes.find(|node| node.id == id) {
                        node.serve(stage, number, request);
                    }
                }
                Message::Response { number, response } => {
                    nodes.for_each(|node| node.hear(stage, number, response));
                    self.clients.retain_mut(|client| client.hear(stage, number, response));
                }
            }
        }
        self.clients.iter_mut().for_each(|client| client.tick(stage));
        Ok(())
    }
}

#[test]
fn every_transaction_is_whole_or_absent_and_none_hangs() {
    let mut seeds = seeds(0..16);
    if seeds.is_replay() {
        Run::simulate(seeds.next().unwrap(), Trace::Printed, false).unwrap();
        return;
    }
    let count = seeds.clone().count();
    let committed: usize = seeds.map(|seed| Run::simulate(seed, Trace::Off, false).unwrap()).sum();
    println!("{count} seeds passed, with {committed} acknowledged commits");
    assert!(committed > 5 * count, "the faults left too little time for committing");
}

#[test]
fn a_partition_that_trusts_late_markers_is_caught() {
    let mut failures = (0..100).filter_map(|seed| Run::simulate(seed, Trace::Off, true).err());
    assert!(failures.next().is_some_and(|reason| reason.starts_with("transaction")));
}
