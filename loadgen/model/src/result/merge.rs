//! Joins the runs of several generators into one. Histograms are added, never averaged, and
//! timelines are lined up by the wall clock, which no latency depends on.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, bail};

use super::{Document, Interval, Latencies, Latency, Measurement, Run, Throughput};
use crate::workload::settings::side_by_side;

/// `documents` holds at least one result, each with the name that messages call it by.
pub fn merge(documents: &[(String, Document)]) -> Result<Document> {
    let mut runs = Vec::new();
    for (name, document) in documents {
        match &document.measurement {
            Measurement::Run(run) => runs.push((name.as_str(), &**run)),
            other => {
                bail!("{name} is the result of a {}, and only runs can be merged", other.kind())
            }
        }
    }
    let mut seen = HashMap::new();
    for (name, run) in &runs {
        if let Some(earlier_name) =
            seen.insert((run.started_at_unix_ms, &run.latency.ack.histogram), name)
        {
            bail!(
                "one run is given twice, as {earlier_name} and as {name}, and would be counted twice"
            );
        }
    }
    let mut merged = documents[0].1.clone();
    merged.machines =
        documents.iter().flat_map(|(_, document)| document.machines.clone()).collect();
    merged.measurement = Measurement::Run(Box::new(merge_runs(&runs)?));
    Ok(merged)
}

fn merge_runs(named: &[(&str, &Run)]) -> Result<Run> {
    let runs: Vec<&Run> = named.iter().map(|(_, run)| *run).collect();
    let mut merged = runs[0].clone();
    merged.started_at_unix_ms = runs.iter().map(|run| run.started_at_unix_ms).min().unwrap_or(0);
    let origin_ms = merged.started_at_unix_ms;
    let offset_seconds = |run: &Run| (run.started_at_unix_ms - origin_ms) as f64 / 1e3;

    let latencies: Vec<_> = runs.iter().map(|run| &run.latency).collect();
    for latency in latencies.iter().flat_map(|latencies| latencies.each()) {
        latency.histogram()?;
    }
    merged.latency =
        Latencies::combine(&latencies, |parts| sum(parts).expect("each was decoded above"));

    let windows = runs
        .iter()
        .map(|run| (offset_seconds(run) + run.workload.warmup.as_secs_f64(), run.measured_seconds));
    merged.measured_seconds = covered_seconds(windows.collect());
    let rate = |of: fn(&Throughput) -> f64| {
        let total: f64 = runs.iter().map(|run| of(&run.throughput) * run.measured_seconds).sum();
        total / merged.measured_seconds.max(f64::MIN_POSITIVE)
    };
    merged.throughput = Throughput {
        produced_records_per_second: rate(|throughput| throughput.produced_records_per_second),
        produced_bytes_per_second: rate(|throughput| throughput.produced_bytes_per_second),
        consumed_records_per_second: rate(|throughput| throughput.consumed_records_per_second),
        consumed_bytes_per_second: rate(|throughput| throughput.consumed_bytes_per_second),
    };

    for run in &runs[1..] {
        merged.sends.add(&run.sends);
        merged.check += run.check;
        merged.generator.thread_load.extend(&run.generator.thread_load);
        merged.generator.was_the_limit |= run.generator.was_the_limit;
        if run.subscriptions.len() > merged.subscriptions.len() {
            merged.subscriptions.clone_from(&run.subscriptions);
        }
    }
    // An interruption excuses unread records, and one generator's must not excuse another's.
    merged.interrupted =
        runs.iter().any(|run| run.interrupted) && runs.iter().all(|run| run.failure().is_none());
    merged.backlog = None;
    merged.rebalances.clear();
    for run in &runs {
        let shifted = run.rebalances.iter().cloned().map(|mut rebalance| {
            rebalance.at_seconds += offset_seconds(run);
            rebalance
        });
        merged.rebalances.extend(shifted);
    }
    merged.rebalances.sort_by(|a, b| a.at_seconds.total_cmp(&b.at_seconds));
    merged.timeline = merge_timelines(&runs, offset_seconds, merged.subscriptions.len())?;
    merged.warnings = warnings(named, merged.measured_seconds);
    Ok(merged)
}

