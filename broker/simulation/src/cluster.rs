//! A simulated cluster, and the faults and operations that scenarios and seeded runs apply to it.

use std::collections::BTreeMap;

use bytes::Bytes;
use ringlog_config::Config;
use ringlog_controller::{Command, EncodedCommand};
use ringlog_datadir::DiskState;
use ringlog_metadata::{Image, NO_LEADER, PartitionKey, PartitionState, TRANSACTIONS_TOPIC};
use ringlog_partition::Acks;
use ringlog_protocol::batch::{BatchBuilder, Compression, ProducerStamp, Scratch};
use ringlog_protocol::{ErrorCode, NodeId};
use ringlog_replica::{Millis, Replica};
use ringlog_storage::simulated::Loss;
use ringlog_storage::{Log, Origin};

use super::admin::{CreateTopic, Replicas, TOPIC};
use super::checker::Violation;
use super::driver::Driver;
use super::environment::{Environment, FaultRates, Path, Plane};
use super::event::{Delivery, Event};
use super::host::{Death, Host, RestoreMethod};

pub type Outcome = Result<(), Violation>;

/// Many times longer than anything takes once the faults have stopped.
const WAIT_LIMIT_MS: Millis = 30_000;

/// `acks=all`, with a timeout that no run reaches.
pub const ACKS_ALL: Acks = Acks::All { timeout_ms: 10 * WAIT_LIMIT_MS };

/// Which nodes there are, and how they are set up.
#[derive(Debug)]
pub struct ClusterConfig {
    pub voters: Vec<NodeId>,
    pub brokers: Vec<NodeId>,
    pub settings: Vec<(&'static str, String)>,
}

pub struct Cluster {
    pub env: Environment,
    pub hosts: BTreeMap<NodeId, Host>,
    pub config: ClusterConfig,
    writes: u32,
}

impl Cluster {
    /// Starts the nodes, without waiting for them.
    pub fn new(config: ClusterConfig, mut env: Environment) -> Self {
        env.trace_line(format_args!("{config:?}"));
        let voters: Vec<_> = config.voters.iter().map(|id| format!("{id}@node{id}:9093")).collect();
        let mut hosts = BTreeMap::new();
        for &id in config.voters.iter().chain(&config.brokers) {
            let (roles, listeners) =
                match (config.brokers.contains(&id), config.voters.contains(&id)) {
                    (true, true) => {
                        ("broker,controller", "PLAINTEXT://node:9092,CONTROLLER://node:9093")
                    }
                    (true, false) => ("broker", "PLAINTEXT://node:9092"),
                    (false, _) => ("controller", "CONTROLLER://node:9093"),
                };
            let identity = [
                ("node.id", id.to_string()),
                ("process.roles", roles.to_owned()),
                ("listeners", listeners.to_owned()),
                ("controller.listener.names", "CONTROLLER".to_owned()),
                ("controller.quorum.voters", voters.join(",")),
                ("replica.lag.time.max.ms", "800".to_owned()),
            ];
            hosts.entry(id).or_insert_with(|| {
                let config =
                    Config::from_settings(identity.into_iter().chain(config.settings.clone()));
                Host::new(config.unwrap().broker, &mut env)
            });
        }
        let mut cluster = Self { env, hosts, config, writes: 0 };
        cluster.ids().into_iter().for_each(|id| cluster.start(id));
        cluster
    }

    pub fn ids(&self) -> Vec<NodeId> {
        self.hosts.keys().copied().collect()
    }

    /// Runs until `condition` holds, and returns whether it did so within `limit_ms`.
    pub fn run_at_most(
        &mut self,
        limit_ms: Millis,
        condition: impl Fn(&Self) -> bool,
    ) -> Result<bool, Violation> {
        let deadline = self.env.now + limit_ms;
        while !condition(self) {
            let Some(delivery) = self.env.next_before(deadline) else { return Ok(false) };
            self.act(delivery.node, |host, env| host.handle(delivery, env));
            self.env.checker.result()?;
        }
        Ok(true)
    }

