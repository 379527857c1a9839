//! Where the tail came from: the slowest records, and Ringlog's own stages beside the client's wait.

use ringlog_format::units;
use ringlog_loadgen_model::result::{
    Interval, MAX_SLOW_RECORDS, Run, SlowRecord, StageSample, Stages, UsageSample,
};

use super::clock::Clock;
use super::results::{Named, Side};
use crate::chart::{Axis, Chart, Dot, Marks, share_scale};
use crate::style::{Colour, Stroke};

/// Ringlog has fewer. This bounds the page for a file that says otherwise.
const MAX_STAGES: usize = 12;

/// For one run, a chart for each side. For several, one for each run.
pub fn slow_records(runs: &[Named<Run>]) -> Vec<Chart> {
    let clock = Clock::new::<Interval>(runs);
    let sides = match runs {
        [_] => &[Side::Ack, Side::EndToEnd][..],
        _ if runs.iter().all(|run| run.result.tail.ack.is_empty()) => &[Side::EndToEnd],
        _ => &[Side::Ack],
    };
    let mut charts = Vec::new();
    for side in sides {
        for run in runs {
            let (title, caption) = match side {
                Side::Ack => ("Slowest acks", "At their due time, by the stage that took longest."),
                Side::EndToEnd => ("Slowest records, end to end", "At their due time."),
            };
            let records = side.slow_records(run.result).iter().take(MAX_SLOW_RECORDS);
            let dots = records.map(|record| dot(run, *side, record)).collect();
            let chart =
                clock.chart(std::slice::from_ref(run), &run.name(title), caption, Axis::latency());
            charts.push(Chart { marks: Marks::Dots(dots), x: clock.instants(), ..chart });
        }
    }
    share_scale("slow records", charts)
}

fn dot(run: &Named<Run>, side: Side, record: &SlowRecord) -> Dot {
    let mut details = vec![(None, "partition".to_owned(), record.partition.to_string())];
    for (name, index, is_one_of_several) in [
        ("topic", record.topic, record.topic > 0 || run.result.workload.topics > 1),
        ("round", record.round, !run.result.rounds.is_empty()),
    ] {
        if is_one_of_several {
            details.push((None, name.to_owned(), index.saturating_add(1).to_string()));
        }
    }
    let (mut colour, mut kind) = (run.colour(side.colour()), side.name().to_owned());
    let mut longest_us = f64::MIN;
    let times_us = record.stages.into_iter().flat_map(Stages::each_us);
    for ((stage, name), time_us) in Colour::STAGES.into_iter().zip(Stages::NAMES).zip(times_us) {
        details.push((Some(stage), name.to_owned(), units::microseconds(time_us)));
        if time_us > longest_us {
            (longest_us, colour, kind) = (time_us, stage, name.to_owned());
        }
    }
    Dot { x: record.due_seconds, y: record.latency_us, colour, kind, details }
}

/// A small chart for each stage. One run's ack latency is in all of them, so that the stage that
/// moves with it stands out.
pub fn stages(runs: &[Named<Run>]) -> Vec<Chart> {
    let clock = Clock::new::<UsageSample>(runs);
    let mut names: Vec<&str> = Vec::new();
    for stage in runs.iter().flat_map(|run| &run.result.usage).flat_map(|usage| &usage.stages) {
        if names.len() < MAX_STAGES && !names.contains(&stage.name.as_str()) {
            names.push(&stage.name);
        }
    }
    let ack = match runs {
        [run] if !names.is_empty() => clock.latency_curve(run.result, Side::Ack, "p99"),
        _ => Vec::new(),
    };
    let chart = |name: &str| {
        let mut chart = clock.chart(runs, &format!("In Ringlog: {name}"), "", Axis::latency());
        for run in runs {
            // Percentiles cannot be added up, so a slot of several samples shows their highest.
            let highest = |of: fn(&StageSample) -> f64| {
                clock.curve(run.result, |_, samples: &[UsageSample]| {
                    samples.iter().filter_map(|it| it.stages.get(name)).map(of).reduce(f64::max)
                })
            };
            chart.add(run.line("p99", Colour::Broker, Stroke::Main, highest(|it| it.p99_us)));
            if run.is_alone() && !chart.is_empty() {
                chart.add(run.line(
                    "max",
                    Colour::Broker,
                    Stroke::Maximum,
                    highest(|it| it.max_us),
                ));
                chart.add(run.only_line("client's ack p99", Colour::Producers, ack.clone()));
            }
        }
        chart
    };
    share_scale("stages", names.into_iter().map(chart).collect())
}
