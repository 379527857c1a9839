//! `sweep`: one run for each value of a setting, or a search for the highest rate that holds.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::workload_flags::WorkloadFlags;
use super::{Session, Verdict};
use crate::engine::{self, target::Target};
use crate::report::terminal;
use crate::result::{self, Measurement, Run, SweepPoint};
use crate::workload::Workload;
use crate::workload::settings::{MAX_RATE, Setting};
use crate::{interrupt, units};

/// A search ends when the lowest rate that failed is within this factor of the highest that held.
const SEARCH_PRECISION: f64 = 1.05;
/// Below this a run has too few records for a p99 to mean anything.
const MIN_SEARCH_RATE: u64 = 50;
/// A rate was held only if this share of it came through in the measured time.
const HELD_SHARE: f64 = 0.95;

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
    session: Session,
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
            warmup: Duration::from_secs(1),
            duration: Duration::from_secs(4),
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

        let target = self
            .max_p99
            .map(|p99| result::Target { p99_us: p99.as_secs_f64() * 1e6, highest_rate: None });
        let mut sweep = result::Sweep {
            setting: setting.name.to_owned(),
            points: Vec::new(),
            target,
            error: None,
            warnings: notes,
        };
        self.session.measure(async |target| {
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
    terminal::note(&format!("{} {value}: {}", setting.name, terminal::summary(workload)));
    match engine::run(target, workload).await {
        Ok(run) => sweep.points.push(SweepPoint { value, run }),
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

fn holds(run: &Run, target: Option<result::Target>) -> bool {
    let wanted = run.workload.rate.unwrap_or(0) as f64 * HELD_SHARE;
    let latency = run.headline_latency();
    let throughput = run.throughput;
    run.failure().is_none()
        && !run.interrupted
        && run.sends.unacknowledged() == 0
        && throughput.produced_records_per_second >= wanted
        && throughput.consumed_records_per_second >= wanted * run.subscriptions.len() as f64
        && target.is_none_or(|target| latency.count > 0 && latency.p99_us <= target.p99_us)
}

fn rates(sweep: &result::Sweep, that_held: bool) -> impl Iterator<Item = u64> {
    let points =
        sweep.points.iter().filter(move |point| holds(&point.run, sweep.target) == that_held);
    points.filter_map(|point| point.run.workload.rate)
}

fn next_in_search(base: &Workload, sweep: &result::Sweep) -> Option<Workload> {
    let rate = match (rates(sweep, true).max(), rates(sweep, false).min()) {
        (None, None) => base.rate.or(Workload::default().rate),
        // With no p99 to hold, the curve is complete once it has reached saturation.
        (Some(_), Some(_)) if sweep.target.is_none() => None,
        (held, failed) => next_rate(held, failed),
    };
    rate.map(|rate| Workload { rate: Some(rate), ..base.clone() })
}

/// Doubles or halves until one rate has held and one has failed, then bisects.
fn next_rate(highest_held: Option<u64>, lowest_failed: Option<u64>) -> Option<u64> {
    match (highest_held, lowest_failed) {
        (Some(held), Some(failed)) => {
            let middle = held.midpoint(failed);
            let round_to = 10u64.pow(middle.ilog10().saturating_sub(2));
            Some(middle - middle % round_to)
                .filter(|middle| *middle > held && failed as f64 > held as f64 * SEARCH_PRECISION)
        }
        (Some(held), None) => Some(2 * held).filter(|rate| *rate <= MAX_RATE),
        (None, failed) => Some(failed? / 2).filter(|rate| *rate >= MIN_SEARCH_RATE),
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_ends_close_below_any_capacity() {
        for capacity in [80, 9_999, 10_000, 10_001, 123_456, 40_000_000] {
            let (mut held, mut failed, mut tries) = (None, None, 0);
            let mut next = Some(10_000);
            while let Some(rate) = next {
                *(if rate <= capacity { &mut held } else { &mut failed }) = Some(rate);
                (next, tries) = (next_rate(held, failed), tries + 1);
            }
            assert!(
                held.unwrap() as f64 * SEARCH_PRECISION >= capacity as f64,
                "{held:?} for {capacity}"
            );
            assert!(tries < 20);
        }
    }
}
