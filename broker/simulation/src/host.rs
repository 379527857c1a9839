//! One simulated machine. Its disk survives restarts, and its process runs the real [`QuorumNode`] and a stand-in
//! [`Shard`].

mod disk;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use ringlog_config::BrokerConfig;
use ringlog_controller::EncodedCommand;
use ringlog_datadir::DiskState;
use ringlog_metadata::{Image, PartitionKey};
use ringlog_protocol::Offset;
use ringlog_quorum::{FatalError, Output, QuorumNode, Setup, Stored, Write};
use ringlog_replica::Millis;
use uuid::Uuid;

use self::disk::Disk;
use super::admin::HANDLERS;
use super::checker::Violation;
use super::environment::{Environment, Plane};
use super::event::{Delivery, Event};
use super::log::Log;
use super::shard::Shard;

pub use self::disk::RestoreMethod;

const TICK_MS: Millis = 50;

pub struct Host {
    pub config: Arc<BrokerConfig>,
    stored: Stored,
    /// The logs, except while a running shard has them.
    logs: BTreeMap<PartitionKey, Log>,
    disk: Disk,
    /// Where the logs ended at a clean stop.
    log_ends: BTreeMap<PartitionKey, Offset>,
    runs: u32,
    process: Option<Process>,
}

struct Process {
    node: QuorumNode,
    unpersisted: VecDeque<DiskWork>,
    /// The newest, once the node serves.
    image: Option<Arc<Image>>,
    unapplied_images: VecDeque<Arc<Image>>,
    shard: Option<Shard>,
    /// While it is paused: what it will find when it wakes.
    backlog: Option<Vec<Delivery>>,
    is_stopping: bool,
}

enum DiskWork {
    Append(Write),
    Replace(Stored),
}

impl Host {
    pub fn new(config: Arc<BrokerConfig>, env: &mut Environment) -> Self {
        let stored = Stored::new(config.node_id, Uuid::from_u128(env.random.u128(1..)));
        Self {
            config,
            stored,
            logs: BTreeMap::new(),
            disk: Disk::default(),
            log_ends: BTreeMap::new(),
            runs: 0,
            process: None,
        }
    }

    pub fn is_up(&self) -> bool {
        self.process.is_some()
    }

    /// The newest metadata, if the node serves and means to go on.
    pub fn image(&self) -> Option<&Image> {
        self.process.as_ref().filter(|process| !process.is_stopping)?.image.as_deref()
    }

    pub fn quorum(&self) -> Option<&QuorumNode> {
        Some(&self.process.as_ref()?.node)
    }

    pub fn shard(&self) -> Option<&Shard> {
        self.process.as_ref()?.shard.as_ref()
    }

    /// The shard, unless it is paused or cannot write.
    pub fn working_shard(&mut self) -> Option<&mut Shard> {
        let can_write = self.disk.state == DiskState::Healthy;
        self.working()?.shard.as_mut().filter(|_| can_write)
    }

    fn working(&mut self) -> Option<&mut Process> {
        self.process.as_mut().filter(|process| process.backlog.is_none())
    }

    pub fn start(&mut self, env: &mut Environment) {
        let (config, seed) = (Arc::clone(&self.config), env.random.u64(..));
        let setup = Setup { config, rules: HANDLERS, endpoints: Vec::new(), seed };
        self.runs += 1;
        self.process = Some(Process {
            node: QuorumNode::new(setup, self.stored.clone(), env.now as u64)
                .expect("its disk is intact"),
            unpersisted: VecDeque::new(),
            image: None,
            unapplied_images: VecDeque::new(),
            shard: None,
            backlog: None,
            is_stopping: false,
        });
        let phase_ms = env.random.i64(1..=TICK_MS);
        env.schedule(phase_ms, self.to_itself(Event::Tick));
        self.drain(env);
    }

    /// Of the quorum's unconfirmed writes, the first few may have reached the disk.
    pub fn kill(&mut self, env: &mut Environment) {
        let written = self.process.as_ref().map_or(0, |process| process.unpersisted.len());
        self.end(env.random.usize(0..=written), false);
    }

    fn end(&mut self, persisted: usize, is_clean: bool) {
        let Some(process) = self.process.take() else { return };
        for work in process.unpersisted.into_iter().take(persisted) {
            work.apply_to(&mut self.stored);
        }
        for (key, log) in process.shard.into_iter().flat_map(|shard| shard.close(is_clean)) {
            self.log_ends.extend(is_clean.then_some((key, log.end_offset())));
            self.logs.insert(key, log);
        }
    }

