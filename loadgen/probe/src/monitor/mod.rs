//! Watches brokers during a run. Each source is read by a thread of its own, so that one that
//! hangs delays no reading of another.

mod history;
mod usage;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringlog_loadgen_model::result::Usage;

use crate::source::{Source, Watched};
use history::History;

/// A source is left alone for this many times as long as it takes to read, so that a costly page
/// takes little of the broker's time.
const REST_FACTOR: u32 = 50;
const MAX_REST: Duration = Duration::from_secs(30);
const UNKNOWN: u64 = u64::MAX;

/// Its threads end soon after it is dropped.
pub struct Monitor {
    samplers: Vec<Sampler>,
}

struct Sampler {
    marks: SyncSender<()>,
    /// Unset if the source is not where CPU time is taken from.
    cpu_ns: Option<Arc<AtomicU64>>,
    thread: JoinHandle<History>,
}

impl Monitor {
    /// Takes a first reading of everything, and fails if one cannot be had.
    pub fn start(watched: &Watched) -> Result<Self> {
        let samplers = watched.sources()?.into_iter().map(Sampler::start);
        Ok(Self { samplers: samplers.collect::<Result<_>>()? })
    }

    /// The CPU time of all the nodes at their latest readings. Unset if one of those failed, and
    /// after a restart.
    pub fn cpu_time(&self) -> Option<Duration> {
        let mut total = None::<Duration>;
        for cpu_ns in self.samplers.iter().filter_map(|sampler| sampler.cpu_ns.as_ref()) {
            let cpu_ns = Some(cpu_ns.load(Ordering::Relaxed)).filter(|ns| *ns != UNKNOWN)?;
            total = Some(total.unwrap_or_default() + Duration::from_nanos(cpu_ns));
        }
        total
    }

    /// Asks for a reading now, without waiting for it. Totals between marks are exact.
    pub fn mark(&self) {
        // If the channel is full, a reading is about to be taken anyway.
        self.samplers.iter().for_each(|sampler| _ = sampler.marks.try_send(()));
    }

    /// Takes a last reading, and returns what was used, with warnings. Times count from `origin`,
    /// and `interval` is that of the run's timeline.
    pub fn finish(
        self,
        origin: Instant,
        measured: Range<Duration>,
        interval: Duration,
    ) -> (Usage, Vec<String>) {
        // All are told to stop before any is waited for.
        let threads: Vec<_> = self.samplers.into_iter().map(|sampler| sampler.thread).collect();
        let join = |thread: JoinHandle<_>| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        let histories: Vec<_> = threads.into_iter().map(join).collect();
        let measured = measured.start.min(measured.end)..measured.end;
        let warnings = histories.iter().flat_map(|history| {
            [usage::warning, usage::idleness].map(|check| check(history, origin, &measured))
        });
        (usage::usage(&histories, origin, &measured, interval), warnings.flatten().collect())
    }
}

impl Sampler {
    fn start(mut source: Source) -> Result<Self> {
        let first = source.read()?;
        let tells_resources = source.tells_resources();
        ensure!(
            first.cpu_seconds.is_some() || !tells_resources,
            "the metrics at {source} have no process_cpu_seconds_total"
        );
        let history = History::new(&source, first);
        let cpu_ns = Arc::new(AtomicU64::new(latest_cpu_ns(&history)));
        let ((marks, marked), published) = (mpsc::sync_channel(1), cpu_ns.clone());
        let thread = thread::Builder::new()
            .name("monitor".to_owned())
            .spawn(move || sample(source, history, &marked, &published))
            .context("cannot start a thread to watch the broker")?;
        Ok(Self { marks, cpu_ns: tells_resources.then_some(cpu_ns), thread })
    }
}

/// Each reading is timed from the one before, so after a mark they keep step with the measured time.
fn sample(
    mut source: Source,
    mut history: History,
    marks: &Receiver<()>,
    cpu_ns: &AtomicU64,
) -> History {
    let mut due = Instant::now() + history.period;
    let mut costs = [Duration::ZERO; 3];
    loop {
        let woken = marks.recv_timeout(due.saturating_duration_since(Instant::now()));
        let began = Instant::now();
        let reading = source.read().and_then(|reading| {
            let is_partial = reading.lacks_stages_of(history.latest());
            ensure!(!is_partial, "the metrics at {source} lack stages, as when a shard is stuck");
            Ok(reading)
        });
        match reading {
            Ok(reading) => {
                history.push(reading, woken.is_ok());
                cpu_ns.store(latest_cpu_ns(&history), Ordering::Relaxed);
                costs.rotate_left(1);
                costs[0] = began.elapsed();
            }
            Err(error) => {
                history.note_failure(began, format!("{error:#}"));
                cpu_ns.store(UNKNOWN, Ordering::Relaxed);
            }
        }
        // One slow answer is a stall, and those are the moments that are most worth seeing.
        let cost = costs.into_iter().min().unwrap_or_default();
        let rest = history.period.max(MAX_REST.min(cost * REST_FACTOR));
        due = match woken {
            Err(RecvTimeoutError::Disconnected) => return history,
            Err(RecvTimeoutError::Timeout) if due + rest > Instant::now() => due + rest,
            _ => began + rest,
        };
    }
}

fn latest_cpu_ns(history: &History) -> u64 {
    let time = history.latest().cpu_time().filter(|_| history.first_restart.is_none());
    time.and_then(|time| time.as_nanos().try_into().ok()).unwrap_or(UNKNOWN)
}
