//! `sweep`: one run for each value of a setting, or a search for the highest rate that holds.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use ringlog_format::units;
use ringlog_loadgen_engine::search;
use ringlog_loadgen_engine::sweep::{self, Plan};
use ringlog_loadgen_model::console;
use ringlog_loadgen_model::result::Measurement;
use ringlog_loadgen_model::workload::Workload;
use ringlog_loadgen_model::workload::settings::Setting;
use ringlog_loadgen_report::terminal;

use super::measuring::{ENOUGH_ROUNDS, Measuring};
use super::verdict::Verdict;
use super::workload_flags::{Resolved, WorkloadFlags};

/// Repeat a run while one setting varies, or find the highest rate that holds a p99
///
/// Each run has a warm-up of at least 1s and a duration of 4s by default. Unless a rate is given,
/// sweeps of batch-size, record-size, partitions and shards run flat out.
#[derive(Args)]
pub struct Sweep {
    /// The setting to vary: batch-size, linger, record-size, partitions, shards, rate, or any other
    setting: String,
    /// Its values, such as 1k,16k,256k. Those six settings have defaults; the rate doubles until it is not held
    #[arg(value_delimiter = ',')]
    values: Vec<String>,
    /// Find the highest rate whose end-to-end p99 (or ack p99, with no consumers) stays within this
    #[arg(long, value_name = "TIME", value_parser = |text: &str| units::parse_duration(text, Duration::from_millis(1)))]
    max_p99: Option<Duration>,
    #[command(flatten)]
    measuring: Measuring,
    #[command(flatten)]
    workload: WorkloadFlags,
}

/// The values to try when none are given, and whether to run them flat out.
fn usual_values(setting: &str) -> (Vec<String>, bool) {
    let (values, is_flat_out): (&[&str], _) = match setting {
        "batch-size" => (&["1k", "4k", "16k", "64k", "256k", "512k"], true),
        "record-size" => (&["64", "256", "1k", "4k", "16k", "64k"], true),
        "partitions" => (&["1", "4", "16", "64", "256"], true),
        "linger" => (&["0", "1", "2", "5", "10", "20", "50"], false),
        "shards" => return (usual_shards().iter().map(usize::to_string).collect(), true),
        _ => (&[], false),
    };
    (values.iter().map(|value| (*value).to_owned()).collect(), is_flat_out)
}

/// Doubles up to the half of the CPUs that the generator can spare.
fn usual_shards() -> Vec<usize> {
    let most = (std::thread::available_parallelism().map_or(1, usize::from) / 2).max(2);
    std::iter::successors(Some(1), |it| Some(2 * it))
        .take_while(|it| *it < most)
        .chain([most])
        .collect()
}

impl Sweep {
    pub fn execute(self) -> Result<Verdict> {
        let setting = Setting::named(&self.setting).with_context(|| {
            format!("{:?} is not a setting; `ringlog-loadgen run --help` lists them", self.setting)
        })?;
        let is_rate = setting.name == "rate";
        ensure!(
            is_rate || self.max_p99.is_none(),
            "--max-p99 finds a rate, so it needs `sweep rate`"
        );
        let (usual, is_flat_out) = usual_values(setting.name);
        let defaults = Workload::default();
        let mut defaults = Workload {
            rate: defaults.rate.filter(|_| !is_flat_out),
            warmup: search::TRIAL_WARMUP,
            duration: search::TRIAL_DURATION,
            ..defaults
        };
        if setting.name == "shards" {
            // Every shard must get work, and the same load must suit every count.
            let counts = if self.values.is_empty() { &usual } else { &self.values };
            let most = counts.iter().filter_map(|it| it.trim().parse::<u16>().ok()).max();
            let most = u32::from(most.unwrap_or(1).max(1));
            (defaults.partitions, defaults.producers, defaults.consumers) = (4 * most, most, most);
        }
        let Resolved { workload: base, target, notes } = self.workload.resolve(defaults)?;
        let values = if self.values.is_empty() { &usual } else { &self.values };
        if values.is_empty() {
            ensure!(is_rate, "give the values of {0} to try: sweep {0} A,B,C", setting.name);
            self.measuring.validate(&base)?;
        }
        let variant = |value: &String| {
            let mut workload = base.clone();
            setting.apply(&mut workload, value)?;
            self.measuring
                .validate(&workload)
                .with_context(|| format!("with {} {value}", setting.name))?;
            Ok(workload)
        };
        let variants: Vec<_> = values.iter().map(variant).collect::<Result<_>>()?;
        ensure!(
            is_rate && !base.only_consumes()
                || variants.iter().any(|it| (setting.show)(it).is_some()),
            "{} has no effect on this workload",
            setting.name
        );

        let first = variants.first().unwrap_or(&base).clone();
        self.measuring.measure(target, &first, async |targets| {
            console::eprint_line(&terminal::summary(&first));
            let usual_rounds = if self.max_p99.is_some() { ENOUGH_ROUNDS } else { 1 };
            let rounds = self.measuring.rounds(targets.len(), usual_rounds);
            let p99_us = self.max_p99.map(|p99| p99.as_secs_f64() * 1e6);
            let mut sweeps =
                sweep::run(targets, &Plan { setting, base, variants, p99_us, rounds }).await?;
            sweeps.iter_mut().for_each(|sweep| sweep.warnings.extend(notes.clone()));
            Ok(sweeps.into_iter().map(Measurement::Sweep).collect())
        })
    }
}