    pub fn log(&self, key: PartitionKey) -> Option<&Log> {
        self.shard().map_or(self.logs.get(&key), |shard| Some(&shard.partitions.get(&key)?.log))
    }

    pub fn log_mut(&mut self, key: PartitionKey) -> Option<&mut Log> {
        match self.process.as_mut().and_then(|process| process.shard.as_mut()) {
            Some(shard) => Some(&mut shard.partitions.get_mut(&key)?.log),
            None => self.logs.get_mut(&key),
        }
    }

    /// Finds the corruption in a log: now, or if the log is closed, when it is opened.
    pub fn scrub(&mut self, key: PartitionKey, env: &mut Environment) {
        if self.log(key).is_some_and(Log::has_corruption) {
            match self.process.as_mut().and_then(|process| process.shard.as_mut()) {
                Some(shard) => shard.reopen(key, env),
                None => self.logs.entry(key).or_default().scan(Offset(0)),
            }
        }
    }

    /// Empties a closed log, and removes everything from which the node could detect that.
    pub fn lose_without_trace(&mut self, key: PartitionKey) {
        self.logs.remove(&key);
        self.log_ends.remove(&key);
    }

    /// Puts an older copy of one log in its place, if that is closed.
    pub fn restore_log(&mut self, key: PartitionKey, backup: &Log, env: &mut Environment) {
        if let (false, Some(log)) = (self.is_up(), self.logs.get_mut(&key)) {
            env.trace_line(format_args!("FAULT: restore {key:?} on node {}", self.config.node_id));
            log.clone_from(backup);
        }
    }

    pub fn lose_unsynced(&mut self) {
        self.logs.values_mut().for_each(Log::lose_unsynced);
    }

    pub fn replace_disk(&mut self, env: &mut Environment) {
        *self = Self { runs: self.runs, ..Self::new(Arc::clone(&self.config), env) };
    }

    pub fn begin_shutdown(&mut self, env: &mut Environment) {
        if let Some(process) = self.working() {
            process.is_stopping = true;
            process.node.begin_shutdown();
            self.drain(env);
        }
    }

    pub fn pause(&mut self) {
        if let Some(process) = self.working() {
            process.backlog = Some(Vec::new());
        }
    }

    pub fn resume(&mut self, env: &mut Environment) {
        let backlog = self.process.as_mut().and_then(|process| process.backlog.take());
        backlog.into_iter().flatten().for_each(|delivery| env.schedule(1, delivery));
    }

    pub fn submit(&mut self, command: EncodedCommand, env: &mut Environment) {
        if let Some(process) = self.working() {
            process.node.submit(command);
            self.drain(env);
        }
    }

    pub fn compact_metadata(&mut self, env: &mut Environment) {
        if let Some(process) = self.working()
            && let Some(stored) = process.node.compact()
        {
            process.unpersisted.push_back(DiskWork::Replace(stored));
            env.soon(self.to_itself(Event::Persisted));
        }
    }

    pub fn handle(&mut self, delivery: Delivery, env: &mut Environment) {
        let (is_meant, next_tick) =
            (delivery.run.is_none_or(|run| run == self.runs), self.to_itself(Event::Tick));
        let Some(process) = self.process.as_mut().filter(|_| is_meant) else { return };
        if let Some(backlog) = &mut process.backlog {
            return backlog.push(delivery);
        }
        let Some(delivery) = self.disk.pass(delivery) else { return };
        if !matches!(delivery.event, Event::Tick) {
            env.trace_line(format_args!("node {} gets {:?}", delivery.node, delivery.event));
        }
        let Process { node, shard, .. } = process;
        match (delivery.event, shard.as_mut()) {
            (Event::Tick, shard) => {
                node.tick(env.now as u64);
                node.set_disk(self.disk.noticed(env.now));
                let shard = shard.filter(|_| self.disk.state != DiskState::Hung);
                shard.into_iter().for_each(|shard| shard.tick(env));
                env.schedule(TICK_MS, next_tick);
            }
            (Event::Persisted, _) => {
                let work = process.unpersisted.pop_front().expect("each write has one event");
                if matches!(work, DiskWork::Append(_)) {
                    node.persisted();
                }
                work.apply_to(&mut self.stored);
            }
            (Event::ConnectionClosed(other), _) => node.connection_closed(other),
            (Event::Control(envelope), _) => node.receive(*envelope),
            (Event::ApplyImage, Some(shard)) => {
                shard.apply_image(
                    process.unapplied_images.pop_front().expect("each has one event"),
                    env,
                );
                return;
            }
            (Event::FetchResponse(response), Some(shard)) => {
                return shard.handle_fetch_response(response, env);
            }
            (Event::FetchRequest(fetch), Some(shard)) => shard.serve(fetch, env),
            (Event::RepairRequest(request), Some(shard)) => {
                shard.handle_repair_request(request, env)
            }
            (Event::RepairResponse(response), Some(shard)) => {
                shard.handle_repair_response(response, env)
            }
            (
                Event::ApplyImage
                | Event::FetchRequest(_)
                | Event::FetchResponse(_)
                | Event::RepairRequest(_)
                | Event::RepairResponse(_),
                None,
            ) => {}
        }
        if let Some(shard) = shard.as_mut().filter(|shard| !shard.proposals.is_empty()) {
            env.trace_line(format_args!("node {} proposes {:?}", delivery.node, shard.proposals));
            node.alter_partitions(std::mem::take(&mut shard.proposals));
        }
        self.drain(env);
    }

