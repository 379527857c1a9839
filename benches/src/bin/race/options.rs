//! The race's command line.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Parser, ValueEnum};

/// Races Ringlog against Apache Kafka, one core each. The method is in docs/reference/performance.md.
#[derive(Parser)]
#[command(name = "race")]
pub struct Options {
    /// Scenarios to run, by name or by family; all of them if none is named
    pub scenarios: Vec<String>,
    /// List the scenarios and stop
    #[arg(long)]
    pub list: bool,
    /// Run only these contenders; the others keep their figures from earlier runs
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    pub only: Vec<Contender>,
    /// Measured rounds; a figure is their geometric mean
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub rounds: u32,
    /// Length of a throughput round; a latency round is four times as long
    #[arg(long = "seconds", value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    pub round_time: Duration,
    /// Longest warm-up of the JVM for one scenario; it gets twice as much before its first
    #[arg(long, value_name = "SECONDS", default_value = "45", value_parser = seconds)]
    pub warm_up: Duration,
    /// Divide log sizes and counts of partitions, connections and members by this, for a trial
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    #[arg(value_name = "FACTOR", conflicts_with = "update_docs")]
    pub shrink: u64,
    /// The counts of shards that the scaling scenarios run on one core; --perf records the last
    #[arg(long, value_name = "COUNTS", value_delimiter = ',', default_value = "1,4,16,64")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub shards: Vec<u16>,
    /// An extra setting for Ringlog, for an experiment
    #[arg(long = "set", value_name = "KEY=VALUE", conflicts_with = "update_docs")]
    pub ringlog_settings: Vec<String>,
    /// The broker to measure [default: `ringlog` beside this program]
    #[arg(long, value_name = "PATH")]
    ringlog_bin: Option<PathBuf>,
    /// Another build of Ringlog, which is measured too in every scenario with one node
    #[arg(long, value_name = "PATH", conflicts_with = "update_docs")]
    pub baseline_bin: Option<PathBuf>,
    /// Record Ringlog's measured rounds with `perf record -g`
    #[arg(long, value_name = "FILE", conflicts_with = "update_docs")]
    pub perf: Option<PathBuf>,
    /// Where results and the brokers' data go [default: target/race, or target/race-trial with --shrink]
    #[arg(long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Rewrite the tables of docs/reference/performance.md and the plot docs/reference/race.svg from the results
    #[arg(long)]
    pub update_docs: bool,
    /// Measure nothing; only report the results of earlier runs
    #[arg(long, conflicts_with = "scenarios")]
    pub report_only: bool,
}

/// Who serves the requests.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Contender {
    Kafka,
    /// Ringlog with its defaults, which acknowledges what is on disk
    Syncing,
    /// Ringlog with `log.write.caching=true`
    Caching,
    /// A loop that makes only the system calls that the work needs
    Bare,
    /// The build that `--baseline-bin` names, in each of the two modes
    #[value(skip)]
    SyncingBaseline,
    #[value(skip)]
    CachingBaseline,
}

impl Contender {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kafka => "kafka",
            Self::Syncing => "syncing",
            Self::Caching => "caching",
            Self::Bare => "bare",
            Self::SyncingBaseline => "syncing baseline",
            Self::CachingBaseline => "caching baseline",
        }
    }

    /// Which of Ringlog's modes it runs in, if it is a build of Ringlog.
    pub fn mode(self) -> Option<Self> {
        match self {
            Self::Syncing | Self::SyncingBaseline => Some(Self::Syncing),
            Self::Caching | Self::CachingBaseline => Some(Self::Caching),
            Self::Kafka | Self::Bare => None,
        }
    }

    pub fn is_baseline(self) -> bool {
        matches!(self, Self::SyncingBaseline | Self::CachingBaseline)
    }
}

impl Options {
    pub fn includes(&self, contender: Contender) -> bool {
        let is_asked_for =
            self.only.is_empty() || self.only.contains(&contender.mode().unwrap_or(contender));
        let exists = !contender.is_baseline() || self.baseline_bin.is_some();
        is_asked_for && exists && !self.report_only
    }

    /// A size or count as `--shrink` leaves it.
    pub fn shrunk(&self, full: u64) -> u64 {
        full.div_ceil(self.shrink)
    }

    pub fn output(&self) -> PathBuf {
        let default = if self.shrink == 1 { "target/race" } else { "target/race-trial" };
        self.output.clone().unwrap_or_else(|| repository().join(default))
    }

    pub fn ringlog_bin(&self) -> std::io::Result<PathBuf> {
        let beside_this_program = || Ok(std::env::current_exe()?.with_file_name("ringlog"));
        self.ringlog_bin.clone().map_or_else(beside_this_program, Ok)
    }
}

/// The checkout that this program was built from.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the package lies inside the workspace")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    /// Anything longer is a slip of the keyboard.
    const MAX_SECONDS: f64 = 3600.0;
    match text.parse::<f64>() {
        Ok(seconds) if (0.001..=MAX_SECONDS).contains(&seconds) => {
            Ok(Duration::from_secs_f64(seconds))
        }
        _ => Err("expected a number of seconds from 0.001 to 3600"),
    }
}