    pub fn run_for(&mut self, time_ms: Millis) -> Outcome {
        self.run_at_most(time_ms, |_| false).map(drop)
    }

    /// Stops at the very event that makes `condition` true.
    pub fn run_until(&mut self, what: &'static str, condition: impl Fn(&Self) -> bool) -> Outcome {
        if self.run_at_most(WAIT_LIMIT_MS, condition)? {
            Ok(())
        } else {
            Err(Violation::Stuck(what))
        }
    }

    /// Checks only every 100 ms, which is much cheaper. `nudge` returns whether the wait is over.
    pub fn retry(
        &mut self,
        what: &'static str,
        mut nudge: impl FnMut(&mut Self) -> Result<bool, Violation>,
    ) -> Outcome {
        let deadline = self.env.now + WAIT_LIMIT_MS;
        while !nudge(self)? {
            if self.env.now > deadline {
                return Err(Violation::Stuck(what));
            }
            self.run_for(100)?;
        }
        Ok(())
    }

    /// If that ends the process, its connections close.
    fn act(&mut self, id: NodeId, action: impl FnOnce(&mut Host, &mut Environment)) {
        let host = self.hosts.get_mut(&id).expect("there is such a node");
        host.reap(&mut self.env);
        let was_up = host.is_up();
        action(host, &mut self.env);
        let has_ended = was_up && !host.is_up();
        host.reap(&mut self.env);
        if has_ended {
            for &node in self.hosts.keys().filter(|&&other| other != id) {
                let hangup = Delivery { node, run: None, event: Event::ConnectionClosed(id) };
                self.env.send(Plane::Control, id, hangup);
            }
        }
    }

    fn inject(&mut self, what: &str, id: NodeId, action: impl FnOnce(&mut Host, &mut Environment)) {
        self.env.trace_line(format_args!("FAULT: {what} node {id}"));
        self.act(id, action);
    }

    pub fn start(&mut self, id: NodeId) {
        if !self.hosts[&id].is_up() {
            self.inject("start", id, Host::start);
        }
    }

    /// SIGTERM.
    pub fn stop(&mut self, id: NodeId) {
        self.inject("stop", id, Host::begin_shutdown);
    }

    /// SIGKILL. The page cache survives.
    pub fn kill(&mut self, id: NodeId) {
        self.inject("kill", id, Host::kill);
    }

    /// No connection is seen to close.
    pub fn cut_power(&mut self, id: NodeId, loss: Loss) {
        self.env.trace_line(format_args!("FAULT: cut the power of node {id}"));
        let host = self.hosts.get_mut(&id).expect("there is such a node");
        host.cut_power(loss, &mut self.env);
    }

    /// See [`Host::doom`]. No connection is seen to close.
    pub fn doom(&mut self, id: NodeId, operations: u32, death: Death) {
        self.inject("doom", id, |host, _| host.doom(operations, death));
    }

    pub fn spare(&mut self, id: NodeId) {
        self.inject("spare", id, |host, _| host.spare());
    }

    pub fn replace_disk(&mut self, id: NodeId) {
        self.kill(id);
        self.inject("replace the disk of", id, Host::replace_disk);
    }

    /// The node finds out after `unnoticed_ms`.
    pub fn set_disk(&mut self, id: NodeId, state: DiskState, unnoticed_ms: Millis) {
        let what = format!("make {state:?} the disk of");
        self.inject(&what, id, |host, env| host.set_disk(state, unnoticed_ms, env));
    }

    pub fn fail_next_sync(&mut self, id: NodeId) {
        self.inject("fail the next sync of", id, |host, _| host.fail_next_sync());
    }

    pub fn back_up(&mut self, id: NodeId) {
        self.inject("back up", id, |host, _| host.back_up());
    }

