//! The contents of `result.json`. Field names are the file format: within a version, fields are
//! only ever added. Everything that is printed or drawn is derived from a [`Document`].

mod findings;
mod latency;
mod machine;
pub mod merge;
mod run;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use ringlog_format::units::GIB;
use serde::{Deserialize, Serialize};

pub use findings::Findings;
pub use latency::{Histogram, Latency, new_histogram};
pub use machine::Machine;
pub use run::*;

use crate::workload::file::read_bounded;

pub const FILE_NAME: &str = "result.json";
const FORMAT: &str = "ringlog-loadgen";
const VERSION: u32 = 1;
/// A long sweep is some tens of megabytes.
const MAX_FILE_BYTES: u64 = GIB;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Document {
    format: String,
    version: u32,
    pub generator_version: String,
    pub broker: Broker,
    /// One for each generator that took part.
    pub machines: Vec<Machine>,
    #[serde(flatten)]
    pub measurement: Measurement,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Measurement {
    Run(Box<Run>),
    Sweep(Sweep),
    Lookup(Lookup),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Broker {
    pub address: String,
    /// Whether it was a Ringlog that the generator started in its own process.
    pub temporary: bool,
    pub nodes: usize,
}

/// Runs that differ in one setting.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sweep {
    pub setting: String,
    pub points: Vec<SweepPoint>,
    pub target: Option<Target>,
    /// Why the sweep could not go on, if it could not.
    pub error: Option<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SweepPoint {
    pub value: String,
    pub run: Run,
}

/// The search for the highest rate that holds a p99.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Target {
    pub p99_us: f64,
    pub highest_rate: Option<u64>,
}

/// Fetches at random offsets of a log as it grows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lookup {
    pub started_at_unix_ms: u64,
    pub record_bytes: u64,
    pub points: Vec<LookupPoint>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LookupPoint {
    pub log_bytes: u64,
    pub records: u64,
    pub fetches_per_second: f64,
    /// Fetches that did not bring the record that was stored at their offset.
    pub wrong: u64,
    pub latency: Latency,
}

impl Document {
    /// A measurement that this machine has just made.
    pub fn new(broker: Broker, measurement: Measurement) -> Self {
        Self {
            format: FORMAT.to_owned(),
            version: VERSION,
            generator_version: env!("CARGO_PKG_VERSION").to_owned(),
            broker,
            machines: vec![Machine::this()],
            measurement,
        }
    }

    /// Reads a result file, or the one in a directory.
    pub fn load(path: &Path) -> Result<Self> {
        let path = if path.is_dir() { &path.join(FILE_NAME) } else { path };
        Self::parse(path).with_context(|| format!("cannot read the result {}", path.display()))
    }

    fn parse(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Envelope {
            format: String,
            version: u32,
        }
        let bytes = read_bounded(path, MAX_FILE_BYTES)?;
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let Envelope { format, version } =
            serde_json::from_slice(json).context("it is not a result file")?;
        ensure!(format == FORMAT, "it was not written by {FORMAT}");
        ensure!(
            version == VERSION,
            "it has format version {version}, and this generator reads version {VERSION}"
        );
        Ok(serde_json::from_slice(json)?)
    }
}

impl Measurement {
    /// The subcommand that makes it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Run(_) => "run",
            Self::Sweep(_) => "sweep",
            Self::Lookup(_) => "lookup",
        }
    }

    pub fn runs(&self) -> Vec<&Run> {
        match self {
            Self::Run(run) => vec![run],
            Self::Sweep(sweep) => sweep.points.iter().map(|point| &point.run).collect(),
            Self::Lookup(_) => Vec::new(),
        }
    }

    pub fn started_at_unix_ms(&self) -> Option<u64> {
        match self {
            Self::Lookup(lookup) => Some(lookup.started_at_unix_ms),
            _ => self.runs().first().map(|run| run.started_at_unix_ms),
        }
    }

    pub fn warnings(&self) -> &[String] {
        match self {
            Self::Run(run) => &run.warnings,
            Self::Sweep(sweep) => &sweep.warnings,
            Self::Lookup(lookup) => &lookup.warnings,
        }
    }

    pub fn warn(&mut self, warning: &str) {
        match self {
            Self::Run(run) => &mut run.warnings,
            Self::Sweep(sweep) => &mut sweep.warnings,
            Self::Lookup(lookup) => &mut lookup.warnings,
        }
        .push(warning.to_owned());
    }

    /// Why this measurement counts as a failure, if it does.
    pub fn failure(&self) -> Option<String> {
        match self {
            Self::Run(run) => run.failure(),
            Self::Sweep(sweep) => sweep
                .points
                .iter()
                .find_map(|point| {
                    Some(format!("at {} {}, {}", sweep.setting, point.value, point.run.failure()?))
                })
                .or_else(|| sweep.error.clone()),
            Self::Lookup(lookup) => {
                let point = lookup.points.iter().find(|point| point.wrong > 0)?;
                Some(format!("{} fetches did not bring the record at their offset", point.wrong))
            }
        }
    }
}
