//! The charts for each kind of result. With one result, colours tell its measures apart; with
//! several, each result keeps one colour throughout the page.

use anyhow::Result;
use ringlog_format::units;

use super::axis::{Axis, Scale};
use super::chart::Stroke::{Dashed, Solid};
use super::chart::{Band, Chart, Stroke};
use ringlog_loadgen_model::result::{Interval, Latency, Lookup, Run, Sweep};

/// Points for each nine of the percentile plot.
const POINTS_PER_NINE: f64 = 24.0;
/// With more subscriptions than this, only the one furthest behind is drawn.
const MAX_LAG_LINES: usize = 8;

/// Results of one kind, each with its name.
pub type Named<'a, T> = [(&'a str, &'a T)];

/// Names and colours the lines of one result.
#[derive(Clone, Copy)]
struct SeriesStyle<'a> {
    /// The result's place and name, if there are several.
    among: Option<(usize, &'a str)>,
}

impl SeriesStyle<'_> {
    fn draw(
        self,
        chart: &mut Chart,
        measure: &str,
        colour: usize,
        stroke: Stroke,
        points: Vec<(f64, f64)>,
    ) {
        match self.among {
            Some((place, name)) if measure.is_empty() => {
                chart.line(name.to_owned(), place, stroke, points)
            }
            Some((place, name)) => chart.line(format!("{name}, {measure}"), place, stroke, points),
            None => chart.line(measure.to_owned(), colour, stroke, points),
        }
    }
}

fn series_styles<'a, T>(
    results: &'a Named<'a, T>,
) -> impl Iterator<Item = (SeriesStyle<'a>, &'a T)> {
    let style = |place, name| SeriesStyle { among: (results.len() > 1).then_some((place, name)) };
    results.iter().enumerate().map(move |(place, (name, result))| (style(place, *name), *result))
}

fn latency_axis(scale: Scale) -> Axis {
    Axis::new("", scale, units::microseconds)
}

fn count_axis() -> Axis {
    Axis::new("", Scale::Whole, units::short_count)
}

fn labelled_axis(title: &str, ticks: impl IntoIterator<Item = (f64, String)>) -> Axis {
    Axis::new(title, Scale::Labelled(ticks.into_iter().collect()), units::figure)
}

/// A figure of a latency, or a break in the line if nothing was timed.
fn timed(latency: &Latency, value_us: f64) -> f64 {
    if latency.count == 0 { f64::NAN } else { value_us }
}

pub fn runs(runs: &Named<Run>) -> Result<Vec<Chart>> {
    let mut charts = percentiles(runs)?;
    charts.extend(over_time(runs));
    Ok(charts)
}

/// Latency against the number of nines, as far as the count of records supports.
fn percentile_curve(latency: &Latency) -> Result<Vec<(f64, f64)>> {
    let histogram = latency.histogram()?;
    if histogram.is_empty() {
        return Ok(Vec::new());
    }
    let steps = ((histogram.len() as f64).log10() * POINTS_PER_NINE).ceil() as u32 + 1;
    let point = |step| {
        let nines = f64::from(step) / POINTS_PER_NINE;
        (nines, histogram.value_at_quantile(1.0 - 0.1f64.powf(nines)) as f64 / 1e3)
    };
    Ok((0..=steps).map(point).collect())
}

fn percentiles(runs: &Named<Run>) -> Result<Vec<Chart>> {
    let most = runs
        .iter()
        .map(|(_, run)| run.latency.ack.count.max(run.latency.end_to_end.count))
        .max()
        .unwrap_or(0);
    let chart = |title, caption| {
        let nines = (1..=most.max(10).ilog10()).map(|nines| {
            let decimals = nines.saturating_sub(2) as usize;
            (f64::from(nines), format!("{:.decimals$}%", 100.0 - 100.0 * 0.1f64.powi(nines as i32)))
        });
        let ticks = [(0.0, "0%".to_owned()), (2f64.log10(), "50%".to_owned())];
        let x = labelled_axis("percentile", ticks.into_iter().chain(nines));
        Chart { is_wide: true, ..Chart::new(title, caption, x, latency_axis(Scale::Logarithmic)) }
    };
    if let [(_, Run { latency, .. })] = runs {
        let caption = "Solid lines count from when each record was due, so they include any time it spent waiting its turn. Dashed lines count from the actual send.";
        let mut chart = chart("Latency by percentile", caption);
        chart.line("end to end".into(), 0, Solid, percentile_curve(&latency.end_to_end)?);
        chart.line("ack".into(), 1, Solid, percentile_curve(&latency.ack)?);
        chart.line(
            "end to end, from the send".into(),
            0,
            Dashed,
            percentile_curve(&latency.end_to_end_from_send)?,
        );
        chart.line(
            "ack, from the send".into(),
            1,
            Dashed,
            percentile_curve(&latency.ack_from_send)?,
        );
        chart.line("failed sends".into(), 3, Solid, percentile_curve(&latency.failed)?);
        return Ok(vec![chart]);
    }
    let mut end_to_end = chart(
        "End-to-end latency by percentile",
        "From when a record was due until a consumer had it.",
    );
    let mut ack = chart(
        "Ack latency by percentile",
        "From when a record was due until the broker acknowledged it.",
    );
    for (style, run) in series_styles(runs) {
        style.draw(&mut end_to_end, "", 0, Solid, percentile_curve(&run.latency.end_to_end)?);
        style.draw(&mut ack, "", 0, Solid, percentile_curve(&run.latency.ack)?);
    }
    Ok(vec![end_to_end, ack])
}

