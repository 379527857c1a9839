//! A cluster on simulated time, and all that can be done to it. Scripts and seeded runs use the
//! same verbs.

use std::collections::BTreeMap;

use ringlog_config::Config;
use ringlog_controller::{Command, EncodedCommand};
use ringlog_datadir::DiskState;
use ringlog_metadata::{Image, NO_LEADER, PartitionKey, PartitionState};
use ringlog_protocol::NodeId;
use ringlog_replica::Millis;

use super::admin::{CreateTopic, Replicas, TOPIC};
use super::event::{Delivery, Event};
use super::host::{Host, Medium};
use super::ledger::Violation;
use super::shard::{Acks, Hosted};
use super::surroundings::{Link, Plane, Surroundings, Weather};

pub type Outcome = Result<(), Violation>;

/// Many times what anything takes once the faults have stopped.
const PATIENCE_MS: Millis = 30_000;

/// Which nodes there are, and how they are set up.
#[derive(Debug)]
pub struct Shape {
    pub voters: Vec<NodeId>,
    pub brokers: Vec<NodeId>,
    pub settings: Vec<(&'static str, String)>,
}

pub struct World {
    pub around: Surroundings,
    pub hosts: BTreeMap<NodeId, Host>,
    pub shape: Shape,
    writes: u32,
}

impl World {
    /// Starts the nodes, without waiting for them.
    pub fn new(shape: Shape, mut around: Surroundings) -> Self {
        around.note(format_args!("{shape:?}"));
        let voters: Vec<_> = shape.voters.iter().map(|id| format!("{id}@node{id}:9093")).collect();
        let mut hosts = BTreeMap::new();
        for &id in shape.voters.iter().chain(&shape.brokers) {
            let (roles, listeners) = match (shape.brokers.contains(&id), shape.voters.contains(&id))
            {
                (true, true) => {
                    ("broker,controller", "PLAINTEXT://node:9092,CONTROLLER://node:9093")
                }
                (true, false) => ("broker", "PLAINTEXT://node:9092"),
                (false, _) => ("controller", "CONTROLLER://node:9093"),
            };
            let place = [
                ("node.id", id.to_string()),
                ("process.roles", roles.to_owned()),
                ("listeners", listeners.to_owned()),
                ("controller.listener.names", "CONTROLLER".to_owned()),
                ("controller.quorum.voters", voters.join(",")),
            ];
            hosts.entry(id).or_insert_with(|| {
                let config = Config::from_settings(place.into_iter().chain(shape.settings.clone()));
                Host::new(config.unwrap().broker, &mut around)
            });
        }
        let mut world = Self { around, hosts, shape, writes: 0 };
        world.ids().into_iter().for_each(|id| world.start(id));
        world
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
        let deadline = self.around.now + limit_ms;
        while !condition(self) {
            let Some(delivery) = self.around.next_before(deadline) else { return Ok(false) };
            self.act(delivery.node, |host, around| host.handle(delivery, around));
            self.around.ledger.verdict()?;
        }
        Ok(true)
    }

    pub fn run_for(&mut self, time_ms: Millis) -> Outcome {
        self.run_at_most(time_ms, |_| false).map(drop)
    }

    /// Stops at the very event that makes `condition` true.
    pub fn run_until(&mut self, what: &'static str, condition: impl Fn(&Self) -> bool) -> Outcome {
        if self.run_at_most(PATIENCE_MS, condition)? { Ok(()) } else { Err(Violation::Stuck(what)) }
    }

    /// Looks only now and then, which is much cheaper. `nudge` returns whether the wait is over.
    pub fn retry(
        &mut self,
        what: &'static str,
        mut nudge: impl FnMut(&mut Self) -> Result<bool, Violation>,
    ) -> Outcome {
        let deadline = self.around.now + PATIENCE_MS;
        while !nudge(self)? {
            if self.around.now > deadline {
                return Err(Violation::Stuck(what));
            }
            self.run_for(100)?;
        }
        Ok(())
    }

