//! The contents of `result.json`. Field names are the file format: within a version, fields are
//! only ever added. Everything that is printed or drawn is derived from a [`Document`].

mod broker;
mod figures;
mod findings;
mod latency;
mod lookup;
mod machine;
pub mod merge;
mod rounds;
mod run;
mod sweep;
mod tail;
mod usage;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use ringlog_format::units::GIB;
use serde::{Deserialize, Serialize};

pub use broker::{Broker, Durability, Node};
pub use figures::{Figure, Unit};
pub use findings::Findings;
pub use latency::{Histogram, Latency, new_histogram};
pub use lookup::{Fetches, Lookup, LookupPoint};
pub use machine::Machine;
pub use run::*;
pub use sweep::{RateSearch, Sweep, SweepPoint};
pub use tail::{MAX_SLOW_RECORDS, SlowRecord, Stages, Tail};
pub use usage::{BrokerStage, StageSample, Usage, UsageSample};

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
    /// Results that share this took turns round by round, so that their rounds compare in pairs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turns: Option<String>,
    /// Whether it was stopped before all that was asked for had been measured.
    #[serde(default)]
    pub incomplete: bool,
    /// The thresholds that it was given and did not meet.
    #[serde(default)]
    pub missed: Vec<String>,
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

impl Document {
    /// A measurement that this machine has just made.
    pub fn new(broker: Broker, measurement: Measurement) -> Self {
        Self {
            format: FORMAT.to_owned(),
            version: VERSION,
            generator_version: env!("CARGO_PKG_VERSION").to_owned(),
            broker,
            machines: vec![Machine::this()],
            turns: None,
            incomplete: false,
            missed: Vec::new(),
            measurement,
        }
    }

    /// The contents of its file. `figures` is there for scripts, and is worked out anew on reading.
    pub fn to_json(&self) -> Result<String> {
        #[derive(Serialize)]
        struct WithFigures<'a> {
            #[serde(flatten)]
            document: &'a Document,
            figures: Vec<Figure>,
        }
        let whole = WithFigures { document: self, figures: self.measurement.figures() };
        Ok(serde_json::to_string_pretty(&whole)? + "\n")
    }

    pub fn was_interrupted(&self) -> bool {
        self.incomplete || self.measurement.runs().iter().any(|run| run.interrupted)
    }

    /// Why it counts as a failure, if it does.
    pub fn failure(&self) -> Option<String> {
        let missed = (!self.missed.is_empty()).then(|| self.missed.join("; "));
        self.measurement.failure().or(missed)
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
        let document: Self = serde_json::from_slice(json)?;
        let runs = document.measurement.runs();
        let is_sound =
            |run: &Run| run.rounds.iter().chain([run]).all(|it| it.workload.is_plausible());
        ensure!(runs.into_iter().all(is_sound), "its workload is damaged");
        Ok(document)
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
                let point = lookup.points.iter().find(|point| point.wrong() > 0)?;
                Some(format!("{} fetches did not bring the record at their offset", point.wrong()))
            }
        }
    }
}
