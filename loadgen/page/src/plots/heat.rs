//! The whole distribution of a latency over time, as heat maps on one scale.

use std::collections::BTreeMap;

use anyhow::Result;
use ringlog_format::units;
use ringlog_loadgen_model::result::{Interval, Run};

use super::clock::Clock;
use super::results::{Named, Side};
use crate::chart::{Axis, Cell, Chart, Marks, share_scale};
use crate::style::SHADES;

const MAX_COLUMNS: usize = 80;
const ROWS_PER_DECADE: f64 = 12.0;

/// For one run, a map for each side. For several, a map for each run.
pub fn maps(runs: &[Named<Run>]) -> Result<Vec<Chart>> {
    let clock = Clock::new::<Interval>(runs).with_at_most(MAX_COLUMNS);
    let common = Side::common(runs.iter().map(|run| run.result));
    let sides = if runs.len() == 1 { &Side::BOTH[..] } else { &[common] };
    let mut charts = Vec::new();
    for side in sides {
        for run in runs {
            let title = run.name(&format!("{} latency heat map", side.title()));
            let caption = match run.result.rounds.len() {
                0 => "The share of each interval's records at each latency.",
                _ => "The share of each interval's records at each latency, over all rounds.",
            };
            let mut cells = Vec::new();
            for middle in clock.slots() {
                cells.extend(column(clock, run.result, *side, middle)?);
            }
            let chart = clock.chart(std::slice::from_ref(run), &title, caption, Axis::latency());
            charts.push(Chart { marks: Marks::Cells(cells), ..chart });
        }
    }
    Ok(share_scale("heat", charts))
}

fn column(clock: Clock, run: &Run, side: Side, middle: f64) -> Result<Vec<Cell>> {
    let mut rows = BTreeMap::<i32, f64>::new();
    for interval in run.each_round().iter().flat_map(|round| clock.within(round, middle)) {
        for bucket in side.latency_in(interval).histogram()?.iter_recorded() {
            let value_us = bucket.value_iterated_to() as f64 / 1e3;
            let row = (value_us.log10() * ROWS_PER_DECADE).floor() as i32;
            *rows.entry(row).or_default() += bucket.count_at_value() as f64;
        }
    }
    let total: f64 = rows.values().sum();
    let cell = |(row, count): (i32, f64)| Cell {
        x: [-0.5, 0.5].map(|side| middle + side * clock.slot_seconds),
        y: [row, row + 1].map(|edge| 10f64.powf(f64::from(edge) / ROWS_PER_DECADE)),
        shade: SHADES.iter().rposition(|least| count / total >= *least).unwrap_or(0),
        text: format!("{} ({})", units::count(count as u64), units::percent(count / total)),
    };
    Ok(rows.into_iter().map(cell).collect())
}
