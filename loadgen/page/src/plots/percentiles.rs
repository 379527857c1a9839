//! Latency against the number of nines in its percentile.

use anyhow::Result;
use ringlog_loadgen_model::result::{Latency, Run};

use super::results::{Named, Side};
use crate::chart::{Axis, Chart, Point, Scale, Width};
use crate::style::{Colour, Stroke};

const POINTS_PER_NINE: f64 = 16.0;
/// The median, in nines.
const MEDIAN: f64 = std::f64::consts::LOG10_2;

pub fn charts(runs: &[Named<Run>]) -> Result<Vec<Chart>> {
    let rounds = runs.iter().flat_map(|run| run.result.each_round());
    let most = rounds.flat_map(|round| Side::BOTH.map(|side| side.latency(round).count)).max();
    let nines = (0..=most.unwrap_or(0).max(10).ilog10()).map(f64::from);
    let ticks = nines.map(|it| (it, percentile(it)));
    let x = Axis::new(Scale::Labelled(ticks.collect()), percentile).titled("percentile");
    let chart = |title: &str, caption| Chart::new(title, caption, x.clone(), Axis::latency());
    if let [run] = runs {
        let caption =
            "From when each record was due, so with any time that it waited for its turn.";
        let mut chart = Chart { width: Width::Full, ..chart("Latency by percentile", caption) };
        for side in Side::BOTH {
            let points = curve(run.result, |round| side.latency(round))?;
            chart.add(run.only_line(side.name(), side.colour(), points));
        }
        // Flat out, a record is sent when it is due.
        for side in Side::BOTH.into_iter().filter(|_| run.result.workload.rate.is_some()) {
            let points = curve(run.result, |round| side.latency_from_send(round))?;
            let name = format!("{}, from the send", side.name());
            chart.add(run.line(&name, side.colour(), Stroke::FromSend, points));
        }
        let points = curve(run.result, |round| &round.latency.failed)?;
        chart.add(run.only_line("failed sends", Colour::Failures, points));
        return Ok(vec![chart]);
    }
    let of_side = |side: Side| {
        let mut chart =
            chart(&format!("{} latency by percentile", side.title()), side.definition());
        for run in runs {
            let points = curve(run.result, |round| side.latency(round))?;
            chart.add(run.only_line(side.name(), side.colour(), points));
        }
        Ok(chart)
    };
    Side::BOTH.into_iter().map(of_side).collect()
}

fn quantile(nines: f64) -> f64 {
    // Rounded, so that two nines are the very 0.99 of the tables.
    ((1.0 - 0.1f64.powf(nines)) * 1e12).round() / 1e12
}

fn percentile(nines: f64) -> String {
    let decimals = nines.ceil() as usize;
    let text = format!("{:.*}", decimals.max(2) - 1, quantile(nines) * 100.0);
    format!("{}%", text.trim_end_matches('0').trim_end_matches('.'))
}

/// As far as the count of records in a round supports.
fn curve(run: &Run, latency: impl Fn(&Run) -> &Latency) -> Result<Vec<Point>> {
    let rounds = run.each_round();
    let histograms = rounds.iter().map(|it| latency(it).histogram()).collect::<Result<Vec<_>>>()?;
    let most = histograms.iter().map(|it| it.len()).max().unwrap_or(0).max(1);
    let steps = ((most as f64).log10() * POINTS_PER_NINE).ceil() as u32 + 1;
    let point = |nines| {
        let value_us = |round: &Run| {
            let histogram = &histograms[rounds.iter().position(|it| std::ptr::eq(it, round))?];
            (!histogram.is_empty())
                .then(|| histogram.value_at_quantile(quantile(nines)) as f64 / 1e3)
        };
        Point::new(nines, run.estimate(value_us))
    };
    Ok((0..=steps)
        .map(|step| f64::from(step) / POINTS_PER_NINE)
        .chain([MEDIAN])
        .map(point)
        .collect())
}
