//! What the clients of one generator thread share, and how their counts reach the driver.

use std::cell::{Cell, RefCell, RefMut};
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ringlog_runtime::sync::Notify;

use super::meter::Meter;
use super::pacer::PreciseTimer;
use super::shared::{Phase, Shared, lock};

/// A slow producer wakes this often to see whether the run has been cut short.
pub const MAX_SLEEP: Duration = Duration::from_millis(100);

pub struct Worker {
    pub shared: Arc<Shared>,
    pub meter: RefCell<Meter>,
    pub timer: PreciseTimer,
    pub producers_running: Cell<usize>,
    pub index: usize,
    pub clients_connecting: Cell<usize>,
    pub consumers_running: Cell<usize>,
    pub read_error: RefCell<Option<String>>,
    pub phase_changed: Notify,
}

pub fn new_meter(shared: &Shared) -> Meter {
    Meter::new(&shared.workload, shared.interval_ns)
}

impl Worker {
    pub fn new(shared: Arc<Shared>, index: usize) -> Self {
        let workload = &shared.workload;
        let producing_threads =
            shared.worker_statuses.len().min((workload.topic_sets() * workload.producers) as usize);
        let squeeze = workload.burst.map_or(1.0, |it| it.period.div_duration_f64(it.length));
        let peak_rate = workload.rate.max(workload.ramp_to).unwrap_or(1) as f64 * squeeze;
        Self {
            meter: RefCell::new(new_meter(&shared)),
            timer: PreciseTimer::new(Duration::from_secs_f64(producing_threads as f64 / peak_rate)),
            producers_running: Cell::new(0),
            index,
            clients_connecting: Cell::new(0),
            consumers_running: Cell::new(0),
            read_error: RefCell::new(None),
            phase_changed: Notify::new(),
            shared,
        }
    }

    pub fn publish_status(&self) {
        let mut meter = self.meter_now();
        let mut status = lock(&self.shared.worker_statuses[self.index]);
        status.counts.clone_from(&meter.counts);
        status.samples.append(&mut meter.samples);
        status.clients_connecting = Some(self.clients_connecting.get());
        status.producers_running = self.producers_running.get();
        status.send_error.clone_from(&meter.sends.first_error);
    }

    /// The meter, brought up to this moment.
    pub fn meter_now(&self) -> RefMut<'_, Meter> {
        let mut meter = self.meter.borrow_mut();
        meter.advance(self.shared.now_ns(), self.shared.warmup_ns()..self.shared.end_ns());
        meter
    }

    /// Notes that one of its producers has had its last answer.
    pub fn producer_finished(&self) {
        self.producers_running.set(self.producers_running.get() - 1);
        self.shared.producer_finished();
    }

    /// Waits until `due_ns`, or for a part of the way if that is far off.
    pub async fn wait_towards(&self, due_ns: u64, now_ns: u64) {
        let (origin, _) = self.shared.origin().expect("the run has begun");
        match Duration::from_nanos(due_ns.saturating_sub(now_ns)) {
            Duration::ZERO => {}
            wait if wait > 2 * MAX_SLEEP => ringlog_runtime::sleep(MAX_SLEEP).await,
            _ => self.timer.wait_until(origin + Duration::from_nanos(due_ns)).await,
        }
    }

    pub async fn reach(&self, phase: Phase) {
        self.phase_changed.until(|| self.shared.phase() >= phase).await;
    }

    /// Tells the driver that a client is ready, or why the run cannot begin.
    pub fn connected<T>(&self, client: Result<T>) -> Option<T> {
        match &client {
            Ok(_) => self.clients_connecting.set(self.clients_connecting.get() - 1),
            Err(error) => self.fail_start(error),
        }
        client.ok()
    }

    pub fn note_read_error(&self, error: &dyn Display) {
        match self.shared.phase() {
            Phase::Connecting => self.fail_start(error),
            _ => drop(self.read_error.borrow_mut().get_or_insert_with(|| format!("{error:#}"))),
        }
    }

    fn fail_start(&self, error: &dyn Display) {
        lock(&self.shared.worker_statuses[self.index])
            .connect_error
            .get_or_insert_with(|| format!("{error:#}"));
    }

    /// The time that this thread has spent working, or wanting to work with no CPU to do it on.
    pub fn busy_time(&self) -> Duration {
        let statistics = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
        let running_and_runnable =
            statistics.split(' ').take(2).filter_map(|field| field.parse::<u64>().ok());
        Duration::from_nanos(running_and_runnable.sum()).saturating_sub(self.timer.spun())
    }
}
