//! What the clients saw over time: latency, throughput and lag.

use ringlog_loadgen_model::result::{Interval, Run};

use super::clock::{Clock, Stretch};
use super::results::{Named, Side};
use crate::chart::{Axis, Chart, Point};
use crate::style::{Colour, Stroke};

/// With more subscriptions than this, only the one furthest behind is drawn.
const MAX_LAG_LINES: usize = 8;

pub fn latency(runs: &[Named<Run>]) -> Vec<Chart> {
    let clock = Clock::new::<Interval>(runs);
    let chart = |side: Side| {
        let title = format!("{} latency over time", side.title());
        let caption = "Of the records completed in each interval, from their due time.";
        let mut chart = clock.chart(runs, &title, caption, Axis::latency());
        for run in runs {
            let shown = if run.is_alone() { 3 } else { 2 };
            for (stroke, percentile) in Stroke::PERCENTILES.into_iter().take(shown) {
                let points = clock.latency_curve(run.result, side, percentile);
                chart.add(run.line(percentile, side.colour(), stroke, points));
            }
        }
        chart
    };
    Side::BOTH.map(chart).into()
}

/// One run's rates share a chart. With several runs, colours are taken, and each rate has its own.
pub fn throughput(runs: &[Named<Run>]) -> Vec<Chart> {
    type Rate = (&'static str, Colour, fn(&Interval) -> u64, fn(&Run) -> bool);
    const RATES: [Rate; 3] = [
        ("produced", Colour::Producers, |it| it.produced, |run| run.workload.producers > 0),
        ("consumed", Colour::Consumers, |it| it.consumed, |run| !run.subscriptions.is_empty()),
        ("failed", Colour::Failures, |it| it.failed, |run| run.sends.failed_share() > 0.0),
    ];
    let clock = Clock::new::<Interval>(runs);
    let chart = |title: &str, rates: &[Rate]| {
        let mut chart = clock.chart(runs, title, "Records a second.", Axis::count());
        for (name, colour, count, applies) in rates {
            for run in runs.iter().filter(|run| applies(run.result)) {
                let points = clock.curve(run.result, |round, intervals: &[Interval]| {
                    // Its last interval is only partly filled, and would draw a cliff.
                    let whole = || intervals.iter().filter(|it| !is_cut_short(round, it));
                    let seconds: f64 = whole().map(|it| it.seconds).sum();
                    (seconds > 0.0)
                        .then(|| whole().map(|it| count(it) as f64).sum::<f64>() / seconds)
                });
                chart.add(run.only_line(name, *colour, points));
            }
        }
        chart
    };
    let mut charts = match runs {
        [_] => vec![chart("Throughput over time", &RATES)],
        _ => RATES.map(|rate| chart(&format!("Records {} over time", rate.0), &[rate])).into(),
    };
    let schedule = |run: &Named<Run>| {
        let workload = &run.result.workload;
        (workload.rate, workload.ramp_to, workload.burst, workload.duration, workload.count)
    };
    if runs.iter().all(|run| schedule(run) == schedule(&runs[0])) {
        let (name, points) = offered(clock, runs[0].result);
        charts[0].add_reference(name, points);
    }
    charts
}

fn is_cut_short(round: &Run, interval: &Interval) -> bool {
    let end_seconds = interval.middle_seconds(round) + interval.seconds * 0.45;
    end_seconds > round.measured_seconds
        && Interval::of(round).last().is_some_and(|last| std::ptr::eq(last, interval))
}

/// The rate that the schedule asked for.
fn offered(clock: Clock, run: &Run) -> (&'static str, Vec<Point>) {
    let workload = &run.workload;
    let name = if workload.burst.is_some() { "offered, on average" } else { "offered" };
    let (Some(rate), Some(mean), 1..) = (workload.rate, workload.mean_rate(), workload.producers)
    else {
        return (name, Vec::new());
    };
    let planned = workload.count.map_or(workload.duration.as_secs_f64(), |it| it as f64 / mean);
    let (first, last) = (rate as f64, workload.ramp_to.unwrap_or(rate) as f64);
    let measured = run.each_round().iter().map(|it| it.measured_seconds).fold(0.0, f64::max);
    let point = |x: f64| Point::exact(x, first + (last - first) * (x / planned).min(1.0));
    (name, clock.slots().take_while(|x| *x < measured).map(point).collect())
}

pub fn lag(runs: &[Named<Run>]) -> Chart {
    let clock = Clock::new::<Interval>(runs);
    let caption = "Records acknowledged but not yet read.";
    let mut chart = clock.chart(runs, "Consumer lag over time", caption, Axis::count());
    for run in runs.iter().filter(|run| run.result.workload.producers > 0) {
        let highest = |lag: &dyn Fn(&Interval) -> Option<u64>| {
            clock.curve(run.result, |_, all: &[Interval]| {
                Some(all.iter().filter_map(lag).max()? as f64)
            })
        };
        let names = &run.result.subscriptions;
        if run.is_alone() && names.len() <= MAX_LAG_LINES {
            for (index, name) in names.iter().enumerate() {
                let points = highest(&|it| it.lag.get(index).copied());
                chart.add(run.only_line(name, Colour::Consumers, points));
            }
        } else {
            let points = highest(&|it| it.lag.iter().max().copied());
            chart.add(run.only_line("furthest behind", Colour::Consumers, points));
        }
    }
    chart
}
