//! Joins the runs of several generators into one. Histograms are added, never averaged, and
//! timelines are lined up by the wall clock, which no latency depends on.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, bail};

use super::{Document, Interval, Latency, Measurement, Run, SlowRecord};
use crate::workload::settings::side_by_side;

/// `documents` holds at least one result, each with the name that messages call it by.
pub fn merge(documents: &[(String, Document)]) -> Result<Document> {
    let mut runs = Vec::new();
    for (name, document) in documents {
        match &document.measurement {
            Measurement::Run(run) if !run.rounds.is_empty() => {
                bail!(
                    "{name} has several rounds; to repeat a load from several machines, use --worker"
                )
            }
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
    let mut run = merge_runs(&runs)?;
    run.warnings.extend(warnings(&runs, run.measured_seconds));
    if documents.iter().any(|(_, document)| document.broker.cluster_id != merged.broker.cluster_id)
    {
        run.warnings.push(
            "The runs were against different clusters; the result names the first.".to_owned(),
        );
    }
    if runs.iter().any(|(_, other)| other.promise() != run.promise()) {
        run.warnings.push(
            "The runs differ in durability, so the result does not say what it was.".to_owned(),
        );
        run.durability = None;
    }
    merged.measurement = Measurement::Run(Box::new(run));
    merged.missed = documents.iter().flat_map(|(_, document)| document.missed.clone()).collect();
    Ok(merged)
}

/// Joins runs that have one round each, and a name for messages.
pub fn merge_runs(named: &[(&str, &Run)]) -> Result<Run> {
    let runs: Vec<&Run> = named.iter().map(|(_, run)| *run).collect();
    let origin_ms = runs.iter().map(|run| run.started_at_unix_ms).min().unwrap_or(0);
    let offset_seconds = |run: &Run| (run.started_at_unix_ms - origin_ms) as f64 / 1e3;
    let measuring_from = |run: &Run| offset_seconds(run) + run.workload.warmup.as_secs_f64();
    let windows = runs.iter().map(|run| (measuring_from(run), run.measured_seconds));
    let mut merged = Run::add_up(&runs, covered_seconds(windows.collect()))?;
    merged.started_at_unix_ms = origin_ms;

    let mut earlier_topics = 0;
    for run in &runs {
        let later_seconds = measuring_from(run) - merged.workload.warmup.as_secs_f64();
        merged.tail.add(&run.tail, |record| SlowRecord {
            due_seconds: record.due_seconds + later_seconds,
            topic: record.topic.saturating_add(earlier_topics),
            ..record
        });
        earlier_topics += run.workload.topics as usize;
        if run.subscriptions.len() > merged.subscriptions.len() {
            merged.subscriptions.clone_from(&run.subscriptions);
        }
    }
    merged.trim_tail();
    // Each generator that watched the brokers saw what all of them caused.
    merged.usage = runs.iter().find_map(|run| run.usage.clone());
    let records = merged.measured_records();
    let is_joint = runs.iter().all(|run| !started_apart(run, merged.measured_seconds));
    merged.usage = merged.usage.filter(|_| is_joint);
    merged.usage.iter_mut().for_each(|usage| usage.count_records(records));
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
    for (name, run) in named {
        merged.warnings.extend(run.warnings.iter().map(|warning| format!("{name}: {warning}")));
    }
    Ok(merged)
}

/// Whether a run measured for too little of the time that any did, for the load to be joint.
fn started_apart(run: &Run, covered_seconds: f64) -> bool {
    /// Generators started by hand are a little apart.
    const MIN_OVERLAP: f64 = 0.8;
    run.measured_seconds < covered_seconds * MIN_OVERLAP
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
            ack: Latency::pool(parts.iter().map(|(_, part)| &part.ack))?,
            end_to_end: Latency::pool(parts.iter().map(|(_, part)| &part.end_to_end))?,
        })
    };
    slots.into_iter().map(merge_slot).collect()
}

fn warnings(named: &[(&str, &Run)], covered_seconds: f64) -> Vec<String> {
    let mut warnings = Vec::new();
    if named.iter().any(|(_, run)| started_apart(run, covered_seconds)) {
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
