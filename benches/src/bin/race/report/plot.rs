//! The README's plot: for each headline figure, how many times better Ringlog does than Kafka.

use ringlog_loadgen_page::bars::{Bar, Plot, Row, Section};

use super::results::{Figure, Results};
use super::rows::{CLIENTS, LATENCY_AND_MEMORY, Table};
use super::table::{footnotes, interval, ratio};

const MODES: &str = "Both have their defaults: Ringlog syncs each write before it answers, and Kafka syncs nothing.";

const SECTIONS: [(&Table, &str, &str); 2] = [
    (&CLIENTS, "Real clients' loads: work per broker CPU-second", "longer is better"),
    (&LATENCY_AND_MEMORY, "Latency at 2,000 records a second, and memory", "shorter is better"),
];

/// Whether the results hold every figure of the plot, and any of them is `wanted`.
pub fn is_due(results: &Results, wanted: impl Fn(&Figure) -> bool) -> bool {
    let lines = Vec::from_iter(SECTIONS.iter().flat_map(|(table, ..)| table.lines(results)));
    lines.iter().all(|line| line.is_complete) && lines.iter().any(|line| line.has(&wanted))
}

/// Draws the rows that have both figures.
pub fn draw(results: &Results) -> String {
    let sections = SECTIONS.map(|(table, title, hint)| {
        let rows = table.rows.iter().filter_map(|row| {
            let [Some(kafka), Some(ringlog)] = table.figures(row.name, results) else {
                return None;
            };
            let ratio = ratio(kafka, ringlog, table.inverted)?;
            Some(Row {
                label: row.label.to_owned(),
                bars: [ringlog, kafka]
                    .map(|it| Bar { estimate: it.estimate(), text: it.to_text() }),
                ratio: format!("{:.1}×{}", ratio.value, kafka.mark_beside(ringlog)),
                ratio_note: interval(ratio).unwrap_or_default(),
            })
        });
        Section { title: title.to_owned(), hint: hint.to_owned(), rows: rows.collect() }
    });
    let mut plot = Plot {
        title: "Ringlog and Apache Kafka 4, on one core each".to_owned(),
        names: ["Ringlog", "Kafka"].map(str::to_owned),
        notes: vec![MODES.to_owned(), results.machine.replace('`', "")],
        sections: sections.into(),
        footnotes: vec!["Whiskers, and the ranges under the ratios, are 95% intervals.".to_owned()],
    };
    plot.footnotes.extend(footnotes(&plot.to_svg()).iter().map(|note| note.replace('`', "")));
    plot.to_svg()
}