    fn drain(&mut self, env: &mut Environment) {
        let id = self.config.node_id;
        while let Some(process) = &mut self.process
            && let Some(output) = process.node.poll()
        {
            match output {
                Output::Send(envelope) => {
                    if let Some(term) = process.node.active_term() {
                        env.checker.on_active_controller(term, (id, self.runs));
                    }
                    let (node, event) = (envelope.to.node_id(), Event::Control(Box::new(envelope)));
                    env.send(Plane::Control, id, Delivery { node, run: None, event });
                }
                Output::Write(write) => {
                    process.unpersisted.push_back(DiskWork::Append(write));
                    env.soon(self.to_itself(Event::Persisted));
                }
                Output::Current { .. } => process.node.open(true),
                Output::Serving(image) => {
                    env.trace_line(format_args!(
                        "node {id} serves from version {}",
                        image.version()
                    ));
                    process.image = Some(Arc::clone(&image));
                    let mut logs = std::mem::take(&mut self.logs);
                    for (key, end_offset) in std::mem::take(&mut self.log_ends) {
                        logs.entry(key).or_default().expect(end_offset);
                    }
                    process.shard = Some(Shard::open((id, self.runs), logs, image, env));
                }
                Output::Image(image, changes) => {
                    for key in changes.partitions {
                        let state = image.partition(key).expect("it has changed");
                        env.trace_line(format_args!("node {id} learns of {key:?}: {state:?}"));
                        env.checker.on_partition_state(key, state);
                    }
                    process.image = Some(Arc::clone(&image));
                    process.unapplied_images.push_back(image);
                    env.soon(self.to_itself(Event::ApplyImage));
                }
                // The sender of a command watches the metadata for its effect.
                Output::Reply(..) => {}
                Output::Stopped(write) => {
                    env.trace_line(format_args!("node {id} has stopped"));
                    self.end(usize::MAX, true);
                    self.stored.apply(write);
                }
                Output::Fatal(FatalError::Stale) => self.end(usize::MAX, false),
                Output::Fatal(fatal) => {
                    env.checker.report(Violation::Fatal { node: id, reason: fatal.to_string() });
                }
            }
        }
    }

    pub fn set_disk(&mut self, state: DiskState, unnoticed_ms: Millis, env: &mut Environment) {
        (self.disk.state, self.disk.noticed_at) = (state, env.now + unnoticed_ms);
        self.disk.held.drain(..).for_each(|delivery| env.schedule(1, delivery));
    }

    /// The node may be running.
    pub fn back_up(&mut self) {
        let open = self.shard().into_iter().flat_map(|shard| &shard.partitions);
        let mut logs = self.logs.clone();
        logs.extend(open.map(|(&key, local)| (key, local.log.clone())));
        self.disk.backup = Some((self.stored.clone(), logs));
    }

    pub fn has_backup(&self) -> bool {
        self.disk.backup.is_some()
    }

    pub fn restore(&mut self, method: RestoreMethod) {
        (self.stored, self.logs) = self.disk.backup.clone().expect("there is a backup");
        self.stored.is_copy |= method == RestoreMethod::Files;
    }

    /// Replaces the journal as start-up does when both of its copies are damaged.
    pub fn lose_journal(&mut self, env: &mut Environment) {
        let blank = Stored::new(self.config.node_id, Uuid::from_u128(env.random.u128(1..)));
        self.stored = Stored { has_kept_logs: true, ..blank };
    }

    fn to_itself(&self, event: Event) -> Delivery {
        Delivery { node: self.config.node_id, run: Some(self.runs), event }
    }
}

impl DiskWork {
    fn apply_to(self, stored: &mut Stored) {
        match self {
            Self::Append(write) => stored.apply(write),
            Self::Replace(compacted) => *stored = compacted,
        }
    }
}
