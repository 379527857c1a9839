//! Figures against the setting that a sweep changed.

use ringlog_format::units;
use ringlog_loadgen_model::result::{Run, Sweep, SweepPoint};

use super::results::{Named, Side};
use crate::chart::{Axis, Chart, Point, Scale};
use crate::style::{Colour, Stroke};

/// Where the points of sweeps lie along the x axis.
enum Layout<'a> {
    /// At the rates that they offered.
    Load,
    /// At their numbers of shards.
    Shards,
    /// Evenly, in the order of these values.
    Values(Vec<&'a str>),
}

struct Sweeps<'a> {
    all: &'a [Named<'a, Sweep>],
    layout: Layout<'a>,
}

pub fn charts(all: &[Named<Sweep>]) -> Vec<Chart> {
    let sweeps = Sweeps::new(all);
    let (mut charts, latency) =
        (vec![sweeps.throughput()], Side::BOTH.map(|it| sweeps.latency(it)));
    let caption = "Records for each second of the broker's CPU time.";
    let efficiency = sweeps.chart("Records per CPU-second", caption, Axis::count());
    charts.push(sweeps.draw(efficiency, "records", Colour::Broker, Run::records_per_cpu_second));
    let place = if matches!(sweeps.layout, Layout::Load) { 0 } else { charts.len() };
    charts.splice(place..place, latency);

    let data = sweeps.chart("Data rate", "Keys and values acknowledged a second.", Axis::bytes());
    charts.push(sweeps.draw(data, "produced", Colour::Producers, |run| {
        (run.workload.producers > 0).then_some(run.throughput.produced_bytes_per_second)
    }));
    let batching = sweeps.chart("Batching", "Records in the average batch.", Axis::count());
    charts.push(sweeps.draw(batching, "records", Colour::Producers, |run| {
        (run.sends.batches > 0).then(|| run.sends.records_per_batch())
    }));
    charts
}

fn shards(point: &SweepPoint) -> Option<f64> {
    point.value.parse::<u32>().ok().filter(|shards| *shards > 0).map(f64::from)
}

/// The records acknowledged a second, or those read if none were produced.
fn rate(run: &Run) -> Option<f64> {
    (run.measured_seconds > 0.0).then(|| run.measured_records() / run.measured_seconds)
}

impl<'a> Sweeps<'a> {
    fn new(all: &'a [Named<'a, Sweep>]) -> Self {
        let points = || all.iter().flat_map(|sweep| &sweep.result.points);
        let are_of = |setting| all.iter().all(|sweep| sweep.result.setting == setting);
        let layout = if are_of("rate") && points().all(|it| it.run.workload.rate.is_some()) {
            Layout::Load
        } else if are_of("shards") && points().all(|point| shards(point).is_some()) {
            Layout::Shards
        } else {
            let mut values = Vec::new();
            for point in points() {
                if !values.contains(&point.value.as_str()) {
                    values.push(point.value.as_str());
                }
            }
            Layout::Values(values)
        };
        Self { all, layout }
    }

    fn points(&self) -> impl Iterator<Item = &'a SweepPoint> {
        self.all.iter().flat_map(|sweep| &sweep.result.points)
    }

    fn x(&self, point: &SweepPoint) -> f64 {
        let x = match &self.layout {
            Layout::Load => point.run.workload.rate.map(|rate| rate as f64),
            Layout::Shards => shards(point),
            Layout::Values(all) => all.iter().position(|it| *it == point.value).map(|it| it as f64),
        };
        x.expect("the layout was chosen to fit every point")
    }

    /// The places of all points, each once, from left to right.
    fn ticks(&self) -> Vec<(f64, String)> {
        let mut ticks: Vec<_> = self.points().map(|it| (self.x(it), it.value.clone())).collect();
        ticks.sort_by(|a, b| a.0.total_cmp(&b.0));
        ticks.dedup_by_key(|tick| tick.0);
        ticks
    }

    fn reference(&self, y: impl Fn(f64) -> f64) -> Vec<Point> {
        self.ticks().into_iter().map(|(x, _)| Point::exact(x, y(x))).collect()
    }

    fn chart(&self, title: &str, caption: &str, y: Axis) -> Chart {
        let x = match self.layout {
            Layout::Load => {
                Axis::new(Scale::Logarithmic, units::short_count).titled("records a second offered")
            }
            _ => Axis::new(Scale::Labelled(self.ticks()), units::figure)
                .titled(&self.all[0].result.setting),
        };
        Chart::new(title, caption, x, y)
    }

    fn curve(&self, sweep: &Sweep, figure: impl Fn(&Run) -> Option<f64>) -> Vec<Point> {
        let point = |point: &SweepPoint| Point {
            note: point.run.generator.was_the_limit.then(|| "generator-bound".to_owned()),
            ..Point::new(self.x(point), point.run.estimate(&figure))
        };
        sweep.points.iter().map(point).collect()
    }

    fn draw(
        &self,
        mut chart: Chart,
        name: &str,
        colour: Colour,
        figure: fn(&Run) -> Option<f64>,
    ) -> Chart {
        for sweep in self.all {
            chart.add(sweep.only_line(name, colour, self.curve(sweep.result, figure)));
        }
        chart
    }

    fn throughput(&self) -> Chart {
        let (name, colour) = match self.points().all(|it| it.run.workload.producers == 0) {
            true => ("consumed", Colour::Consumers),
            false => ("produced", Colour::Producers),
        };
        let title = if matches!(self.layout, Layout::Shards) { "Scaling" } else { "Throughput" };
        let mut chart =
            self.draw(self.chart(title, "Records a second.", Axis::count()), name, colour, rate);
        match self.layout {
            Layout::Load => chart.add_reference("offered", self.reference(|rate| rate)),
            // At a fixed rate, more shards have no more to do.
            Layout::Shards if self.points().all(|point| point.run.workload.rate.is_none()) => {
                let points = &self.all[0].result.points;
                let fewest = points.iter().min_by(|a, b| self.x(a).total_cmp(&self.x(b)));
                let each = fewest.and_then(|it| Some(it.run.estimate(rate)?.value / self.x(it)));
                let ideal = self.reference(|shards| shards * each.unwrap_or(f64::NAN));
                chart.add_reference(&self.all[0].name("ideal"), ideal);
                chart.caption += " Ideally, each shard does as much as when there are fewest.";
            }
            _ => {}
        }
        chart
    }

    fn latency(&self, side: Side) -> Chart {
        let against = if matches!(self.layout, Layout::Load) { " against load" } else { "" };
        let title = format!("{} latency{against}", side.title());
        let mut chart = self.chart(&title, side.definition(), Axis::latency());
        for sweep in self.all {
            for (stroke, percentile) in Stroke::PERCENTILES.into_iter().take(2) {
                let points =
                    self.curve(sweep.result, |run| side.latency(run).percentile_us(percentile));
                chart.add(sweep.line(percentile, side.colour(), stroke, points));
            }
        }
        let p99_us = |sweep: &Named<Sweep>| Some(sweep.result.target.as_ref()?.p99_us);
        if let Some(most_us) = p99_us(&self.all[0])
            && self.all.iter().all(|sweep| p99_us(sweep) == Some(most_us))
            && side == Side::common(self.points().map(|point| &point.run))
        {
            chart.add_reference("p99 to hold", self.reference(|_| most_us));
        }
        chart
    }
}
