//! The tables of the scaling scenarios, which have a column for each count of shards.

use std::collections::BTreeSet;

use super::results::{Figure, Results};
use super::rows::{Row, Target, row};
use super::table::NOT_MEASURED;

/// The count of shards that the targets are for.
const TARGET_SHARDS: usize = 16;

pub struct Grid {
    /// Names its markers in docs/reference/performance.md, and begins its rows' names.
    pub scenario: &'static str,
    heading: &'static str,
    rows: &'static [&'static [Row]],
}

const fn cost(target: Target) -> [Row; 2] {
    [
        row("", "Records per broker CPU-second", Target::None),
        row(".cost", "CPU time against one shard", target),
    ]
}

const COUNTS: &[Row] = &[
    row(".messages", "Messages between shards, per record", Target::None),
    row(".message_batches", "Batches of messages, per record", Target::None),
    row(".wakes", "Wakes, per record", Target::None),
    row(".locks", "Locks taken, per record", Target::None),
    row(".lines", "Shared cache lines, per record: an estimate", Target::None),
    row(".sleeps", "Sleeps, per record", Target::None),
    row(".spin", "Spinning, per record (µs)", Target::None),
];
const PREDICTION: &[Row] = &[
    row(".busiest", "The busiest shard's share of CPU time (%)", Target::None),
    row(".predicted", "Speed-up with a core for each shard: **a prediction**", Target::None),
];

pub const GRIDS: &[Grid] = &[
    Grid {
        scenario: "scaling-application",
        heading: "The application; shards on one core",
        rows: &[&cost(Target::AtMost(1.5)), COUNTS, PREDICTION],
    },
    Grid {
        scenario: "scaling-keyed",
        heading: "Keyed requests of 64 partitions; shards on one core",
        rows: &[&cost(Target::AtMost(1.25)), COUNTS, PREDICTION],
    },
    Grid {
        scenario: "scaling-session",
        heading: "A session of 2,000 partitions; shards on one core",
        rows: &[&cost(Target::AtMost(1.25)), COUNTS, PREDICTION],
    },
    Grid {
        scenario: "scaling-lone",
        heading: "A lone record; shards on one core",
        rows: &[
            &[row(".calls", "System calls, per record", Target::AtMost(30.0))],
            &cost(Target::None),
            COUNTS,
        ],
    },
    Grid {
        scenario: "scaling-idle",
        heading: "An idle broker; shards on one core",
        rows: &[&[
            row(".cpu", "CPU time per second (ms)", Target::None),
            row(".wakes", "Wakes of any thread per second", Target::None),
        ]],
    },
    Grid {
        scenario: "scaling-cores",
        heading: "Shards with a core each",
        rows: &[&[
            row(".keyed.wall", "Keyed records per second", Target::None),
            row(".keyed.speed-up", "Their measured speed-up", Target::None),
            row(".single.wall", "Single records per second", Target::None),
            row(".single.speed-up", "Their measured speed-up", Target::None),
            row(".p50", "End-to-end latency, p50 (ms)", Target::None),
            row(".p99", "End-to-end latency, p99 (ms)", Target::None),
        ]],
    },
];

impl Grid {
    /// The table of the scenario's latest run, if there is one and it is `wanted`.
    pub fn text(&self, results: &Results, wanted: impl Fn(&Figure) -> bool) -> Option<String> {
        let rows = || self.rows.iter().copied().flatten();
        let figures = |row: &Row| {
            let sides = results.sides(&format!("{}{}", self.scenario, row.name));
            sides.into_iter().filter_map(|(side, it)| Some((side.parse::<usize>().ok()?, it)))
        };
        let latest = rows().flat_map(figures).map(|(_, it)| it).max_by_key(|it| it.run);
        let run = latest.filter(|figure| wanted(figure))?.run;
        let figures = |row| figures(row).filter(|(_, figure)| figure.run == run);
        let counts: BTreeSet<_> = rows().flat_map(figures).map(|(count, _)| count).collect();

        let headings: String = counts.iter().map(|count| format!(" {count} |")).collect();
        let rule = "--:|".repeat(counts.len() + 1);
        let mut text =
            format!("| {} |{headings} Target for {TARGET_SHARDS} |\n|---|{rule}\n", self.heading);
        for row in rows() {
            let at = |count| figures(row).find(|&(it, _)| it == count).map(|(_, figure)| figure);
            let cell = |&count| at(count).map_or(NOT_MEASURED.to_owned(), Figure::to_text);
            let cells: Vec<_> = counts.iter().map(cell).collect();
            let target = row.target.cell(at(TARGET_SHARDS).map(Figure::value));
            text += &format!("| {} | {} | {target} |\n", row.label, cells.join(" | "));
        }
        Some(text)
    }
}