fn over_time(runs: &Named<Run>) -> Vec<Chart> {
    let chart = |title, caption, y| {
        let x = Axis::new("seconds", Scale::Linear, units::figure);
        Chart { bands: bands(runs), ..Chart::new(title, caption, x, y) }
    };
    let mut throughput = chart("Throughput over time", "Records a second.", count_axis());
    let mut lag =
        chart("Consumer lag over time", "Records acknowledged but not yet read.", count_axis());
    let caption = "Of the records completed in each interval, from their due time.";
    let mut end_to_end =
        chart("End-to-end latency over time", caption, latency_axis(Scale::Logarithmic));
    let mut ack = chart("Ack latency over time", caption, latency_axis(Scale::Logarithmic));
    for (style, run) in series_styles(runs) {
        let curve = |y: &dyn Fn(&Interval) -> f64| {
            run.timeline
                .iter()
                .map(|interval| (interval.start_seconds + interval.seconds, y(interval)))
                .collect::<Vec<_>>()
        };
        let rate = |count: fn(&Interval) -> u64| {
            let mut points = curve(&|interval| count(interval) as f64 / interval.seconds);
            // The last interval is only partly filled, and would draw a cliff that never was.
            points.truncate(points.len().saturating_sub(1).max(1));
            points
        };
        let is_alone = style.among.is_none();
        style.draw(&mut throughput, "produced", 1, Solid, rate(|interval| interval.produced));
        if is_alone && !run.subscriptions.is_empty() {
            style.draw(&mut throughput, "consumed", 0, Solid, rate(|interval| interval.consumed));
        }
        if is_alone && run.timeline.iter().any(|interval| interval.failed > 0) {
            style.draw(&mut throughput, "failed", 3, Solid, rate(|interval| interval.failed));
        }
        let ack_of: fn(&Interval) -> &Latency = |interval| &interval.ack;
        for (chart, of) in [(&mut ack, ack_of), (&mut end_to_end, |interval| &interval.end_to_end)]
        {
            style.draw(
                chart,
                "p99",
                2,
                Solid,
                curve(&|interval| timed(of(interval), of(interval).p99_us)),
            );
            if is_alone {
                style.draw(
                    chart,
                    "p50",
                    4,
                    Solid,
                    curve(&|interval| timed(of(interval), of(interval).p50_us)),
                );
                style.draw(
                    chart,
                    "max",
                    7,
                    Solid,
                    curve(&|interval| timed(of(interval), of(interval).max_us)),
                );
            }
        }
        if is_alone && run.subscriptions.len() <= MAX_LAG_LINES {
            for (index, name) in run.subscriptions.iter().enumerate() {
                style.draw(
                    &mut lag,
                    name,
                    index,
                    Solid,
                    curve(&|interval| interval.lag.get(index).map_or(f64::NAN, |lag| *lag as f64)),
                );
            }
        } else {
            let highest =
                curve(&|interval| interval.lag.iter().max().map_or(f64::NAN, |lag| *lag as f64));
            style.draw(&mut lag, if is_alone { "furthest behind" } else { "" }, 0, Solid, highest);
        }
    }
    vec![end_to_end, ack, throughput, lag]
}

fn bands(runs: &Named<Run>) -> Vec<Band> {
    let warmup =
        runs.iter().map(|(_, run)| run.workload.warmup).min().unwrap_or_default().as_secs_f64();
    let mut bands =
        Vec::from_iter((warmup > 0.0).then_some(Band { from: 0.0, to: warmup, name: "warm-up" }));
    if let [(_, run)] = runs {
        bands.extend(run.backlog.map(|backlog| Band {
            from: warmup,
            to: warmup + backlog.build_seconds,
            name: "backlog",
        }));
        bands.extend(run.rebalances.iter().map(|rebalance| Band {
            from: rebalance.at_seconds,
            to: rebalance.at_seconds + rebalance.pause_us / 1e6,
            name: "rebalance",
        }));
    }
    bands
}