    /// If that ends the process, its connections close.
    fn act(&mut self, id: NodeId, action: impl FnOnce(&mut Host, &mut Surroundings)) {
        let host = self.hosts.get_mut(&id).expect("there is such a node");
        let was_up = host.is_up();
        action(host, &mut self.around);
        if was_up && !host.is_up() {
            for &node in self.hosts.keys().filter(|&&other| other != id) {
                let hangup = Delivery { node, run: None, event: Event::LinkClosed(id) };
                self.around.send(Plane::Control, id, hangup);
            }
        }
    }

    fn inflict(
        &mut self,
        what: &str,
        id: NodeId,
        action: impl FnOnce(&mut Host, &mut Surroundings),
    ) {
        self.around.note(format_args!("FAULT: {what} node {id}"));
        self.act(id, action);
    }

    pub fn start(&mut self, id: NodeId) {
        if !self.hosts[&id].is_up() {
            self.inflict("start", id, Host::start);
        }
    }

    /// SIGTERM.
    pub fn stop(&mut self, id: NodeId) {
        self.inflict("stop", id, Host::begin_shutdown);
    }

    /// SIGKILL. The page cache survives.
    pub fn kill(&mut self, id: NodeId) {
        self.inflict("kill", id, Host::kill);
    }

    /// The page cache is lost, and no connection is seen to close.
    pub fn cut_power(&mut self, id: NodeId) {
        self.around.note(format_args!("FAULT: cut the power of node {id}"));
        let host = self.hosts.get_mut(&id).expect("there is such a node");
        host.kill(&mut self.around);
        host.lose_unsynced();
    }

    pub fn replace_disk(&mut self, id: NodeId) {
        self.kill(id);
        self.inflict("replace the disk of", id, Host::replace_disk);
    }

    /// The node finds out after `unnoticed_ms`.
    pub fn set_disk(&mut self, id: NodeId, state: DiskState, unnoticed_ms: Millis) {
        let what = format!("make {state:?} the disk of");
        self.inflict(&what, id, |host, around| host.set_disk(state, unnoticed_ms, around));
    }

    pub fn back_up(&mut self, id: NodeId) {
        self.inflict("back up", id, |host, _| host.back_up());
    }

    pub fn restore(&mut self, id: NodeId, medium: Medium) {
        self.kill(id);
        self.inflict("restore", id, |host, _| host.restore(medium));
    }

    pub fn lose_journal(&mut self, id: NodeId) {
        self.kill(id);
        self.inflict("damage the journal of", id, Host::lose_journal);
    }

    pub fn pause(&mut self, id: NodeId) {
        self.inflict("pause", id, |host, _| host.pause());
    }

    pub fn resume(&mut self, id: NodeId) {
        self.inflict("resume", id, Host::resume);
    }

    pub fn compact_metadata(&mut self, id: NodeId) {
        self.inflict("compact", id, Host::compact_metadata);
    }

    /// Every link to and from a node.
    pub fn links_of(&self, id: NodeId) -> Vec<Link> {
        let others = self.hosts.keys().filter(|&&other| other != id);
        let pairs = others.flat_map(|&other| [(id, other), (other, id)]);
        let planes =
            |(from, to)| [Plane::Control, Plane::Data].map(|plane| Link { plane, from, to });
        pairs.flat_map(planes).collect()
    }

    pub fn submit(&mut self, id: NodeId, command: &(impl Command + std::fmt::Debug)) {
        self.around.note(format_args!("node {id} is asked for {command:?}"));
        self.act(id, |host, around| host.submit(EncodedCommand::new(command, 0), around));
    }

    /// Returns whether the node took the record.
    pub fn write(&mut self, id: NodeId, key: PartitionKey, acks: Acks) -> bool {
        self.writes += 1;
        let shard = self.hosts.get_mut(&id).and_then(Host::working_shard);
        shard.is_some_and(|shard| shard.write(key, self.writes, acks, &mut self.around))
    }

