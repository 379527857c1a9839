//! `sweep`: one run for each value of a setting, or a search for the highest rate that holds.

use ringlog_loadgen_model::console;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use ringlog_format::units;

use super::workload_flags::WorkloadFlags;
use super::{TargetArgs, Verdict};
use ringlog_loadgen_engine::interrupt;
use ringlog_loadgen_engine::{self as engine, search, target::Target};
use ringlog_loadgen_model::result::{self, Measurement, SweepPoint};
use ringlog_loadgen_model::workload::Workload;
use ringlog_loadgen_model::workload::settings::Setting;
use ringlog_loadgen_report::terminal;

/// Repeat a run while one setting varies, or find the highest rate that holds a p99
///
/// Each run has a warm-up of 1s and a duration of 4s by default. Unless a rate is given, sweeps of
/// batch-size, record-size and partitions run flat out.
#[derive(Args)]
pub struct Sweep {
    /// The setting to vary: batch-size, linger, record-size, partitions, rate, or any other
    setting: String,
    /// Its values, such as 1k,16k,256k. Those five settings have defaults; the rate doubles until it is not held
    #[arg(value_delimiter = ',')]
    values: Vec<String>,
    /// Find the highest rate whose end-to-end p99 (or ack p99, with no consumers) stays within this
    #[arg(long, value_name = "TIME", value_parser = |text: &str| units::parse_duration(text, Duration::from_millis(1)))]
    max_p99: Option<Duration>,
    #[command(flatten)]
    target_args: TargetArgs,
    #[command(flatten)]
    workload: WorkloadFlags,
}

/// The values to try when none are given, and whether to run them flat out.
fn usual_values(setting: &str) -> (&'static [&'static str], bool) {
    match setting {
        "batch-size" => (&["1k", "4k", "16k", "64k", "256k", "512k"], true),
        "record-size" => (&["64", "256", "1k", "4k", "16k", "64k"], true),
        "partitions" => (&["1", "4", "16", "64", "256"], true),
        "linger" => (&["0", "1", "2", "5", "10", "20", "50"], false),
        _ => (&[], false),
    }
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
        let (base, notes) = self.workload.resolve(Workload {
            rate: defaults.rate.filter(|_| !is_flat_out),
            warmup: search::TRIAL_WARMUP,
            duration: search::TRIAL_DURATION,
            ..defaults
        })?;
        let values = if self.values.is_empty() {
            usual.to_vec()
        } else {
            self.values.iter().map(String::as_str).collect()
        };
        if values.is_empty() {
            ensure!(is_rate, "give the values of {0} to try: sweep {0} A,B,C", setting.name);
            engine::validate(&base)?;
        }
        let workloads: Vec<_> =
            values.iter().map(|value| variant(&base, setting, value)).collect::<Result<_>>()?;

        ensure!(
            is_rate || workloads.iter().any(|workload| (setting.show)(workload).is_some()),
            "{} has no effect on this workload",
            setting.name
        );

        let target = self.max_p99.map(|p99| result::RateSearch {
            p99_us: p99.as_secs_f64() * 1e6,
            highest_rate: None,
            highest_rates: Vec::new(),
        });
        let mut sweep = result::Sweep {
            setting: setting.name.to_owned(),
            points: Vec::new(),
            target,
            error: None,
            warnings: notes,
        };
        self.target_args.measure(async |target| {
            let mut listed = workloads.into_iter();
            while !interrupt::is_requested() {
                let next =
                    if values.is_empty() { next_in_search(&base, &sweep) } else { listed.next() };
                let Some(workload) = next else { break };
                if !add_point(&mut sweep, setting, target, &workload).await? {
                    break;
                }
            }
            conclude(&mut sweep);
            Ok(Measurement::Sweep(sweep))
        })
    }
}

fn variant(base: &Workload, setting: &Setting, value: &str) -> Result<Workload> {
    let mut workload = base.clone();
    setting.apply(&mut workload, value)?;
    engine::validate(&workload).with_context(|| format!("with {} {value}", setting.name))?;
    Ok(workload)
}

/// Returns whether the sweep can go on. The points already measured are worth keeping if it cannot.
async fn add_point(
    sweep: &mut result::Sweep,
    setting: &Setting,
    target: &Target,
    workload: &Workload,
) -> Result<bool> {
    let value = (setting.show)(workload).unwrap_or_else(|| "unset".to_owned());
    console::eprint_line(&format!("{} {value}: {}", setting.name, terminal::summary(workload)));
    match engine::run(target, workload).await {
        Ok(run) => {
            // A topic that exists keeps its partitions, and threads never outnumber clients.
            let used = (setting.show)(&run.workload).unwrap_or_else(|| value.clone());
            if used != value && !workload.seeks_rate {
                sweep.warnings.push(format!("{} was {used}, not {value} as asked.", setting.name));
            }
            sweep.points.push(SweepPoint { value: used, run });
        }
        Err(error) if sweep.points.is_empty() => return Err(error),
        Err(error) if interrupt::is_requested() => {
            sweep.warnings.push(format!("At {value}: {error:#}."));
            return Ok(false);
        }
        Err(error) => {
            sweep.error = Some(format!("at {} {value}, {error:#}", setting.name));
            return Ok(false);
        }
    }
    Ok(true)
}

fn rates(sweep: &result::Sweep, that_held: bool) -> impl Iterator<Item = u64> {
    let points = sweep.points.iter().filter(move |point| {
        point.run.holds(sweep.target.as_ref().map(|it| it.p99_us)) == that_held
    });
    points.filter_map(|point| point.run.workload.rate)
}

fn next_in_search(base: &Workload, sweep: &result::Sweep) -> Option<Workload> {
    let rate = match (rates(sweep, true).max(), rates(sweep, false).min()) {
        (None, None) if base.rate.is_some() => base.rate,
        // With no p99 to hold, the curve is complete once it has reached saturation.
        (Some(_), Some(_)) if sweep.target.is_none() => None,
        (held, failed) => search::next_rate(held, failed),
    };
    rate.map(|rate| Workload { rate: Some(rate), seeks_rate: false, ..base.clone() })
}

fn conclude(sweep: &mut result::Sweep) {
    let highest_rate = rates(sweep, true).max();
    if let Some(target) = &mut sweep.target {
        target.highest_rate = highest_rate;
    }
    if sweep.setting == "rate" {
        sweep.points.sort_by_key(|point| point.run.workload.rate.unwrap_or(u64::MAX));
    }
    let limited = sweep.points.iter().filter(|point| point.run.generator.was_the_limit);
    let limited: Vec<_> = limited.map(|point| point.value.as_str()).collect();
    if !limited.is_empty() {
        sweep.warnings.push(format!(
            "The generator, not the broker, was the limit at {}.",
            limited.join(", ")
        ));
    }
    if interrupt::is_requested() {
        sweep.warnings.push("Interrupted before the sweep was complete.".to_owned());
    }
}
