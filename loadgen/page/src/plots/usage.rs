//! What the brokers used over time.

use ringlog_format::units;
use ringlog_loadgen_model::result::{Run, UsageSample};

use super::clock::Clock;
use super::results::Named;
use crate::chart::{Axis, Chart, Scale, Width};
use crate::style::Colour;

pub fn charts(runs: &[Named<Run>]) -> Vec<Chart> {
    let clock = Clock::new::<UsageSample>(runs);
    let chart = |title, caption, name, y, figure: fn(&[UsageSample]) -> Option<f64>| {
        let mut chart = Chart { width: Width::Third, ..clock.chart(runs, title, caption, y) };
        for run in runs {
            let points = clock.curve(run.result, |_, samples| figure(samples));
            chart.add(run.only_line(name, Colour::Broker, points));
        }
        chart
    };
    let share = Axis::new(Scale::Linear, units::percent);
    vec![
        chart("Broker CPU over time", "100% is one core.", "CPU", share, |samples| {
            per_second(samples, |it| it.cpu_seconds)
        }),
        chart("Broker memory over time", "Resident.", "memory", Axis::bytes(), |samples| {
            Some(samples.iter().filter_map(|it| it.memory_bytes).max()? as f64)
        }),
        chart(
            "Disk writes over time",
            "Bytes a second, by anything on its disks.",
            "written",
            Axis::bytes(),
            |samples| per_second(samples, |it| Some(it.disk_written_bytes? as f64)),
        ),
    ]
}

fn per_second(samples: &[UsageSample], amount: fn(&UsageSample) -> Option<f64>) -> Option<f64> {
    let seconds: f64 = samples.iter().map(|sample| sample.seconds).sum();
    Some(samples.iter().map(amount).sum::<Option<f64>>()? / seconds)
}
