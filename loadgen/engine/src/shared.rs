//! What the threads of one run have in common: its plan, its clock, and a few signals.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Instant, SystemTime};

use anyhow::{Context, Result};
use ringlog_client::{ConsumerConfig, ProducerConfig};

use super::bootstrap::Bootstrap;
use super::meter::{Counts, Sample};
use super::rebalances::RebalanceTracker;
use super::topics::Topics;
use crate::check::{LogBounds, PartitionCheck, TransactionCheck};
use crate::clock::{START_LEAD, nanoseconds};
use crate::encoded::plan::Plan;
use crate::records::{KeySpace, Payloads, RunId};
use crate::slowest::Place;
use ringlog_loadgen_model::workload::{Driver, Workload};

/// Enough intervals for a detailed chart, and few enough for a small result file.
const MAX_INTERVALS: f64 = 300.0;
/// Where a count is sent flat out, this is the rate that the intervals are chosen for.
const GUESSED_RATE: u64 = 1_000_000;
/// More than a producer on the same thread sends in one turn, or its consumer could never keep up.
const POLL_RECORDS: u32 = 2_000;

/// A poisoned lock means that a worker panicked, which ends the run by another route.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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
        if workload.only_consumes() {
            // Until the run begins they wait at the ends of the logs, and must be quick to leave.
            consumer.set("fetch.max.wait.ms", "5")?;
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
    /// The indexes of the topics that share their clients. A set is usually one topic. Within it,
    /// each partition has a *slot*, counted by topic and then partition.
    pub sets: Vec<Range<usize>>,
    /// What each partition held before the run, by topic and then partition.
    pub bounds: Vec<LogBounds>,
    pub configs: ClientConfigs,
    /// Set if the driver is the pre-encoded one.
    pub plan: Option<Plan>,
    pub keys: KeySpace,
    pub payloads: Payloads,
    pub interval_ns: u64,
    /// By subscription, then topic, then partition.
    checks: Vec<Mutex<PartitionCheck>>,
    /// By subscription, then set; empty without transactions.
    transaction_checks: Vec<Mutex<TransactionCheck>>,
    /// By group, then set.
    pub groups: Vec<Mutex<RebalanceTracker>>,
    /// One for each worker.
    pub worker_statuses: Vec<Mutex<WorkerStatus>>,
    pub consumers_paused: AtomicBool,
    /// The one clock by which every thread times everything, and the date of its zero.
    origin: OnceLock<(Instant, SystemTime)>,
    /// Both are as late as can be for as long as they are not known.
    warmup_ns: AtomicU64,
    end_ns: AtomicU64,
    producers_running: AtomicU64,
    is_finished: AtomicBool,
}

impl Shared {
    pub async fn new(
        bootstrap: &Bootstrap,
        mut workload: Workload,
        payloads: Payloads,
        topics: &Topics<'_>,
    ) -> Result<Self> {
        let bounds = topics.bounds().await.context("cannot read the topics' offsets")?;
        let plan = match workload.driver {
            Driver::Client => None,
            Driver::PreEncoded => Some(Plan::new(bootstrap, &topics.names, &mut workload).await?),
        };
        let count = workload.topic_sets() as usize;
        let edge = |set| set * topics.names.len() / count;
        let sets: Vec<_> = (0..count).map(|set| edge(set)..edge(set + 1)).collect();
        let check = |log: &LogBounds| match workload.only_consumes() {
            // They may hold anything, or the records of the one producer that filled them.
            true => PartitionCheck::new(1, log.start_offset).with_markers(true),
            false => PartitionCheck::new(workload.producers, log.end_offset)
                .with_markers(workload.is_transactional()),
        };
        let tracker =
            |set: &Range<usize>| RebalanceTracker::new(set.len() as u32 * workload.partitions);
        let warmup_ns = if workload.awaits_settling() {
            u64::MAX
        } else {
            nanoseconds(workload.least_warmup())
        };
        Ok(Self {
            run: topics.run,
            topics: topics.names.clone(),
            configs: ClientConfigs::new(bootstrap, &workload)?,
            keys: KeySpace::new(&workload),
            plan,
            payloads,
            interval_ns: interval_ns(&workload),
            checks: (0..workload.subscriptions())
                .flat_map(|_| &bounds)
                .map(|log| Mutex::new(check(log)))
                .collect(),
            transaction_checks: (0..workload.subscriptions() * workload.topic_sets())
                .filter(|_| workload.is_transactional())
                .map(|_| {
                    Mutex::new(TransactionCheck::new(workload.producers, workload.transaction_size))
                })
                .collect(),
            groups: (0..workload.groups).flat_map(|_| &sets).map(tracker).map(Mutex::new).collect(),
            producers_running: AtomicU64::new(count as u64 * u64::from(workload.producers)),
            sets,
            bounds,
            warmup_ns: AtomicU64::new(warmup_ns),
            worker_statuses: (0..workload.threads.unwrap_or(1)).map(|_| Mutex::default()).collect(),
            consumers_paused: AtomicBool::new(false),
            origin: OnceLock::new(),
            end_ns: AtomicU64::new(u64::MAX),
            is_finished: AtomicBool::new(false),
            workload,
        })
    }