    pub fn create_topic(&mut self, partitions: &[Vec<NodeId>]) -> Outcome {
        let partitions = partitions.iter().map(|nodes| Replicas { nodes: nodes.clone() }).collect();
        let command = CreateTopic { partitions, ..Default::default() };
        self.retry("the topic exists", |world| {
            if world.keys().is_empty() && world.all_serve() {
                world.submit(world.shape.brokers[0], &command);
            }
            Ok(!world.keys().is_empty())
        })
    }

    /// The newest metadata that any node has.
    pub fn image(&self) -> Option<&Image> {
        self.hosts.values().filter_map(Host::image).max_by_key(|image| image.version())
    }

    pub fn keys(&self) -> Vec<PartitionKey> {
        let topic = self.image().and_then(|image| image.topic(TOPIC));
        topic.into_iter().flat_map(|topic| topic.keys()).collect()
    }

    pub fn state(&self, key: PartitionKey) -> Option<&PartitionState> {
        self.image()?.partition(key)
    }

    pub fn hosted(&self, id: NodeId, key: PartitionKey) -> Option<&Hosted> {
        self.hosts.get(&id)?.shard()?.partitions.get(&key)
    }

    pub fn all_serve(&self) -> bool {
        let is_active = |&id: &NodeId| self.image().is_some_and(|image| image.is_active(id));
        self.hosts.values().all(|host| host.image().is_some())
            && self.shape.brokers.iter().all(is_active)
    }

    /// Whether all nodes serve, all voters vote and all replicas are in sync.
    pub fn is_whole(&self) -> bool {
        let is_in_sync = |key| {
            self.state(key).is_some_and(|it| {
                it.isr.len() == it.replicas.len()
                    && !it.is_reassigning()
                    && it.successor == NO_LEADER
            })
        };
        let has_all_voters =
            |host: &Host| host.quorum().is_some_and(|it| it.voters() == self.shape.voters);
        self.all_serve()
            && self.keys().into_iter().all(is_in_sync)
            && self.are_logs_sound()
            && self.hosts.values().all(has_all_voters)
    }

    /// Ends every fault. Each partition must then take a write, and every replica must come to hold
    /// all that was ever committed, which the ledger compares record by record.
    pub fn recover(&mut self) -> Outcome {
        self.around.weather = Weather::default();
        self.around.mend_all();
        self.ids().into_iter().for_each(|id| self.resume(id));
        self.ids().into_iter().for_each(|id| self.set_disk(id, DiskState::Sound, 0));
        self.retry("the cluster is whole again", |world| {
            for id in world.ids() {
                world.start(id);
                world.keys().into_iter().for_each(|key| world.scrub(id, key));
            }
            Ok(world.is_whole() && world.takes_writes()?)
        })?;
        self.retry("all nodes agree", |world| Ok(world.agrees()))
    }

    fn takes_writes(&mut self) -> Result<bool, Violation> {
        let keys = self.keys();
        let wanted = self.around.ledger.acknowledged + keys.len();
        let are_appended = keys.into_iter().all(|key| {
            let leader = self.state(key).expect("it was just listed").leader;
            self.write(leader, key, Acks::All)
        });
        Ok(are_appended && self.run_at_most(1000, |it| it.around.ledger.acknowledged >= wanted)?)
    }

    fn agrees(&self) -> bool {
        let Some(newest) = self.image() else { return false };
        let is_complete = |key| {
            let committed = self.around.ledger.committed_offset(key);
            newest.partition(key).expect("it was just listed").replicas.iter().all(|&id| {
                self.hosted(id, key).is_some_and(|Hosted { log, replica, .. }| {
                    (log.end_offset(), replica.high_watermark()) == (committed, committed)
                })
            })
        };
        let is_current = |host: &Host| {
            host.shard().is_some_and(|shard| shard.image().snapshot() == newest.snapshot())
        };
        self.keys().into_iter().all(is_complete) && self.hosts.values().all(is_current)
    }
}