    pub fn restore(&mut self, id: NodeId, method: RestoreMethod) {
        self.kill(id);
        self.inject("restore", id, |host, _| host.restore(method));
    }

    pub fn lose_journal(&mut self, id: NodeId) {
        self.kill(id);
        self.inject("damage the journal of", id, Host::lose_journal);
    }

    pub fn pause(&mut self, id: NodeId) {
        self.inject("pause", id, |host, _| host.pause());
    }

    pub fn resume(&mut self, id: NodeId) {
        self.inject("resume", id, Host::resume);
    }

    pub fn compact_metadata(&mut self, id: NodeId) {
        self.inject("compact", id, Host::compact_metadata);
    }

    /// Every path to and from a node.
    pub fn paths_of(&self, id: NodeId) -> Vec<Path> {
        let others = self.hosts.keys().filter(|&&other| other != id);
        let pairs = others.flat_map(|&other| [(id, other), (other, id)]);
        let planes =
            |(from, to)| [Plane::Control, Plane::Data].map(|plane| Path { plane, from, to });
        pairs.flat_map(planes).collect()
    }

    pub fn submit(&mut self, id: NodeId, command: &(impl Command + std::fmt::Debug)) {
        self.env.trace_line(format_args!("node {id} is asked for {command:?}"));
        self.act(id, |host, env| host.submit(EncodedCommand::new(command, 0), env));
    }

    /// Returns the number under which the result will be among the [answers](Environment::answers).
    pub fn append(
        &mut self,
        id: NodeId,
        key: PartitionKey,
        batch: (Bytes, Origin),
        acks: Acks,
    ) -> u32 {
        self.writes += 1;
        let number = self.writes;
        self.env.trace_line(format_args!("node {id} is sent write {number} for {key:?}"));
        match self.hosts.get_mut(&id).and_then(Host::working_driver) {
            Some(driver) => driver.append(key, batch, (number, acks), &mut self.env),
            None => _ = self.env.answers.insert(number, Err(ErrorCode::REQUEST_TIMED_OUT)),
        }
        number
    }

    /// Writes a batch of `count` records that is like no other, and returns whether the node took it.
    pub fn write(&mut self, id: NodeId, key: PartitionKey, count: usize, acks: Acks) -> bool {
        let mut batch = BatchBuilder::new();
        (0..count).for_each(|_| batch.push(0, Some(&[]), Some(&self.writes.to_be_bytes()), []));
        let batch = batch.finish(Compression::None, ProducerStamp::NONE, &mut Scratch::new());
        let number = self.append(id, key, (batch.into(), Origin::Producer), acks);
        self.env.answers.get(&number).is_none_or(Result::is_ok)
    }

    /// Has the followers fetch, as they do when an append ends their long polls.
    pub fn fetch_at_once(&mut self, key: PartitionKey) {
        for driver in self.hosts.values_mut().filter_map(Host::working_driver) {
            driver.fetch(key, &mut self.env);
        }
    }

    pub fn create_topic(&mut self, partitions: &[Vec<NodeId>]) -> Outcome {
        self.create(partitions, false)
    }

    /// Its partition comes first among the [keys](Self::keys).
    pub fn create_internal_topic(&mut self, nodes: Vec<NodeId>) -> Outcome {
        self.create(&[nodes], true)
    }

    fn create(&mut self, partitions: &[Vec<NodeId>], is_internal: bool) -> Outcome {
        let partitions = partitions.iter().map(|nodes| Replicas { nodes: nodes.clone() }).collect();
        let command = CreateTopic { partitions, is_internal, ..Default::default() };
        let count = self.keys().len();
        self.retry("the topic exists", |cluster| {
            if cluster.keys().len() == count && cluster.all_serve() {
                cluster.submit(cluster.config.brokers[0], &command);
            }
            Ok(cluster.keys().len() > count)
        })
    }