pub fn sweeps(sweeps: &Named<Sweep>) -> Vec<Chart> {
    let mut values: Vec<&str> = Vec::new();
    for point in sweeps.iter().flat_map(|(_, sweep)| &sweep.points) {
        if !values.contains(&point.value.as_str()) {
            values.push(&point.value);
        }
    }
    let is_load = sweeps.iter().all(|(_, sweep)| {
        sweep.setting == "rate"
            && sweep.points.iter().all(|point| point.run.workload.rate.is_some())
    });
    let x = || match is_load {
        true => Axis::new("records a second offered", Scale::Logarithmic, units::short_count),
        false => labelled_axis(
            &sweeps[0].1.setting,
            values.iter().enumerate().map(|(index, value)| (index as f64, (*value).to_owned())),
        ),
    };
    let latency_title = if is_load { "Latency against load" } else { "Latency" };
    let mut latency = Chart::new(
        latency_title,
        "End to end, or until the ack if nothing was consumed; from the due time.",
        x(),
        latency_axis(Scale::Logarithmic),
    );
    let mut records = Chart::new("Throughput", "Records acknowledged a second.", x(), count_axis());
    let mebibytes = Axis::new("", Scale::Linear, units::short_count);
    let mut data =
        Chart::new("Data rate", "MiB of keys and values acknowledged a second.", x(), mebibytes);
    let mut batching = Chart::new("Batching", "Records in the average batch.", x(), count_axis());
    for (style, sweep) in series_styles(sweeps) {
        let curve = |y: &dyn Fn(&Run) -> f64| {
            let mut points = Vec::from_iter(sweep.points.iter().map(|point| {
                let index = values.iter().position(|value| *value == point.value).unwrap_or(0);
                (
                    point.run.workload.rate.filter(|_| is_load).unwrap_or(index as u64) as f64,
                    y(&point.run),
                )
            }));
            points.sort_by(|a, b| a.0.total_cmp(&b.0));
            points
        };
        let percentile = |of: fn(&Latency) -> f64| {
            curve(&|run| timed(run.headline_latency(), of(run.headline_latency())))
        };
        style.draw(&mut latency, "p99", 2, Solid, percentile(|latency| latency.p99_us));
        style.draw(
            &mut latency,
            "p50",
            4,
            if style.among.is_none() { Solid } else { Dashed },
            percentile(|latency| latency.p50_us),
        );
        if let (None, Some(target)) = (style.among, &sweep.target) {
            let level = curve(&|_| target.p99_us);
            style.draw(
                &mut latency,
                "p99 to hold",
                7,
                Dashed,
                level.first().into_iter().chain(level.last()).copied().collect(),
            );
        }
        style.draw(
            &mut records,
            "produced",
            1,
            Solid,
            curve(&|run| run.throughput.produced_records_per_second),
        );
        style.draw(
            &mut data,
            "produced",
            1,
            Solid,
            curve(&|run| run.throughput.produced_bytes_per_second / units::MIB as f64),
        );
        style.draw(&mut batching, "records", 0, Solid, curve(&|run| run.sends.records_per_batch()));
    }
    if is_load {
        vec![latency, records, data, batching]
    } else {
        vec![records, latency, data, batching]
    }
}

pub fn lookups(lookups: &Named<Lookup>) -> Vec<Chart> {
    let sizes =
        lookups.iter().flat_map(|(_, lookup)| &lookup.points).map(|point| point.log_bytes.max(1));
    let sizes: std::collections::BTreeSet<u64> = sizes.collect();
    let x = labelled_axis(
        "size of the log",
        sizes.into_iter().map(|bytes| ((bytes as f64).log2(), units::size(bytes as f64))),
    );
    let caption = "One fetch at a time, each for one record at a random offset. A flat line means that a lookup does not depend on the size of the log.";
    let mut chart = Chart {
        is_wide: true,
        ..Chart::new("Fetch latency as the log grows", caption, x, latency_axis(Scale::Linear))
    };
    for (style, lookup) in series_styles(lookups) {
        let curve = |y: fn(&Latency) -> f64| {
            lookup
                .points
                .iter()
                .map(|point| ((point.log_bytes as f64).log2(), y(&point.cached.latency)))
                .collect()
        };
        style.draw(&mut chart, "p50", 0, Solid, curve(|latency| latency.p50_us));
        style.draw(&mut chart, "p99", 2, Dashed, curve(|latency| latency.p99_us));
    }
    vec![chart]
}
