//! Results side by side: their figures as ratios to the first, the ways in which their workloads
//! differ, and the regressions that a threshold forbids.

use std::collections::HashMap;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use ringlog_format::units;

use super::table::{Cell, Highlight, Table};
use ringlog_loadgen_model::result::{Document, Latency, Measurement, Run};
use ringlog_loadgen_model::workload::settings::side_by_side;

/// Ratios closer to one than this are within the noise of most runs, and are not coloured.
const NOISE: f64 = 0.05;
/// What a threshold with no metric applies to. Higher percentiles are too noisy to fail a build.
const DEFAULT_METRICS: [&str; 9] = [
    "produced",
    "consumed",
    "ack.p50",
    "ack.p99",
    "end-to-end.p50",
    "end-to-end.p99",
    "highest-rate",
    "fetch.p50",
    "fetch.p99",
];

/// One figure of a result.
struct Metric {
    /// The sweep value or log size that it belongs to, if any.
    point: String,
    name: String,
    value: f64,
    /// Rates are better when higher; the others are times in microseconds.
    is_rate: bool,
}

impl Metric {
    fn label(&self) -> String {
        let unit = if self.is_rate { "records/s" } else { "µs" };
        format!("{}{} ({unit})", self.point, self.name)
    }

    /// By what share `value` is worse than this; negative if it is better.
    fn regression(&self, value: f64) -> f64 {
        match (value - self.value, self.is_rate) {
            (0.0, _) => 0.0,
            (change, true) => -change / self.value,
            (change, false) => change / self.value,
        }
    }
}

#[derive(Default)]
struct Metrics {
    point: String,
    list: Vec<Metric>,
}

impl Metrics {
    fn of(measurement: &Measurement) -> Vec<Metric> {
        const BRIEF: &[&str] = &["p50", "p99"];
        let mut metrics = Self::default();
        match measurement {
            Measurement::Run(run) => metrics.run(run, &Latency::PERCENTILE_NAMES),
            Measurement::Sweep(sweep) => {
                if let Some(target) = &sweep.target {
                    metrics.push("highest-rate", target.highest_rate.unwrap_or(0) as f64, true);
                }
                for point in &sweep.points {
                    metrics.point = format!("{}: ", point.value);
                    metrics.run(&point.run, BRIEF);
                }
            }
            Measurement::Lookup(lookup) => {
                for point in &lookup.points {
                    metrics.point = format!("{}: ", units::size(point.log_bytes as f64));
                    metrics.latency("fetch", &point.cached.latency, BRIEF);
                }
            }
        }
        metrics.list
    }

    fn push(&mut self, name: &str, value: f64, is_rate: bool) {
        self.list.push(Metric { point: self.point.clone(), name: name.to_owned(), value, is_rate });
    }

    fn run(&mut self, run: &Run, percentiles: &[&str]) {
        self.push("produced", run.throughput.produced_records_per_second, true);
        if !run.subscriptions.is_empty() {
            self.push("consumed", run.throughput.consumed_records_per_second, true);
        }
        self.latency("ack", &run.latency.ack, percentiles);
        self.latency("end-to-end", &run.latency.end_to_end, percentiles);
        if let Some(pause_us) =
            run.rebalances.iter().map(|rebalance| rebalance.pause_us).reduce(f64::max)
        {
            self.push("rebalance.max", pause_us, false);
        }
    }

    fn latency(&mut self, name: &str, latency: &Latency, percentiles: &[&str]) {
        for (percentile, value_us) in Latency::PERCENTILE_NAMES.iter().zip(latency.percentiles_us())
        {
            if latency.count > 0 && percentiles.contains(percentile) {
                self.push(&format!("{name}.{percentile}"), value_us, false);
            }
        }
    }
}

/// How much worse than the baseline a metric, or each of the usual ones, may be.
#[derive(Clone, Debug)]
pub struct Threshold {
    metric: Option<String>,
    share: f64,
}

