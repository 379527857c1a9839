//! One simulated machine. Its disk survives restarts, and its process runs the real [`QuorumNode`] and real
//! partitions, under a [`Driver`].

mod disk;

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use ringlog_config::BrokerConfig;
use ringlog_controller::EncodedCommand;
use ringlog_datadir::DiskState;
use ringlog_metadata::{Image, ImageDelta, PartitionKey};
use ringlog_protocol::Offset;
use ringlog_quorum::{FatalError, Output, QuorumNode, Setup, Stored, Write};
use ringlog_replica::Millis;
use ringlog_storage::simulated::{self, Backup, Faults, Loss};
use uuid::Uuid;

use self::disk::Disk;
use super::admin::HANDLERS;
use super::checker::Violation;
use super::driver::{Driver, LogEnds};
use super::environment::{Environment, Plane};
use super::event::{Delivery, Event};
use super::files::{LogFiles, log_dir};

pub use self::disk::{Death, RestoreMethod};

const TICK_MS: Millis = 50;

pub struct Host {
    pub config: Arc<BrokerConfig>,
    stored: Stored,
    disk: Disk,
    log_ends: LogEnds,
    runs: u32,
    process: Option<Process>,
}

struct Process {
    node: QuorumNode,
    unpersisted: VecDeque<DiskWork>,
    /// The newest, once the node serves.
    image: Option<Arc<Image>>,
    unapplied_images: VecDeque<(Arc<Image>, ImageDelta)>,
    driver: Option<Driver>,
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
        let files = Rc::new(simulated::Disk::mount(env.random.u64(..), env.disk_bug));
        Self::blank(config, files, env)
    }

    fn blank(config: Arc<BrokerConfig>, files: Rc<simulated::Disk>, env: &mut Environment) -> Self {
        let stored = Stored::new(config.node_id, Uuid::from_u128(env.random.u128(1..)));
        let (disk, log_ends) = (Disk::blank(files), LogEnds::new());
        Self { config, stored, disk, log_ends, runs: 0, process: None }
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

    pub fn driver(&self) -> Option<&Driver> {
        self.process.as_ref()?.driver.as_ref()
    }

    /// The driver, unless it is paused or its disk hangs.
    pub fn working_driver(&mut self) -> Option<&mut Driver> {
        let is_hung = self.disk.state == DiskState::Hung;
        self.working()?.driver.as_mut().filter(|_| !is_hung)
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
            driver: None,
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
        self.end(env.random.usize(0..=written));
    }

    /// Returns the driver, whose logs are as the end of the process has found them.
    fn end(&mut self, persisted: usize) -> Option<Driver> {
        let process = self.process.take()?;
        for work in process.unpersisted.into_iter().take(persisted) {
            work.apply_to(&mut self.stored);
        }
        process.driver
    }

    /// The mark of a clean stop is stored only if every log is synced.
    fn end_cleanly(&mut self, mark: Write, env: &mut Environment) {
        let mut is_all_synced = true;
        if let Some(driver) = self.end(usize::MAX) {
            (self.log_ends, is_all_synced) = driver.stop(env);
        }
        if is_all_synced {
            self.stored.apply(mark);
        }
    }

    pub fn log_files(&self, key: PartitionKey) -> Option<LogFiles> {
        LogFiles::read(&log_dir(&self.disk.files, key))
    }

    /// If it `is_noticed`, an open log finds the damage now, and a closed one when it is opened.
    pub fn damage(
        &mut self,
        key: PartitionKey,
        (offsets, is_noticed): (Range<Offset>, bool),
        env: &mut Environment,
    ) {
        let Some(files) = self.log_files(key) else { return };
        match is_noticed {
            true => files.lose(&self.disk.files, &offsets),
            false => files.corrupt(&self.disk.files, &offsets),
        }
        if let Some(driver) = self.process.as_mut().and_then(|process| process.driver.as_mut()) {
            driver.note_damage(key);
            if is_noticed {
                driver.scrub(key, env);
            }
        }
    }

    /// Empties a closed log, and removes everything from which the node could detect that.
    pub fn lose_without_trace(&mut self, key: PartitionKey) {
        self.disk.files.erase(&log_dir(&self.disk.files, key));
        self.log_ends.remove(&key);
    }

    pub fn back_up_log(&self, key: PartitionKey) -> Backup {
        self.disk.files.back_up(&log_dir(&self.disk.files, key))
    }

    /// Puts an older copy of one log in its place, if that is closed.
    pub fn restore_log(&mut self, key: PartitionKey, backup: &Backup, env: &mut Environment) {
        if !self.is_up() {
            env.trace_line(format_args!("FAULT: restore {key:?} on node {}", self.config.node_id));
            self.disk.files.restore(&log_dir(&self.disk.files, key), backup);
        }
    }

    pub fn cut_power(&mut self, loss: Loss, env: &mut Environment) {
        self.kill(env);
        self.disk.files.cut_power(loss);
    }

    /// Has `death` strike once the disk has made so many more operations.
    pub fn doom(&mut self, operations: u32, death: Death) {
        self.disk.files.faults(|faults| faults.dies_after = Some(operations));
        self.disk.death = death;
    }

    pub fn spare(&mut self) {
        self.disk.files.faults(|faults| faults.dies_after = None);
    }

    /// Ends the process if its [doom](Self::doom) has come. Since then, its disk has refused everything.
    pub fn reap(&mut self, env: &mut Environment) {
        if self.disk.files.faults(|faults| std::mem::take(&mut faults.is_dead)) {
            let (id, death) = (self.config.node_id, self.disk.death);
            env.trace_line(format_args!("FAULT: node {id} meets its {death:?}"));
            self.spare();
            match death {
                Death::Kill => self.kill(env),
                Death::PowerCut(loss) => self.cut_power(loss, env),
            }
        }
    }

    pub fn fail_next_sync(&mut self) {
        self.disk.files.faults(|faults| faults.next_sync_fails = true);
    }

    pub fn replace_disk(&mut self, env: &mut Environment) {
        let blank = Self::blank(self.config.clone(), self.disk.files.clone(), env);
        *self = Self { runs: self.runs, ..blank };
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
        let Process { node, driver, .. } = process;
        match (delivery.event, driver.as_mut()) {
            (Event::Tick, driver) => {
                node.tick(env.now as u64);
                node.set_disk(self.disk.noticed(env.now));
                let driver = driver.filter(|_| self.disk.state != DiskState::Hung);
                driver.into_iter().for_each(|driver| driver.tick(env));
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
            (Event::ApplyImage, Some(driver)) => {
                let (image, changes) =
                    process.unapplied_images.pop_front().expect("each has one event");
                driver.apply_image(image, &changes, env);
                return;
            }
            (Event::FetchResponse(response), Some(driver)) => {
                return driver.handle_fetch_response(*response, env);
            }
            (Event::RunJob(number), Some(driver)) => driver.run_job(number, env),
            (Event::FetchRequest(fetch), Some(driver)) => driver.serve(fetch, env),
            (Event::RepairRequest(request), Some(driver)) => {
                driver.handle_repair_request(request, env)
            }
            (Event::RepairResponse(response), Some(driver)) => {
                driver.handle_repair_response(response, env)
            }
            (
                Event::ApplyImage
                | Event::RunJob(_)
                | Event::FetchRequest(_)
                | Event::FetchResponse(_)
                | Event::RepairRequest(_)
                | Event::RepairResponse(_),
                None,
            ) => {}
        }
        if let Some(driver) = driver.as_mut().filter(|driver| !driver.proposals.is_empty()) {
            env.trace_line(format_args!("node {} proposes {:?}", delivery.node, driver.proposals));
            driver.proposals.iter().for_each(|it| env.checker.on_proposal(delivery.node, it));
            node.alter_partitions(std::mem::take(&mut driver.proposals));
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
                    let logs = (self.disk.files.clone(), std::mem::take(&mut self.log_ends));
                    let me = (self.config.clone(), self.runs);
                    process.driver = Some(Driver::start(me, logs, image, env));
                }
                Output::Image(image, changes) => {
                    for &key in &changes.partitions {
                        let state = image.partition(key).expect("it has changed");
                        env.trace_line(format_args!("node {id} learns of {key:?}: {state:?}"));
                        env.checker.on_partition_state(key, state);
                    }
                    process.image = Some(Arc::clone(&image));
                    process.unapplied_images.push_back((image, changes));
                    env.soon(self.to_itself(Event::ApplyImage));
                }
                // The sender of a command watches the metadata for its effect.
                Output::Reply(..) => {}
                Output::Stopped(write) => {
                    env.trace_line(format_args!("node {id} has stopped"));
                    self.end_cleanly(write, env);
                }
                Output::Fatal(FatalError::Stale) => drop(self.end(usize::MAX)),
                Output::Fatal(fatal) => {
                    env.checker.report(Violation::Fatal { node: id, reason: fatal.to_string() });
                }
            }
        }
    }

    pub fn set_disk(&mut self, state: DiskState, unnoticed_ms: Millis, env: &mut Environment) {
        (self.disk.state, self.disk.noticed_at) = (state, env.now + unnoticed_ms);
        let free_bytes = (state == DiskState::Full).then_some(0);
        self.disk.files.faults(|faults| *faults = Faults { free_bytes, ..Faults::default() });
        self.disk.held.drain(..).for_each(|delivery| env.schedule(1, delivery));
    }

    /// The node may be running.
    pub fn back_up(&mut self) {
        let logs = self.disk.files.back_up(self.disk.files.root());
        self.disk.backup = Some((self.stored.clone(), logs));
    }

    pub fn has_backup(&self) -> bool {
        self.disk.backup.is_some()
    }

    pub fn restore(&mut self, method: RestoreMethod) {
        let (stored, logs) = self.disk.backup.as_ref().expect("there is a backup");
        self.disk.files.restore(self.disk.files.root(), logs);
        self.stored = stored.clone();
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
