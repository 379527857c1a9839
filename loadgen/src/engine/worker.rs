//! One generator thread: runs its share of the clients, and posts its counts for the conductor.

use std::cell::{Cell, RefCell, RefMut};
use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use ringlog_runtime::sync::Notify;

use super::consumer::{self, Seat};
use super::meter::Meter;
use super::pacer::Alarm;
use super::producer::{self, Ledger, Sent};
use super::shared::{Phase, Shared, lock};

/// How often threads look at each other's signals. Records never wait for this.
pub const TICK: Duration = Duration::from_millis(20);
/// How long members get to commit and leave their groups at the end.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Worker {
    pub shared: Arc<Shared>,
    pub meter: RefCell<Meter>,
    pub alarm: Alarm,
    pub producers_running: Cell<usize>,
    index: usize,
    clients_connecting: Cell<usize>,
    consumers_running: Cell<usize>,
    read_error: RefCell<Option<String>>,
    phase_changed: Notify,
}

/// What a worker leaves behind.
pub struct WorkerReport {
    pub meter: Meter,
    pub sent: Vec<Sent>,
    pub load: f64,
    pub read_error: Option<String>,
}

pub async fn run(shared: Arc<Shared>, index: usize) -> WorkerReport {
    let workload = &shared.workload;
    let producing_threads =
        shared.boards.len().min((workload.topics * workload.producers) as usize);
    let new_meter = || Meter::new(workload, shared.warmup_ns, shared.interval_ns);
    let worker = Rc::new(Worker {
        shared: Arc::clone(&shared),
        meter: RefCell::new(new_meter()),
        alarm: Alarm::new(Duration::from_secs_f64(
            producing_threads as f64 / workload.rate.unwrap_or(1) as f64,
        )),
        producers_running: Cell::new(0),
        index,
        clients_connecting: Cell::new(0),
        consumers_running: Cell::new(0),
        read_error: RefCell::new(None),
        phase_changed: Notify::new(),
    });
    let ledgers = worker.start_clients();

    let (mut measuring_since, mut load) = (None, None);
    let mut phase = Phase::Connecting;
    while phase != Phase::Finished {
        worker.post();
        ringlog_runtime::sleep(TICK).await;
        if std::mem::replace(&mut phase, shared.phase()) != phase {
            worker.phase_changed.notify();
        }
        if phase == Phase::Running && shared.now_ns() >= shared.warmup_ns {
            let (start, busy_before) =
                *measuring_since.get_or_insert_with(|| (Instant::now(), worker.busy_time()));
            if load.is_none() && shared.now_ns() >= shared.end_ns() {
                let busy = worker.busy_time().saturating_sub(busy_before);
                load = Some(busy.div_duration_f64(start.elapsed().max(TICK)).min(1.0));
            }
        }
    }

    let mut meter = std::mem::replace(&mut *worker.meter_now(), new_meter());
    let sent = ledgers.iter().map(|ledger| ledger.close(&mut meter, shared.end_ns())).collect();
    meter.finish();
    let read_error = worker.read_error.take();
    let deadline = Instant::now() + CLOSE_TIMEOUT;
    while worker.consumers_running.get() > 0 && Instant::now() < deadline {
        ringlog_runtime::sleep(TICK).await;
    }
    WorkerReport { meter, sent, load: load.unwrap_or(0.0), read_error }
}

impl Worker {
    /// Clients are dealt to the threads in turn, producers first.
    fn start_clients(self: &Rc<Self>) -> Vec<Rc<Ledger>> {
        let workload = &self.shared.workload;
        let mut turns = (0..self.shared.boards.len()).cycle();
        let mut is_mine = || turns.next() == Some(self.index);
        let increment = |cell: &Cell<usize>| cell.set(cell.get() + 1);
        let mut ledgers = Vec::new();
        for topic in 0..self.shared.topics.len() {
            for number in (0..workload.producers).filter(|_| is_mine()) {
                let ledger = Rc::new(Ledger::new(self, topic, number));
                ringlog_runtime::spawn(producer::run(Rc::clone(self), Rc::clone(&ledger)));
                ledgers.push(ledger);
                increment(&self.producers_running);
                increment(&self.clients_connecting);
            }
        }
        for subscription in 0..workload.subscriptions() {
            let seats = match subscription < workload.assigned_subscriptions() {
                true => workload.consumers.min(workload.partitions),
                false => workload.consumers + u32::from(!workload.churn.is_zero()),
            };
            for topic in 0..self.shared.topics.len() {
                for number in (0..seats).filter(|_| is_mine()) {
                    let (worker, seat) = (
                        Rc::clone(self),
                        Seat { subscription: subscription as usize, topic, number },
                    );
                    let is_visitor = number == workload.consumers;
                    increment(&self.consumers_running);
                    if !is_visitor {
                        increment(&self.clients_connecting);
                    }
                    ringlog_runtime::spawn(async move {
                        match is_visitor {
                            true => consumer::visit(Rc::clone(&worker), seat).await,
                            false => consumer::run(Rc::clone(&worker), seat).await,
                        }
                        worker.consumers_running.set(worker.consumers_running.get() - 1);
                    });
                }
            }
        }
        ledgers
    }

    fn post(&self) {
        let mut meter = self.meter_now();
        let mut board = lock(&self.shared.boards[self.index]);
        board.counts.clone_from(&meter.counts);
        board.samples.append(&mut meter.samples);
        board.clients_connecting = Some(self.clients_connecting.get());
        board.producers_running = self.producers_running.get();
        board.send_error.clone_from(&meter.sends.first_error);
    }

    /// The meter, brought up to this moment.
    pub fn meter_now(&self) -> RefMut<'_, Meter> {
        let mut meter = self.meter.borrow_mut();
        meter.advance(self.shared.now_ns(), self.shared.end_ns());
        meter
    }

    pub async fn reach(&self, phase: Phase) {
        self.phase_changed.until(|| self.shared.phase() >= phase).await;
    }

    /// Tells the conductor that a client is ready, or why the run cannot begin.
    pub fn connected<T>(&self, client: Result<T>) -> Option<T> {
        match &client {
            Ok(_) => self.clients_connecting.set(self.clients_connecting.get() - 1),
            Err(error) => self.refuse_to_start(error),
        }
        client.ok()
    }

    pub fn note_read_error(&self, error: &dyn Display) {
        match self.shared.phase() {
            Phase::Connecting => self.refuse_to_start(error),
            _ => drop(self.read_error.borrow_mut().get_or_insert_with(|| format!("{error:#}"))),
        }
    }

    fn refuse_to_start(&self, error: &dyn Display) {
        lock(&self.shared.boards[self.index])
            .connect_error
            .get_or_insert_with(|| format!("{error:#}"));
    }

    /// The time that this thread has spent working, or wanting to work with no CPU to do it on.
    fn busy_time(&self) -> Duration {
        let statistics = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
        let running_and_runnable =
            statistics.split(' ').take(2).filter_map(|field| field.parse::<u64>().ok());
        Duration::from_nanos(running_and_runnable.sum()).saturating_sub(self.alarm.spun())
    }
}