impl FromStr for Threshold {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (metric, share) =
            text.split_once('=').map_or((None, text), |(metric, share)| (Some(metric), share));
        let share = match share.trim().strip_suffix('%') {
            Some(percent) => percent.trim().parse::<f64>().ok().map(|percent| percent / 100.0),
            None => units::parse_fraction(share).ok(),
        };
        Ok(Self {
            metric: metric.map(|metric| metric.trim().to_lowercase().replace('_', "-")),
            share: share
                .filter(|share| *share >= 0.0)
                .context("write it like 10% or ack.p99=25%")?,
        })
    }
}

/// Two or more results of one kind; the first is the baseline.
pub struct Comparison<'a> {
    pub results: &'a [(String, Document)],
    pub table: Table,
    pub warnings: Vec<String>,
    /// Empty unless there are thresholds.
    pub regressions: Vec<String>,
}

impl<'a> Comparison<'a> {
    pub fn new(results: &'a [(String, Document)], thresholds: &[Threshold]) -> Result<Self> {
        let ((baseline_name, baseline), others) =
            results.split_first().context("there is nothing to compare")?;
        for (name, other) in others {
            let [first, second] = [baseline, other].map(|document| document.measurement.kind());
            ensure!(
                first == second,
                "{baseline_name} is the result of a {first}, but {name} of a {second}"
            );
        }
        let metrics = Metrics::of(&baseline.measurement);
        for wanted in thresholds.iter().filter_map(|threshold| threshold.metric.as_ref()) {
            let names: std::collections::BTreeSet<_> =
                metrics.iter().map(|metric| metric.name.as_str()).collect();
            let known = Vec::from_iter(names.iter().copied()).join(", ");
            ensure!(
                names.contains(wanted.as_str()),
                "{baseline_name} has no metric {wanted:?}; it has {known}"
            );
        }
        let values = |document: &Document| -> HashMap<_, _> {
            Metrics::of(&document.measurement)
                .into_iter()
                .map(|metric| (metric.label(), metric.value))
                .collect()
        };
        let others: Vec<_> =
            others.iter().map(|(name, document)| (name, values(document))).collect();

        let columns = others.iter().flat_map(|(name, _)| [name.as_str(), "ratio"]);
        let mut table = Table::new("Metric", [baseline_name.as_str()].into_iter().chain(columns));
        let mut regressions = Vec::new();
        // Two searches for the highest rate try different rates, and only their answers compare.
        let is_search =
            matches!(&baseline.measurement, Measurement::Sweep(sweep) if sweep.target.is_some());
        for metric in &metrics {
            let (label, allowed) = (metric.label(), allowed_share(thresholds, &metric.name));
            let mut cells = vec![Cell::from(units::figure(metric.value))];
            for (name, values) in &others {
                let value = values.get(&label).copied();
                cells.extend(value.map_or_else(
                    || ["-".into(), "-".into()],
                    |value| value_and_ratio(metric, value),
                ));
                match (value.map(|value| metric.regression(value)), allowed) {
                    (Some(worse), Some(allowed)) if worse > allowed => regressions.push(format!(
                        "{name}: {label} is {} worse than in {baseline_name}, and {} is allowed.",
                        units::percent(worse),
                        units::percent(allowed)
                    )),
                    (None, Some(_)) if !is_search => {
                        regressions.push(format!("{name}: {label} was not measured."))
                    }
                    _ => {}
                }
            }
            table.push(label, cells);
        }
        let mut warnings = differences(results);
        for (index, (name, document)) in results.iter().enumerate() {
            warnings.extend(
                document.measurement.warnings().iter().map(|warning| format!("{name}: {warning}")),
            );
            let failure =
                document.measurement.failure().map(|failure| format!("{name}: {failure}."));
            if index == 0 || thresholds.is_empty() {
                warnings.extend(failure);
                continue;
            }
            let gap = incompleteness(&document.measurement, &baseline.measurement);
            regressions.extend(failure.or(gap.map(|gap| format!("{name}: {gap}."))));
        }
        Ok(Self { results, table, warnings, regressions })
    }
}

