//! What the threads of one run have in common: its plan, its clock, and a few signals.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use ringlog_client::{ConsumerConfig, ProducerConfig};

use super::bootstrap::Bootstrap;
use super::meter::{Counts, Sample};
use super::rebalances::RebalanceTracker;
use super::topics::Topics;
use crate::check::{PartitionCheck, TransactionCheck};
use crate::records::{KeySpace, Payloads, RunId};
use ringlog_loadgen_model::workload::Workload;

/// How often threads look at each other's signals. Records never wait for this.
pub const TICK: Duration = Duration::from_millis(20);
/// Enough intervals for a detailed chart, and few enough for a small result file.
const MAX_INTERVALS: f64 = 300.0;
/// More than a producer on the same thread sends in one turn, or its consumer could never keep up.
const POLL_RECORDS: u32 = 2_000;

/// A poisoned lock means that a worker panicked, which ends the run by another route.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos() as u64
}

pub struct ClientConfigs {
    pub producer: ProducerConfig,
    pub consumer: ConsumerConfig,
}

impl ClientConfigs {
    pub fn new(bootstrap: &Bootstrap, workload: &Workload) -> Result<Self> {
        let mut producer = bootstrap.producer()?;
        producer.set("client.id", "ringlog-loadgen")?;
        for (name, value) in &workload.producer_properties() {
            producer.set(name, value).context("producer property")?;
        }
        let mut consumer = bootstrap.consumer()?;
        consumer.set("client.id", "ringlog-loadgen")?;
        consumer.set("auto.offset.reset", "earliest")?;
        consumer.set("max.poll.records", &POLL_RECORDS.to_string())?;
        if workload.backlog > 0 {
            // Members do not poll while the backlog builds, and must not be expelled for it.
            consumer.set("max.poll.interval.ms", &i32::MAX.to_string())?;
        }
        let level = if workload.is_transactional() { "read_committed" } else { "read_uncommitted" };
        consumer.set("isolation.level", level)?;
        for (name, value) in &workload.consumer_properties {
            consumer.set(name, value).context("consumer property")?;
        }
        producer.validate()?;
        consumer.validate()?;
        Ok(Self { producer, consumer })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Phase {
    Connecting,
    Running,
    Finished,
}

/// What a worker has published for the driver.
#[derive(Default)]
pub struct WorkerStatus {
    pub counts: Counts,
    /// One for each interval that has ended.
    pub samples: Vec<Sample>,
    pub clients_connecting: Option<usize>,
    pub producers_running: usize,
    pub connect_error: Option<String>,
    pub send_error: Option<String>,
}

pub struct Shared {
    pub workload: Workload,
    pub run: RunId,
    pub topics: Vec<String>,
    pub configs: ClientConfigs,
    pub keys: KeySpace,
    pub payloads: Payloads,
    pub interval_ns: u64,
    pub warmup_ns: u64,
    /// By subscription, then topic, then partition.
    checks: Vec<Mutex<PartitionCheck>>,
    /// By subscription, then topic; empty without transactions.
    transaction_checks: Vec<Mutex<TransactionCheck>>,
    /// By group, then topic.
    pub groups: Vec<Mutex<RebalanceTracker>>,
    /// One for each worker.
    pub worker_statuses: Vec<Mutex<WorkerStatus>>,
    pub consumers_paused: AtomicBool,
    /// The one clock by which every thread times everything, and the date of its zero.
    origin: OnceLock<(Instant, SystemTime)>,
    end_ns: AtomicU64,
    is_finished: AtomicBool,
}

impl Shared {
    pub async fn new(
        bootstrap: &Bootstrap,
        workload: Workload,
        payloads: Payloads,
        topics: &Topics<'_>,
    ) -> Result<Self> {
        let bounds = topics.bounds().await.context("cannot read the topics' offsets")?;
        let checks = (0..workload.subscriptions()).flat_map(|_| &bounds);
        let groups = 0..workload.groups * workload.topics;
        Ok(Self {
            run: topics.run,
            topics: topics.names.clone(),
            configs: ClientConfigs::new(bootstrap, &workload)?,
            keys: KeySpace::new(&workload),
            payloads,
            interval_ns: interval_ns(&workload),
            warmup_ns: nanoseconds(workload.warmup),
            checks: checks
                .map(|log| PartitionCheck::new(workload.producers, log.end_offset))
                .map(|check| Mutex::new(check.with_markers(workload.is_transactional())))
                .collect(),
            transaction_checks: (0..workload.subscriptions() * workload.topics)
                .filter(|_| workload.is_transactional())
                .map(|_| {
                    Mutex::new(TransactionCheck::new(workload.producers, workload.transaction_size))
                })
                .collect(),
            groups: groups
                .map(|_| Mutex::new(RebalanceTracker::new(workload.partitions)))
                .collect(),
            worker_statuses: (0..workload.threads.unwrap_or(1)).map(|_| Mutex::default()).collect(),
            consumers_paused: AtomicBool::new(false),
            origin: OnceLock::new(),
            end_ns: AtomicU64::new(if workload.backlog > 0 {
                u64::MAX
            } else {
                nanoseconds(workload.warmup + workload.duration)
            }),
            is_finished: AtomicBool::new(false),
            workload,
        })
    }

    /// One subscription's checks of the partitions of one topic.
    pub fn checks(&self, subscription: usize, topic: usize) -> &[Mutex<PartitionCheck>] {
        let partitions = self.workload.partitions as usize;
        &self.checks[(subscription * self.topics.len() + topic) * partitions..][..partitions]
    }

    pub fn transaction_check(
        &self,
        subscription: usize,
        topic: usize,
    ) -> Option<&Mutex<TransactionCheck>> {
        self.transaction_checks.get(subscription * self.topics.len() + topic)
    }

    pub fn phase(&self) -> Phase {
        match self.origin.get() {
            _ if self.is_finished.load(Ordering::Acquire) => Phase::Finished,
            Some(_) => Phase::Running,
            None => Phase::Connecting,
        }
    }

    pub fn enter(&self, phase: Phase) {
        // Far enough ahead that every worker has seen the signal before the first record is due.
        let lead = 2 * TICK;
        self.origin.get_or_init(|| (Instant::now() + lead, SystemTime::now() + lead));
        self.is_finished.store(phase == Phase::Finished, Ordering::Release);
    }

    pub fn origin(&self) -> Option<(Instant, SystemTime)> {
        self.origin.get().copied()
    }

    /// The time of `instant` on the run's clock, which stands at zero until the run begins.
    pub fn at_ns(&self, instant: Instant) -> u64 {
        self.origin
            .get()
            .map_or(0, |(origin, _)| nanoseconds(instant.saturating_duration_since(*origin)))
    }

    pub fn now_ns(&self) -> u64 {
        self.at_ns(Instant::now())
    }

    pub fn started_at_unix_ms(&self) -> u64 {
        let since_epoch = self
            .origin
            .get()
            .and_then(|(_, date)| date.duration_since(SystemTime::UNIX_EPOCH).ok());
        since_epoch.unwrap_or_default().as_millis() as u64
    }

    /// No record is due from this time on.
    pub fn end_ns(&self) -> u64 {
        self.end_ns.load(Ordering::Relaxed)
    }

    pub fn end_by(&self, time_ns: u64) {
        self.end_ns.fetch_min(time_ns, Ordering::Relaxed);
    }

    /// The sum of what the workers last published.
    pub fn counts(&self) -> Counts {
        let mut sum = Counts::new(&self.workload);
        self.worker_statuses.iter().for_each(|status| sum.add(&lock(status).counts));
        sum
    }
}

fn interval_ns(workload: &Workload) -> u64 {
    let bytes_per_second = workload.rate.unwrap_or(1) * workload.record_size.mean_bytes().max(1);
    let backlog_seconds = 2.0 * workload.backlog as f64 / bytes_per_second as f64;
    let seconds =
        workload.warmup.as_secs_f64() + workload.duration.as_secs_f64().max(backlog_seconds);
    let wanted_ms = seconds * 1e3 / MAX_INTERVALS;
    let round_ms = [100.0, 200.0, 500.0, 1e3, 2e3, 5e3, 10e3, 30e3]
        .into_iter()
        .find(|round| *round >= wanted_ms);
    (round_ms.unwrap_or((wanted_ms / 60e3).ceil() * 60e3) * 1e6) as u64
}
