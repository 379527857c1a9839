//! The cost of a fetch against the size of the log, cached and cold.

use std::collections::BTreeMap;

use ringlog_format::units;
use ringlog_loadgen_model::result::{Fetches, Lookup, LookupPoint};
use ringlog_loadgen_model::statistics::Estimate;

use super::results::Named;
use crate::chart::{Axis, Chart, Point, Scale};
use crate::style::{Colour, Stroke};

type State = (&'static str, &'static str, fn(&LookupPoint) -> Option<&Fetches>);

fn states(lookups: &[Named<Lookup>]) -> [State; 2] {
    let (name, caption) = match lookups.iter().any(|lookup| lookup.result.cold_indexes_cached) {
        true => ("half-cold", "With the log only on the disk, but not every index."),
        false => ("cold", "With the log only on the disk."),
    };
    [
        ("cached", "With the log in the page cache.", |point| Some(&point.cached)),
        (name, caption, |point| point.cold.as_ref()),
    ]
}

/// The scales start at zero, so that a line looks flat only if it is.
pub fn charts(lookups: &[Named<Lookup>]) -> Vec<Chart> {
    let chart = |title: String, caption| {
        Chart::new(&title, caption, sizes(lookups), Axis::new(Scale::Linear, units::microseconds))
    };
    let cpu = states(lookups).map(|(state, caption, fetches)| {
        let mut chart = chart(format!("Broker CPU for each lookup, {state}"), caption);
        for lookup in lookups {
            let points = curve(lookup, fetches, |round| round.cpu_us);
            chart.add(lookup.only_line("CPU time", Colour::Broker, points));
        }
        chart
    });
    let latency = states(lookups).map(|(state, caption, fetches)| {
        let mut chart = chart(format!("Fetch latency, {state}"), caption);
        for lookup in lookups {
            for (stroke, percentile) in Stroke::PERCENTILES.into_iter().take(2) {
                let points =
                    curve(lookup, fetches, |round| round.latency.percentile_us(percentile));
                chart.add(lookup.line(percentile, Colour::Consumers, stroke, points));
            }
        }
        chart
    });
    cpu.into_iter().chain(latency).collect()
}

fn x(log_bytes: u64) -> f64 {
    (log_bytes.max(1) as f64).log2()
}

fn segments(point: &LookupPoint) -> Option<String> {
    point.segments.map(units::count)
}

/// A size also shows its number of segments, if all results agree on it.
fn sizes(lookups: &[Named<Lookup>]) -> Axis {
    let mut sizes = BTreeMap::new();
    for point in lookups.iter().flat_map(|lookup| &lookup.result.points) {
        let known = sizes.entry(point.log_bytes).or_insert(segments(point));
        known.take_if(|known| Some(&*known) != segments(point).as_ref());
    }
    let title = match sizes.values().any(Option::is_some) {
        true => "size of the log, and its segments",
        false => "size of the log",
    };
    let tick = |(bytes, segments): (u64, Option<String>)| {
        let second_line = segments.map(|count| format!("\n{count}")).unwrap_or_default();
        (x(bytes), units::size(bytes as f64) + &second_line)
    };
    Axis::new(Scale::Labelled(sizes.into_iter().map(tick).collect()), units::figure).titled(title)
}

fn curve(
    lookup: &Named<Lookup>,
    fetches: fn(&LookupPoint) -> Option<&Fetches>,
    figure: impl Fn(&Fetches) -> Option<f64>,
) -> Vec<Point> {
    let point = |point: &LookupPoint| {
        let rounds = fetches(point).into_iter().flat_map(Fetches::each_round);
        let samples: Vec<_> = rounds.filter_map(&figure).collect();
        Point {
            x: x(point.log_bytes),
            y: (!samples.is_empty()).then(|| Estimate::of(&samples)),
            note: point.segments.map(|count| units::counted(count as usize, "segment")),
        }
    };
    lookup.result.points.iter().map(point).collect()
}
