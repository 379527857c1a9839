//! `lookup`: what a fetch at a random offset costs in logs of several sizes.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use ringlog_format::units::{self, parse_size};
use ringlog_loadgen_engine::lookup::{self, Plan};
use ringlog_loadgen_model::result::Measurement;
use ringlog_loadgen_model::workload::Workload;

use super::measuring::{ENOUGH_ROUNDS, Measuring};
use super::verdict::Verdict;

/// Measure the time and the broker's CPU time of fetches at random offsets, in logs of several sizes
#[derive(Args)]
pub struct Lookup {
    #[command(flatten)]
    measuring: Measuring,
    /// The size of the smallest log; each of the next is four times as large
    #[arg(long, value_name = "SIZE", default_value = "4MiB", value_parser = parse_size)]
    min_size: u64,
    /// The size of the largest log; together they take about a third more
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = parse_size)]
    max_size: u64,
    /// The size of a record, each of which is stored as a batch of its own
    #[arg(long, value_name = "SIZE", default_value = "4KiB", value_parser = parse_size)]
    record_size: u64,
    /// How long to measure each log in each round, after a warm-up of a quarter of that
    #[arg(long, value_name = "TIME", default_value = "500ms", value_parser = |text: &str| units::parse_duration(text, Duration::from_secs(1)))]
    duration: Duration,
    /// A setting for the topic; segment.bytes is a 1,024th of --max-size, and at least 1 MiB; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    topic_config: Vec<String>,
    /// Where a broker on this machine keeps its logs, if --broker-pid does not lead there, so that the
    /// test's own can be evicted from the page cache; may be repeated
    #[arg(long, value_name = "DIR")]
    log_dir: Vec<PathBuf>,
    /// Leave out the lookups in logs that are not in the page cache
    #[arg(long, conflicts_with = "log_dir")]
    cached_only: bool,
}

impl Lookup {
    pub fn execute(self) -> Result<Verdict> {
        for directory in &self.log_dir {
            ensure!(directory.is_dir(), "--log-dir {} is not a directory", directory.display());
        }
        let mut workload = Workload::default();
        self.topic_config.iter().try_for_each(|config| workload.set("topic-config", config))?;
        let plan = Plan {
            workload,
            min_log_bytes: self.min_size,
            max_log_bytes: self.max_size,
            record_bytes: self.record_size,
            duration: self.duration,
            rounds: self.measuring.rounds(1, ENOUGH_ROUNDS),
            measures_cold: !self.cached_only,
            log_directories: self.log_dir,
        };
        let plan = plan.complete()?;
        self.measuring.measure(Default::default(), &plan.workload, async |targets| {
            ensure!(targets.iter().all(|it| it.spec.workers.is_none()), "lookup takes no --worker");
            Ok(lookup::run(targets, &plan).await?.into_iter().map(Measurement::Lookup).collect())
        })
    }
}
