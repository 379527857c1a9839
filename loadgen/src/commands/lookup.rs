//! `lookup`: what a fetch at a random offset costs as a log grows.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use ringlog_format::units::{self, parse_size};

use super::measuring::Measuring;
use super::verdict::Verdict;
use ringlog_loadgen_engine::lookup::{self, Plan};
use ringlog_loadgen_model::result::Measurement;
use ringlog_loadgen_model::workload::Workload;

/// Time fetches at random offsets of a log as it grows
#[derive(Args)]
pub struct Lookup {
    #[command(flatten)]
    measuring: Measuring,
    /// The size of the log at the first measurement; it grows fourfold for each of the next
    #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = parse_size)]
    min_size: u64,
    /// The size of the log at the last measurement
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = parse_size)]
    max_size: u64,
    /// The size of a record, each of which is stored as a batch of its own
    #[arg(long, value_name = "SIZE", default_value = "1KiB", value_parser = parse_size)]
    record_size: u64,
    /// How long to measure at each size, after a warm-up of a quarter of that
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = |text: &str| units::parse_duration(text, Duration::from_secs(1)))]
    duration: Duration,
    /// A setting for the topic, such as segment.bytes=1048576; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    topic_config: Vec<String>,
}

impl Lookup {
    pub fn execute(self) -> Result<Verdict> {
        ensure!(
            (lookup::MIN_RECORD_BYTES..=lookup::MAX_RECORD_BYTES).contains(&self.record_size),
            "--record-size must be from {} to {}",
            units::exact_size(lookup::MIN_RECORD_BYTES),
            units::exact_size(lookup::MAX_RECORD_BYTES)
        );
        let min_size = self.min_size.min(self.max_size);
        ensure!(self.record_size <= min_size, "the log must have room for at least one record");
        let mut topic = Workload { partitions: 1, ..Workload::default() };
        topic.set("topic-config", "retention.bytes=-1")?;
        self.topic_config.iter().try_for_each(|config| topic.set("topic-config", config))?;

        let growing = std::iter::successors(Some(min_size), |bytes| Some(bytes * 4));
        let log_sizes =
            growing.take_while(|bytes| *bytes < self.max_size).chain([self.max_size]).collect();
        let plan =
            Plan { topic, log_sizes, record_bytes: self.record_size, duration: self.duration };
        self.measuring.measure(Default::default(), &plan.topic.clone(), async |targets| {
            ensure!(targets.len() == 1, "lookup takes one target");
            Ok(vec![Measurement::Lookup(lookup::run(&targets[0], plan).await?)])
        })
    }
}
