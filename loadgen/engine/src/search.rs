//! Finds the highest rate that a broker holds, by runs at one rate after another.

use std::time::Duration;

use anyhow::{Context, Result};
use ringlog_format::units;

use super::run::run_once;
use super::target::Target;
use ringlog_loadgen_model::console;
use ringlog_loadgen_model::result::Run;
use ringlog_loadgen_model::workload::Workload;
use ringlog_loadgen_model::workload::settings::MAX_RATE;

/// Long enough to show a queue growing, and short enough to try a dozen rates in a minute.
pub const TRIAL_WARMUP: Duration = Duration::from_secs(1);
pub const TRIAL_DURATION: Duration = Duration::from_secs(4);
/// A search ends when the lowest rate that failed is within this factor of the highest that held.
const SEARCH_PRECISION: f64 = 1.05;
/// Below this a run has too few records for a p99 to mean anything.
const MIN_SEARCH_RATE: u64 = 50;
/// A rate that only just held for seconds would build a queue over minutes.
const SUSTAINABLE_PERCENT: u64 = 90;

/// Runs `workload` a little below the highest rate that trial runs held. A trial that is
/// interrupted, or that fails its check, is the result instead.
pub(super) async fn run_sustainably(target: &Target, workload: &Workload) -> Result<Run> {
    let (mut held, mut failed) = (None, None);
    while let Some(rate) = next_rate(held, failed) {
        let trial = Workload {
            rate: Some(rate),
            seeks_rate: false,
            warmup: workload.warmup.min(TRIAL_WARMUP),
            duration: workload.duration.min(TRIAL_DURATION),
            churn: Duration::ZERO,
            count: None,
            ..workload.clone()
        };
        console::eprint_line(&format!("Trying {} records a second.", units::count(rate)));
        let mut run = run_once(target, &trial).await?;
        if run.interrupted || run.failure().is_some() {
            run.warnings.push("This is a trial run, at which the search for a rate ended.".into());
            return Ok(run);
        }
        *(if run.holds(None) { &mut held } else { &mut failed }) = Some(rate);
    }
    let rate = held.context("no rate that was tried was sustained")? * SUSTAINABLE_PERCENT / 100;
    console::eprint_line(&format!("Running at {} records a second.", units::count(rate)));
    run_once(target, &Workload { rate: Some(rate), ..workload.clone() }).await
}

/// Doubles or halves until one rate has held and one has failed, then bisects.
pub fn next_rate(highest_held: Option<u64>, lowest_failed: Option<u64>) -> Option<u64> {
    match (highest_held, lowest_failed) {
        (Some(held), Some(failed)) => {
            let middle = held.midpoint(failed);
            let round_to = 10u64.pow(middle.ilog10().saturating_sub(2));
            Some(middle - middle % round_to)
                .filter(|middle| *middle > held && failed as f64 > held as f64 * SEARCH_PRECISION)
        }
        (Some(held), None) => Some(2 * held).filter(|rate| *rate <= MAX_RATE),
        (None, Some(failed)) => Some(failed / 2).filter(|rate| *rate >= MIN_SEARCH_RATE),
        (None, None) => Workload::default().rate,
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
