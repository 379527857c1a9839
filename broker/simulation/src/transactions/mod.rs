//! Transactions as the workload of a storm: the real transaction coordinator, on whichever node
//! believes that it leads the first partition, and producers that write to the other two. Their
//! messages are lost, repeated and late, producers are replaced while they still run, and epochs
//! run out. Afterwards every transaction must be whole or absent, and none may be open.
//!
//! The producers take an epoch for each transaction. Older ones are not safe from late messages.

mod context;
mod node;
mod partition;
mod producer;

use std::collections::BTreeMap;

use ringlog_protocol::NodeId;
use ringlog_replica::Millis;
use ringlog_testkit::seeds;

use super::storm::Storm;
use super::surroundings::{Surroundings, Trace};
use context::{IDS, Message, Shared, Stage};
use node::Node;
use producer::Client;

const STORM_MS: Millis = 8000;
const STEP_MS: Millis = 5;
/// Longer than a transaction's timeout and the latest message together.
const QUIET_MS: Millis = 4000;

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
