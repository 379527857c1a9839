//! The named figures of a result, which comparisons and thresholds go by.

use ringlog_format::units;
use serde::{Deserialize, Serialize};

use super::{Fetches, Latency, Measurement, Run};
use crate::statistics::Estimate;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    RecordsPerSecond,
    RecordsPerCpuSecond,
    Microseconds,
    Bytes,
}

impl Unit {
    pub fn is_better_higher(self) -> bool {
        matches!(self, Self::RecordsPerSecond | Self::RecordsPerCpuSecond)
    }

    /// A value as a table shows it, under a [`Figure::label`].
    pub fn show(self, value: f64) -> String {
        if self == Self::Bytes { units::size(value) } else { units::figure(value) }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Figure {
    /// The value of a sweep or the size of a log that it belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub point: Option<String>,
    pub name: String,
    pub unit: Unit,
    #[serde(flatten)]
    pub estimate: Estimate,
    /// Its value in each round.
    pub rounds: Vec<f64>,
}

impl Figure {
    pub fn label(&self) -> String {
        let point = self.point.as_ref().map(|point| format!("{point}: ")).unwrap_or_default();
        let unit = match self.unit {
            Unit::RecordsPerSecond => " (records/s)",
            Unit::Microseconds => " (µs)",
            Unit::RecordsPerCpuSecond | Unit::Bytes => "",
        };
        format!("{point}{}{unit}", self.name)
    }
}

/// The percentiles of each point of a sweep or a lookup.
const BRIEF: &[&str] = &["p50", "p99"];

impl Unit {
    /// That of the figures with this name, if there can be any.
    pub fn of(name: &str) -> Option<Self> {
        let is_timed = |(what, part): (&str, &str)| match what {
            "ack" | "end-to-end" => Latency::PERCENTILE_NAMES.contains(&part),
            "fetch" | "cold-fetch" => BRIEF.contains(&part) || part == "cpu",
            _ => name == "rebalance.max",
        };
        match name {
            "produced" | "consumed" | "highest-rate" => Some(Self::RecordsPerSecond),
            "records-per-cpu-second" => Some(Self::RecordsPerCpuSecond),
            "broker-memory" => Some(Self::Bytes),
            _ => name.split_once('.').is_some_and(is_timed).then_some(Self::Microseconds),
        }
    }
}

impl Run {
    pub fn figures(&self) -> Vec<Figure> {
        let mut figures = Figures::default();
        figures.run(self, &Latency::PERCENTILE_NAMES);
        figures.list
    }
}

impl Measurement {
    pub fn figures(&self) -> Vec<Figure> {
        let mut figures = Figures::default();
        match self {
            Self::Run(run) => return run.figures(),
            Self::Sweep(sweep) => {
                if let Some(target) = &sweep.target {
                    figures.push("highest-rate", target.samples());
                }
                for point in &sweep.points {
                    figures.point = Some(point.value.clone());
                    figures.run(&point.run, BRIEF);
                }
            }
            Self::Lookup(lookup) => {
                for point in &lookup.points {
                    figures.point = Some(units::size(point.log_bytes as f64));
                    figures.fetches("fetch", &point.cached);
                    point.cold.iter().for_each(|cold| figures.fetches("cold-fetch", cold));
                }
            }
        }
        figures.list
    }
}

#[derive(Default)]
struct Figures {
    point: Option<String>,
    list: Vec<Figure>,
}

impl Figures {
    fn push(&mut self, name: &str, rounds: Vec<f64>) {
        if !rounds.is_empty() {
            let unit = Unit::of(name).expect("every figure has a unit");
            let (point, estimate) = (self.point.clone(), Estimate::of(&rounds));
            self.list.push(Figure { point, name: name.to_owned(), unit, estimate, rounds });
        }
    }

    fn run(&mut self, run: &Run, percentiles: &[&str]) {
        let mut push = |name, of: fn(&Run) -> Option<f64>| self.push(name, run.samples(of));
        push("produced", |run| {
            (run.workload.producers > 0).then_some(run.throughput.produced_records_per_second)
        });
        push("consumed", |run| {
            (!run.subscriptions.is_empty()).then_some(run.throughput.consumed_records_per_second)
        });
        push("records-per-cpu-second", Run::records_per_cpu_second);
        push("broker-memory", |run| Some(run.usage.as_ref()?.peak_memory_bytes? as f64));
        self.latency("ack", percentiles, |at| run.samples(|it| it.latency.ack.percentile_us(at)));
        self.latency("end-to-end", percentiles, |at| {
            run.samples(|it| it.latency.end_to_end.percentile_us(at))
        });
        let pause = |run: &Run| run.rebalances.iter().map(|it| it.pause_us).reduce(f64::max);
        self.push("rebalance.max", run.samples(pause));
    }

    fn fetches(&mut self, name: &str, fetches: &Fetches) {
        let rounds = || fetches.each_round().iter();
        self.latency(name, BRIEF, |at| {
            rounds().filter_map(|it| it.latency.percentile_us(at)).collect()
        });
        let cpu_us = rounds().filter_map(|it| it.cpu_us).collect();
        self.push(&format!("{name}.cpu"), cpu_us);
    }

    fn latency(&mut self, name: &str, percentiles: &[&str], samples: impl Fn(&str) -> Vec<f64>) {
        for percentile in percentiles {
            self.push(&format!("{name}.{percentile}"), samples(percentile));
        }
    }
}
