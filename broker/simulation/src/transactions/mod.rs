//! A transactional workload for the simulator. The real transaction coordinator runs on whichever node believes that it
//! leads the internal topic, and producers write to the two partitions of another. Their messages are lost, duplicated and delayed,
//! producers are replaced while they still run, and epochs run out. Afterwards every transaction must be complete or
//! absent, and none may be open.
//!
//! The producers bump their epoch with each transaction (KIP-890). Older producers are not safe from late messages.

mod audit;
mod context;
mod leader;
mod node;
mod producer;

use std::collections::BTreeMap;

use ringlog_protocol::NodeId;
use ringlog_replica::Millis;
use ringlog_testkit::seeds;

use super::environment::{Environment, Trace};
use super::simulator::Simulator;
use context::{Context, IDS, Message, Shared};
use node::Node;
use producer::Client;

const FAULT_PERIOD_MS: Millis = 8000;
const STEP_MS: Millis = 5;
/// Longer than a transaction's timeout and the latest message together.
const QUIET_MS: Millis = 4000;

struct Run {
    simulator: Simulator,
    shared: Shared,
    nodes: BTreeMap<NodeId, Node>,
    clients: Vec<Client>,
}

impl Run {
    /// Returns how many commits were acknowledged, or what went wrong.
    fn simulate(seed: u64, trace: Trace, trusts_late_markers: bool) -> Result<usize, String> {
        let mut run = Self {
            simulator: Simulator::new(Environment::new(seed, trace)),
            shared: Shared { trusts_late_markers, ..Shared::default() },
            nodes: BTreeMap::new(),
            clients: Vec::new(),
        };
        run.run_with_faults().map_err(|violation| violation.to_string())?;
        audit::audit(&mut Context { cluster: &mut run.simulator.cluster, shared: &mut run.shared })
    }

    fn run_with_faults(&mut self) -> super::cluster::Outcome {
        self.simulator.keeps_topic = true;
        // Write caching applies neither to transactions nor to their coordinator.
        self.simulator.is_durable = true;
        let [state_log, partitions @ ..] = [(); 3].map(|()| self.simulator.some_replicas());
        self.simulator.cluster.create_internal_topic(state_log)?;
        self.simulator.cluster.create_topic(&partitions)?;
        self.shared.keys = self.simulator.cluster.keys();
        let fault_permille = self.simulator.cluster.env.random.u32(1..12);
        for _ in 0..FAULT_PERIOD_MS / STEP_MS {
            self.simulator.end_due_faults();
            if self.simulator.cluster.env.random.u32(..1000) < fault_permille {
                self.simulator.inject_fault();
            }
            for id in IDS {
                let is_vacant = self.clients.iter().all(|client| client.id != id);
                if is_vacant || self.simulator.cluster.env.random.u32(..1000) == 0 {
                    self.clients.push(Client::new(id));
                }
            }
            self.step()?;
        }
        // The producers vanish, with whatever they had open.
        self.clients.clear();
        self.shared.are_faults_off = true;
        self.simulator.cluster.recover()?;
        self.nodes.clear();
        (0..QUIET_MS / STEP_MS).try_for_each(|_| self.step())
    }

    fn step(&mut self) -> super::cluster::Outcome {
        self.simulator.cluster.run_for(STEP_MS)?;
        let context =
            &mut Context { cluster: &mut self.simulator.cluster, shared: &mut self.shared };
        self.nodes.retain(|id, _| context.cluster.hosts[id].driver().is_some());
        let mut awake = context.cluster.config.brokers.clone();
        awake.retain(|id| context.cluster.working_driver(*id).is_some());
        for &id in &awake {
            self.nodes.entry(id).or_insert_with(|| Node::new(id)).tick(context);
        }

        let later = context.shared.queue.split_off(&(context.now() + 1, 0));
        for message in std::mem::replace(&mut context.shared.queue, later).into_values() {
            context.cluster.env.trace_line(format_args!("{message:?}"));
            let mut nodes = self.nodes.values_mut().filter(|node| awake.contains(&node.id));
            match message {
                Message::Request { node: id, number, request } => {
                    if let Some(node) = nodes.find(|node| node.id == id) {
                        node.serve(context, number, request);
                    }
                }
                Message::Response { number, response } => {
                    nodes.for_each(|node| node.handle_response(context, number, response));
                    self.clients
                        .retain_mut(|client| client.handle_response(context, number, response));
                }
            }
        }
        self.clients.iter_mut().for_each(|client| client.tick(context));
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
