//! The places that tell what brokers use: their processes, and their pages of metrics.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::device::{Devices, MAX_DEVICES, Written};
use crate::metrics::{Page, Scraper};
use crate::process::Process;
use crate::stages::Stages;

/// Of each kind. Each is read by a thread of its own.
const MAX_SOURCES: usize = 64;
/// Of one page.
const MAX_SHARDS: usize = 1024;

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
            let used = source.cpu_time()?;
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
        let processes = self.pids.iter().map(|&pid| Source::of_process(pid));
        let pages = self.metrics.iter().map(|address| {
            let tells_resources = self.pids.is_empty();
            Scraper::new(address).map(|scraper| Source::Metrics { scraper, tells_resources })
        });
        let sources = processes.chain(pages).collect::<Result<Vec<_>>>()?;
        for (index, source) in sources.iter().enumerate() {
            ensure!(!sources[..index].iter().any(|it| it.is(source)), "{source} is named twice");
        }
        Ok(sources)
    }
}

pub enum Source {
    Process(Process, Devices),
    Metrics { scraper: Scraper, tells_resources: bool },
}

impl Source {
    pub fn of_process(pid: u32) -> Result<Self> {
        Ok(Self::Process(Process::new(pid)?, Devices::default()))
    }

    /// Names will not do for this, since they leave out a URL's query.
    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Process(one, _), Self::Process(other, _)) => one.pid() == other.pid(),
            (Self::Metrics { scraper, .. }, Self::Metrics { scraper: other, .. }) => {
                scraper == other
            }
            _ => false,
        }
    }

    /// For a process this is far cheaper than a first reading.
    fn cpu_time(&mut self) -> Result<Option<Duration>> {
        match self {
            Self::Process(process, _) => process.cpu_time().map(Some),
            Self::Metrics { .. } => Ok(self.read()?.cpu_time()),
        }
    }

    /// Whether this is where a node's CPU time, memory and writes are taken from.
    pub fn tells_resources(&self) -> bool {
        !matches!(self, Self::Metrics { tells_resources: false, .. })
    }

    pub fn read(&mut self) -> Result<Reading> {
        match self {
            Self::Process(process, devices) => Ok(Reading {
                written_bytes: devices.read(process),
                cpu_seconds: Some(process.cpu_time()?.as_secs_f64()),
                memory_bytes: Some(process.resident_bytes()?),
                ..Reading::empty(Instant::now())
            }),
            Self::Metrics { scraper, .. } => Ok(Reading::on(&scraper.scrape_node()?)),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Process(process, _) => write!(formatter, "process {}", process.pid()),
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
    /// Empty if that cannot be told.
    pub written_bytes: Written,
    pub stalls: f64,
    /// For each shard.
    pub stall_seconds: Vec<f64>,
    pub stages: Stages,
}

impl Reading {
    pub fn empty(at: Instant) -> Self {
        Self {
            at,
            started_at_unix_seconds: None,
            cpu_seconds: None,
            memory_bytes: None,
            written_bytes: Written::new(),
            stalls: 0.0,
            stall_seconds: Vec::new(),
            stages: Stages::default(),
        }
    }

    fn on(page: &Page) -> Self {
        let is_count = |value: &f64| (0.0..u64::MAX as f64).contains(value);
        let sum = |name| page.sum(name).filter(is_count);
        let each = |name| page.series(name).filter(|series| is_count(&series.value));
        let written = each("ringlog_disk_written_bytes_total").filter_map(|series| {
            let (device, boot) = (series.label("device")?, series.label("boot_id")?);
            Some((format!("{device:.32} {boot:.64}"), series.value))
        });
        let stalled = each("ringlog_shard_stall_seconds_total").map(|series| series.value);
        Self {
            at: Instant::now(),
            started_at_unix_seconds: sum("process_start_time_seconds"),
            cpu_seconds: sum("process_cpu_seconds_total"),
            memory_bytes: sum("process_resident_memory_bytes").map(|bytes| bytes as u64),
            written_bytes: written.take(MAX_DEVICES).collect(),
            stalls: sum("ringlog_shard_stalls_total").unwrap_or(0.0),
            stall_seconds: stalled.take(MAX_SHARDS).collect(),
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
