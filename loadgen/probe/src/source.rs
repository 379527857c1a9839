//! The places that tell what brokers use: their processes, and their pages of metrics.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::metrics::{Page, Scraper};
use crate::process::Process;
use crate::stages::Stages;

/// Of each kind. Each is read by a thread of its own.
const MAX_SOURCES: usize = 64;

/// The nodes of one cluster. With both lists, CPU, memory and disk come from the processes, and
/// only stages and stalls from the metrics.
#[derive(Clone, Debug, Default)]
pub struct Watched {
    pub pids: Vec<u32>,
    /// Each is `HOST:PORT` or an `http://` URL.
    pub metrics: Vec<String>,
}

impl Watched {
    pub fn is_empty(&self) -> bool {
        self.pids.is_empty() && self.metrics.is_empty()
    }

    /// The CPU time of all the nodes so far, unless none is watched. It blocks while it scrapes.
    pub fn cpu_time(&self) -> Result<Option<Duration>> {
        let mut total = None::<Duration>;
        for mut source in self.sources()?.into_iter().filter(Source::tells_resources) {
            let used = source.read()?.cpu_time();
            let used = used.with_context(|| format!("{source} does not tell its CPU time"))?;
            total = Some(total.unwrap_or_default().saturating_add(used));
        }
        Ok(total)
    }

    pub(crate) fn sources(&self) -> Result<Vec<Source>> {
        ensure!(
            self.pids.len().max(self.metrics.len()) <= MAX_SOURCES,
            "at most {MAX_SOURCES} nodes can be watched"
        );
        let processes = self.pids.iter().map(|&pid| Process::new(pid).map(Source::Process));
        let pages = self.metrics.iter().map(|address| {
            let tells_resources = self.pids.is_empty();
            Scraper::new(address).map(|scraper| Source::Metrics { scraper, tells_resources })
        });
        let sources = processes.chain(pages).collect::<Result<Vec<_>>>()?;
        let names: Vec<_> = sources.iter().map(Source::to_string).collect();
        for (index, name) in names.iter().enumerate() {
            ensure!(!names[..index].contains(name), "{name} is named twice");
        }
        Ok(sources)
    }
}

pub enum Source {
    Process(Process),
    Metrics { scraper: Scraper, tells_resources: bool },
}

impl Source {
    /// Whether this is where a node's CPU time, memory and writes are taken from.
    pub fn tells_resources(&self) -> bool {
        !matches!(self, Self::Metrics { tells_resources: false, .. })
    }

    pub fn read(&mut self) -> Result<Reading> {
        match self {
            Self::Process(process) => Ok(Reading {
                cpu_seconds: Some(process.cpu_time()?.as_secs_f64()),
                memory_bytes: Some(process.resident_bytes()?),
                written_bytes: (process.disk_written_bytes()?.zip(process.disk_cancelled_bytes()?))
                    .map(|(written, cancelled)| written as f64 - cancelled as f64),
                ..Reading::empty(Instant::now())
            }),
            Self::Metrics { scraper, .. } => Ok(Reading::on(&scraper.scrape_node()?)),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Process(process) => write!(formatter, "process {}", process.pid()),
            Self::Metrics { scraper, .. } => scraper.fmt(formatter),
        }
    }
}

/// A node's counters at one moment.
#[derive(Clone, Debug)]
pub struct Reading {
    pub at: Instant,
    pub started_at_unix_seconds: Option<f64>,
    pub cpu_seconds: Option<f64>,
    pub memory_bytes: Option<u64>,
    pub written_bytes: Option<f64>,
    pub stalls: f64,
    pub stall_seconds: f64,
    pub stages: Stages,
}

impl Reading {
    pub fn empty(at: Instant) -> Self {
        Self {
            at,
            started_at_unix_seconds: None,
            cpu_seconds: None,
            memory_bytes: None,
            written_bytes: None,
            stalls: 0.0,
            stall_seconds: 0.0,
            stages: Stages::default(),
        }
    }

    fn on(page: &Page) -> Self {
        let sum = |name| page.sum(name).filter(|sum| (0.0..u64::MAX as f64).contains(sum));
        Self {
            at: Instant::now(),
            started_at_unix_seconds: sum("process_start_time_seconds"),
            cpu_seconds: sum("process_cpu_seconds_total"),
            memory_bytes: sum("process_resident_memory_bytes").map(|bytes| bytes as u64),
            written_bytes: sum("ringlog_disk_written_bytes_total"),
            stalls: sum("ringlog_shard_stalls_total").unwrap_or(0.0),
            stall_seconds: sum("ringlog_shard_stall_seconds_total").unwrap_or(0.0),
            stages: Stages::on(page),
        }
    }

    pub fn cpu_time(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.cpu_seconds?).ok()
    }

    /// Ringlog leaves its shards' series out of a page while one of them is stuck.
    pub fn lacks_stages_of(&self, earlier: &Self) -> bool {
        self.stages.has_fallen_since(&earlier.stages) && !self.follows_restart(earlier)
    }

    /// Whether the node has started again since `earlier`.
    pub fn follows_restart(&self, earlier: &Self) -> bool {
        // Some exporters work the time out afresh for each scrape, and it wavers.
        let starts = self.started_at_unix_seconds.zip(earlier.started_at_unix_seconds);
        starts.is_some_and(|(now, then)| (now - then).abs() > 1.0)
            || self.cpu_seconds.zip(earlier.cpu_seconds).is_some_and(|(now, then)| now < then)
    }
}