/// Why good figures would prove nothing. Records that were never acknowledged are in none of them.
fn incompleteness(measurement: &Measurement, baseline: &Measurement) -> Option<String> {
    if measurement.runs().iter().any(|run| run.interrupted) {
        return Some("it was interrupted".to_owned());
    }
    // Sweeps overload a broker on purpose.
    let (Measurement::Run(run), Measurement::Run(baseline)) = (measurement, baseline) else {
        return None;
    };
    let missing = run.sends.unacknowledged();
    (missing > 0 && baseline.sends.unacknowledged() == 0).then(|| {
        format!(
            "{} records were not acknowledged, and in the baseline all were",
            units::count(missing)
        )
    })
}

/// A threshold that names the metric wins over one that does not.
fn allowed_share(thresholds: &[Threshold], metric: &str) -> Option<f64> {
    let last_for = |name| thresholds.iter().rfind(|threshold| threshold.metric.as_deref() == name);
    let threshold = last_for(Some(metric))
        .or_else(|| last_for(None).filter(|_| DEFAULT_METRICS.contains(&metric)));
    threshold.map(|threshold| threshold.share)
}

fn value_and_ratio(baseline: &Metric, value: f64) -> [Cell; 2] {
    let highlight = match baseline.regression(value) {
        worse if worse > NOISE => Highlight::Bad,
        worse if worse < -NOISE => Highlight::Good,
        _ => Highlight::Plain,
    };
    let text = match value / baseline.value {
        ratio if !ratio.is_finite() => "-".to_owned(),
        ratio if ratio < 0.1 => format!("{ratio:.3}×"),
        ratio if ratio < 10.0 => format!("{ratio:.2}×"),
        ratio => format!("{}×", units::figure(ratio)),
    };
    [units::figure(value).into(), Cell { text, highlight }]
}

/// The settings of each result, with those that a sweep varies shown as such.
pub fn settings(documents: &[&Document]) -> Vec<(&'static str, Vec<String>)> {
    let first_runs: Option<Vec<_>> =
        documents.iter().map(|document| document.measurement.runs().first().copied()).collect();
    let workloads: Vec<_> =
        first_runs.unwrap_or_default().into_iter().map(|run| &run.workload).collect();
    let mut rows = side_by_side(&workloads);
    let mut record_sizes = Vec::new();
    for (column, document) in documents.iter().enumerate() {
        match &document.measurement {
            Measurement::Sweep(sweep) => {
                if let Some((_, values)) = rows.iter_mut().find(|(name, _)| *name == sweep.setting)
                {
                    values[column] = "varied".to_owned();
                }
            }
            Measurement::Lookup(lookup) => {
                record_sizes.push(units::exact_size(lookup.record_bytes))
            }
            Measurement::Run(_) => {}
        }
    }
    if !record_sizes.is_empty() {
        rows.push(("record-size", record_sizes));
    }
    if documents.iter().any(|document| document.machines.len() > 1) {
        rows.push((
            "generators",
            documents.iter().map(|document| document.machines.len().to_string()).collect(),
        ));
    }
    rows
}

fn differences(results: &[(String, Document)]) -> Vec<String> {
    let documents: Vec<_> = results.iter().map(|(_, document)| document).collect();
    let differs = |values: &Vec<String>| values.iter().any(|value| *value != values[0]);
    let mut warnings = Vec::new();
    for (setting, values) in settings(&documents).into_iter().filter(|(_, values)| differs(values))
    {
        let values: Vec<_> = results
            .iter()
            .zip(values)
            .map(|((name, _), value)| format!("{value} in {name}"))
            .collect();
        warnings.push(format!("The workloads differ in {setting}: {}.", values.join(", ")));
    }
    let hardware = |document: &&Document| {
        document.machines.first().map(|machine| format!("{} × {}", machine.cpus, machine.cpu))
    };
    if differs(&documents.iter().filter_map(hardware).collect()) {
        warnings.push("The generators ran on different CPUs.".to_owned());
    }
    if documents.iter().any(|document| document.broker.temporary != documents[0].broker.temporary) {
        warnings.push(
            "Only some of the brokers were temporary ones, which share the generator's process \
             and take half of its CPUs."
                .to_owned(),
        );
    }
    warnings
}