    /// The newest metadata that any node has.
    pub fn image(&self) -> Option<&Image> {
        self.hosts.values().filter_map(Host::image).max_by_key(|image| image.version())
    }

    pub fn keys(&self) -> Vec<PartitionKey> {
        let topics = [TRANSACTIONS_TOPIC, TOPIC].map(|name| self.image()?.topic(name));
        topics.into_iter().flatten().flat_map(|topic| topic.keys()).collect()
    }

    pub fn state(&self, key: PartitionKey) -> Option<&PartitionState> {
        self.image()?.partition(key)
    }

    pub fn replica(&self, id: NodeId, key: PartitionKey) -> Option<&Replica> {
        Some(self.hosts.get(&id)?.driver()?.machine(key)?.replica())
    }

    pub fn working_driver(&mut self, id: NodeId) -> Option<&mut Driver> {
        self.hosts.get_mut(&id)?.working_driver()
    }

    /// The log, if it is open and not being truncated.
    pub fn log(&self, id: NodeId, key: PartitionKey) -> Option<&Log> {
        self.hosts.get(&id)?.driver()?.machine(key)?.log().ok()
    }

    pub fn all_serve(&self) -> bool {
        let is_active = |&id: &NodeId| self.image().is_some_and(|image| image.is_active(id));
        self.hosts.values().all(|host| host.image().is_some())
            && self.config.brokers.iter().all(is_active)
    }

    /// Whether all nodes serve, all voters vote and all replicas are in sync.
    pub fn is_healthy(&self) -> bool {
        let is_in_sync = |key| {
            self.state(key).is_some_and(|it| {
                it.isr.len() == it.replicas.len()
                    && !it.is_reassigning()
                    && it.successor == NO_LEADER
            })
        };
        let has_all_voters =
            |host: &Host| host.quorum().is_some_and(|it| it.voters() == self.config.voters);
        self.all_serve()
            && self.keys().into_iter().all(is_in_sync)
            && self.hosts.values().all(has_all_voters)
            && self.are_logs_intact()
    }

    /// Ends every fault. Each partition must then take a write, and every replica must come to hold all that was ever
    /// committed, which the checker compares record by record.
    pub fn recover(&mut self) -> Outcome {
        self.env.fault_rates = FaultRates::default();
        self.env.heal_all();
        self.ids().into_iter().for_each(|id| self.resume(id));
        self.ids().into_iter().for_each(|id| self.set_disk(id, DiskState::Healthy, 0));
        self.retry("the cluster is whole again", |cluster| {
            for id in cluster.ids() {
                cluster.start(id);
                cluster.keys().into_iter().for_each(|key| cluster.scrub(id, key));
            }
            Ok(cluster.is_healthy() && cluster.takes_writes()?)
        })?;
        self.retry("all nodes agree", |cluster| Ok(cluster.agrees()))
    }

    fn takes_writes(&mut self) -> Result<bool, Violation> {
        let keys = self.keys();
        let wanted = self.env.checker.acknowledged + keys.len();
        let are_appended = keys.into_iter().all(|key| {
            let leader = self.state(key).expect("it was just listed").leader;
            self.write(leader, key, 1, ACKS_ALL)
        });
        Ok(are_appended && self.run_at_most(1000, |it| it.env.checker.acknowledged >= wanted)?)
    }

    fn agrees(&self) -> bool {
        let Some(newest) = self.image() else { return false };
        let is_complete = |key| {
            let committed = self.env.checker.committed_offset(key);
            newest.partition(key).expect("it was just listed").replicas.iter().all(|&id| {
                self.log(id, key).zip(self.replica(id, key)).is_some_and(|(log, replica)| {
                    (log.end_offset(), replica.high_watermark()) == (committed, committed)
                })
            })
        };
        let is_current = |host: &Host| {
            host.driver().is_some_and(|driver| driver.image().snapshot() == newest.snapshot())
        };
        self.keys().into_iter().all(is_complete) && self.hosts.values().all(is_current)
    }
}