    pub fn plan(&self) -> &Plan {
        self.plan.as_ref().expect("only the pre-encoded driver asks")
    }

    pub fn slots(&self, set: usize) -> usize {
        self.sets[set].len() * self.workload.partitions as usize
    }

    /// The slot of a partition, unless it is not one of the set's.
    pub fn slot(&self, set: usize, topic: &str, partition: i32) -> Option<usize> {
        let topics = &self.sets[set];
        let within = match topics.len() {
            1 => 0,
            _ => Topics::index_of(topic).filter(|it| topics.contains(it))? - topics.start,
        };
        let (partition, partitions) = (partition as usize, self.workload.partitions as usize);
        (partition < partitions).then_some(within * partitions + partition)
    }

    pub fn place(&self, set: usize, slot: usize) -> Place {
        let partitions = self.workload.partitions as usize;
        Place {
            topic: self.sets[set].start + slot / partitions,
            partition: (slot % partitions) as i32,
        }
    }

    /// Where a set's slots lie in a list of all partitions.
    pub fn slots_in_all(&self, set: usize) -> Range<usize> {
        let first = self.sets[set].start * self.workload.partitions as usize;
        first..first + self.slots(set)
    }

    /// One subscription's checks of all partitions.
    pub fn all_checks(&self, subscription: usize) -> &[Mutex<PartitionCheck>] {
        &self.checks[subscription * self.bounds.len()..][..self.bounds.len()]
    }

    /// One subscription's checks of one set, by slot.
    pub fn checks(&self, subscription: usize, set: usize) -> &[Mutex<PartitionCheck>] {
        &self.all_checks(subscription)[self.slots_in_all(set)]
    }

    pub fn transaction_check(
        &self,
        subscription: usize,
        set: usize,
    ) -> Option<&Mutex<TransactionCheck>> {
        self.transaction_checks.get(subscription * self.sets.len() + set)
    }

    pub fn phase(&self) -> Phase {
        match self.origin.get() {
            _ if self.is_finished.load(Ordering::Acquire) => Phase::Finished,
            Some(_) => Phase::Running,
            None => Phase::Connecting,
        }
    }

    /// The run's zero comes a little after `signalled`, which is now or just before.
    pub fn begin(&self, signalled: Instant, date: SystemTime) {
        self.plan_end();
        self.origin.get_or_init(|| (signalled + START_LEAD, date + START_LEAD));
    }

    pub fn finish(&self) {
        self.begin(Instant::now(), SystemTime::now());
        self.is_finished.store(true, Ordering::Release);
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

    /// Records that are due from this time on are measured.
    pub fn warmup_ns(&self) -> u64 {
        self.warmup_ns.load(Ordering::Relaxed)
    }

    /// Ends a warm-up of unknown length, with the first interval that starts at `time_ns` or later.
    pub fn end_warmup(&self, time_ns: u64) {
        /// Long intervals must not hold the run up.
        const MAX_STEP_NS: u64 = 1_000_000_000;
        if self.warmup_ns() == u64::MAX {
            let step_ns = self.interval_ns.min(MAX_STEP_NS);
            self.warmup_ns.store(time_ns.next_multiple_of(step_ns), Ordering::Relaxed);
            self.plan_end();
        }
    }

    /// When the duration is over. A backlog or a count can make the run end at another time.
    pub fn planned_end_ns(&self) -> u64 {
        self.warmup_ns().saturating_add(nanoseconds(self.workload.duration))
    }

    fn plan_end(&self) {
        let workload = &self.workload;
        if workload.backlog == 0 && (workload.count.is_none() || workload.only_consumes()) {
            self.end_by(self.planned_end_ns());
        }
    }

    /// Notes that a producer has all its answers. A run with a count ends with the last.
    pub fn producer_finished(&self) {
        let was_last = self.producers_running.fetch_sub(1, Ordering::Relaxed) == 1;
        if was_last && self.workload.count.is_some() {
            self.end_by(self.now_ns());
        }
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
    let measured_seconds = workload.count.map_or(workload.duration.as_secs_f64(), |count| {
        count as f64 / workload.rate.unwrap_or(GUESSED_RATE) as f64
    });
    let seconds = workload.least_warmup().as_secs_f64() + measured_seconds.max(backlog_seconds);
    let wanted_ms = seconds * 1e3 / MAX_INTERVALS;
    let round_ms = [100.0, 200.0, 500.0, 1e3, 2e3, 5e3, 10e3, 30e3]
        .into_iter()
        .find(|round| *round >= wanted_ms);
    (round_ms.unwrap_or((wanted_ms / 60e3).ceil() * 60e3) * 1e6) as u64
}
