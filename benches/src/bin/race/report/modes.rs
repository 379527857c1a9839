//! The tables that give both of Ringlog's modes. Each load has a line for each broker.

use super::results::Results;
use super::rows::Target::{self, AtLeast, AtMost};
use super::rows::{CACHING, Column, KAFKA, SYNCING};
use super::table::{Line, cell, header, ratio_cells};

pub struct Load {
    pub name: &'static str,
    label: &'static str,
    /// Whether the ratio is Kafka's figure over Ringlog's, as where less is better.
    inverted: bool,
    /// For syncing, and for write caching.
    targets: [Target; 2],
}

pub struct Modes {
    /// The name in the markers of docs/reference/performance.md.
    pub marker: &'static str,
    /// Those of the loads and of their figures.
    headings: [&'static str; 2],
    /// Without Kafka, a target bounds the figure itself.
    beside_kafka: bool,
    loads: &'static [&'static [Load]],
}

const fn load(name: &'static str, label: &'static str, targets: [Target; 2]) -> Load {
    Load { name, label, inverted: false, targets }
}

#[rustfmt::skip]
pub const THROUGHPUT_LOADS: &[Load] = &[
    load("durable-single", "One 100 B record per request", [AtLeast(2.5), AtLeast(3.3)]),
    load("durable-keyed", "Keyed, 64 partitions per request", [AtLeast(4.0), AtLeast(8.0)]),
    load("durable-16k", "16 KB batches", [AtLeast(2.5), AtLeast(4.5)]),
    load("durable-1m", "1 MB batches", [AtLeast(2.0), AtLeast(2.2)]),
    load("application", "The application", [AtLeast(6.0), AtLeast(12.0)]),
];

const LATENCY: Load = Load {
    inverted: true,
    ..load("latency.p99", "End-to-end p99, in ms; less is better", [AtLeast(1.0), AtLeast(3.0)])
};

#[rustfmt::skip]
pub const MODES: &[Modes] = &[
    Modes {
        marker: "modes",
        headings: ["Load", "Records per broker CPU-second"],
        beside_kafka: true,
        loads: &[THROUGHPUT_LOADS, &[LATENCY]],
    },
    Modes {
        marker: "modes-on-disk",
        headings: ["16 KB batches, until they are on disk", "Records per CPU-second of the whole machine"],
        beside_kafka: true,
        loads: &[&[
            load("durable-sustained", "8 GiB on one node", [Target::None; 2]),
            load("durable-replicas", "Three replicas", [Target::None; 2]),
        ]],
    },
    Modes {
        marker: "modes-footprint",
        headings: ["Measure", "Less is better"],
        beside_kafka: false,
        loads: &[&[
            load("memory", "Peak resident memory with one shard (MB)", [AtMost(80.0); 2]),
            load("start-killed.behind", "Start after SIGKILL under load (ms)", [AtMost(1000.0); 2]),
            load("start-killed", "Start after SIGKILL at rest (ms)", [AtMost(1000.0); 2]),
        ]],
    },
];

impl Modes {
    pub fn header(&self) -> String {
        let mut columns = vec![self.headings[1], "Target"];
        if self.beside_kafka {
            columns.insert(1, "Ratio");
            columns.extend(["Records per second", "Bytes written per byte stored"]);
        }
        header(&[self.headings[0], "Broker"], &columns)
    }

    pub fn lines<'a>(&self, results: &'a Results) -> Vec<Line<'a>> {
        let mut lines = Vec::new();
        for load in self.loads.iter().copied().flatten() {
            let kafka = self.beside_kafka.then_some((KAFKA, Target::None));
            let sides = kafka.into_iter().chain([SYNCING, CACHING].into_iter().zip(load.targets));
            lines.extend(sides.map(|(side, target)| self.line(load, side, target, results)));
        }
        lines
    }

    fn line<'a>(
        &self,
        load: &Load,
        side: Column,
        target: Target,
        results: &'a Results,
    ) -> Line<'a> {
        let figure = |suffix| results.get(&format!("{}{suffix}", load.name), side.0);
        let (measured, kafka) = (figure(""), results.get(load.name, KAFKA.0));
        let mut cells = vec![cell(measured)];
        if self.beside_kafka {
            cells.extend(match side {
                KAFKA => Default::default(),
                _ => ratio_cells(kafka.zip(measured), load.inverted, target),
            });
            cells.push(if load.inverted { String::new() } else { cell(figure(".wall")) });
            cells.push(cell(figure(".written")));
        } else {
            cells.push(target.cell(measured.map(|it| it.value())));
        }
        Line {
            label: format!("{} | {}", load.label, side.1),
            cells,
            figures: Vec::from_iter(measured),
            is_complete: measured.is_some() && (kafka.is_some() || !self.beside_kafka),
        }
    }
}