fn sum<'a>(parts: impl IntoIterator<Item = &'a Latency>) -> Result<Latency> {
    let histograms: Vec<_> = parts.into_iter().map(Latency::histogram).collect::<Result<_>>()?;
    Ok(Latency::sum(&histograms))
}

/// The time covered by at least one `(start, length)` window.
fn covered_seconds(mut windows: Vec<(f64, f64)>) -> f64 {
    windows.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut covered, mut reached) = (0.0, 0.0_f64);
    for (start, length) in windows {
        covered += (start + length - start.max(reached)).max(0.0);
        reached = reached.max(start + length);
    }
    covered
}

fn merge_timelines(
    runs: &[&Run],
    offset_seconds: impl Fn(&Run) -> f64,
    subscriptions: usize,
) -> Result<Vec<Interval>> {
    let seconds = runs
        .iter()
        .filter_map(|run| run.timeline.first())
        .map(|first| first.seconds)
        .fold(1e-3, f64::max);
    let mut slots: BTreeMap<u64, Vec<(usize, &Interval)>> = BTreeMap::new();
    for (source, run) in runs.iter().enumerate() {
        for interval in &run.timeline {
            let middle =
                offset_seconds(run) + interval.start_seconds + run.timeline[0].seconds / 2.0;
            slots.entry((middle / seconds) as u64).or_default().push((source, interval));
        }
    }
    let merge_slot = |(slot, parts): (u64, Vec<(usize, &Interval)>)| {
        let total = |of: fn(&Interval) -> u64| {
            parts.iter().map(|(_, part)| of(part)).fold(0, u64::saturating_add)
        };
        // Lag is a level, not a count, so each generator gives only its latest.
        let latest: BTreeMap<_, _> = parts.iter().copied().collect();
        let lag = |index| {
            latest
                .values()
                .filter_map(|part| part.lag.get(index).copied())
                .fold(0, u64::saturating_add)
        };
        Ok(Interval {
            start_seconds: slot as f64 * seconds,
            seconds,
            produced: total(|part| part.produced),
            consumed: total(|part| part.consumed),
            failed: total(|part| part.failed),
            lag: (0..subscriptions).map(lag).collect(),
            ack: sum(parts.iter().map(|(_, part)| &part.ack))?,
            end_to_end: sum(parts.iter().map(|(_, part)| &part.end_to_end))?,
        })
    };
    slots.into_iter().map(merge_slot).collect()
}

fn warnings(named: &[(&str, &Run)], covered_seconds: f64) -> Vec<String> {
    /// Generators started by hand are a little apart; more than this and the load was not joint.
    const MIN_OVERLAP: f64 = 0.8;
    let mut warnings = Vec::new();
    for (name, run) in named {
        warnings.extend(run.warnings.iter().map(|warning| format!("{name}: {warning}")));
    }
    if named.iter().any(|(_, run)| run.measured_seconds < covered_seconds * MIN_OVERLAP) {
        warnings.push(
            "The generators did not all measure at the same time. Throughput is the average over the time that any of them measured."
                .to_owned(),
        );
    }
    let workloads: Vec<_> = named.iter().map(|(_, run)| &run.workload).collect();
    for (setting, values) in side_by_side(&workloads) {
        if values.iter().any(|value| *value != values[0]) {
            warnings.push(format!(
                "The workloads differ in {setting} ({}); the result shows the first.",
                values.join(" / ")
            ));
        }
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_time_counts_once_and_gaps_not_at_all() {
        assert_eq!(covered_seconds(vec![(20.0, 5.0), (0.0, 8.0), (1.0, 8.0), (2.0, 1.0)]), 14.0);
    }
}
