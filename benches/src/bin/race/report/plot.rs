//! The README's plot: for each headline figure, how many times better Ringlog does than Kafka.

use super::results::Results;
use super::rows::{CLIENTS, LATENCY_AND_MEMORY, Table};
use super::table::{footnotes, ratio};

const WIDTH: f64 = 860.0;
const MARGIN: f64 = 28.0;
const BARS_LEFT: f64 = 270.0;
const BARS_WIDTH: f64 = 420.0;
const HEADER_HEIGHT: f64 = 90.0;
const SECTION_HEIGHT: f64 = 40.0;
const ROW_HEIGHT: f64 = 42.0;
const NOTE_HEIGHT: f64 = 18.0;
const BAR_HEIGHT: f64 = 14.0;

const STYLE: &str = "text{font:13px system-ui,'Segoe UI',Helvetica,Arial,sans-serif;fill:#1f2933}\
.card{fill:#fff;stroke:#d9dee4}.title{font-size:20px;font-weight:700}\
.section{font-size:14px;font-weight:700}.note{font-size:12px;fill:#66727f}\
.ratio{font-size:17px;font-weight:700;text-anchor:end}.rule{stroke:#d9dee4}\
.kafka{fill:#aab4bf}.ringlog{fill:#e8590c}\
@media(prefers-color-scheme:dark){text{fill:#e6edf3}.card{fill:#0d1117;stroke:#30363d}\
.note{fill:#9aa6b2}.rule{stroke:#30363d}.kafka{fill:#5c6773}.ringlog{fill:#ff8a3d}}";

const MODES: &str = "Both have their defaults: Ringlog syncs each write before it answers, and Kafka syncs nothing.";

const SECTIONS: [(&Table, &str, &str); 2] = [
    (&CLIENTS, "Real clients' loads: work per broker CPU-second", "longer is better"),
    (&LATENCY_AND_MEMORY, "Latency at 2,000 records a second, and memory", "shorter is better"),
];

/// Whether the results hold every figure of the plot.
pub fn is_complete(results: &Results) -> bool {
    SECTIONS.iter().all(|(table, ..)| table.lines(results).iter().all(|line| line.is_complete))
}

/// Draws the rows that have both figures. Each pair of bars has a scale of its own, from zero.
pub fn draw(results: &Results) -> String {
    let right = WIDTH - MARGIN;
    let mut parts = vec![
        text("title", MARGIN, 42.0, "Ringlog and Apache Kafka 4, on one core each"),
        text("", MARGIN, 62.0, MODES),
        text("note", MARGIN, 80.0, &results.machine.replace('`', "")),
        bar("ringlog", right - 156.0, 30.0, BAR_HEIGHT),
        text("", right - 136.0, 42.0, "Ringlog"),
        bar("kafka", right - 60.0, 30.0, BAR_HEIGHT),
        text("", right - 40.0, 42.0, "Kafka"),
    ];
    let mut y = HEADER_HEIGHT;
    for (table, title, hint) in SECTIONS {
        y += SECTION_HEIGHT;
        parts.push(text("section", MARGIN, y - 12.0, title));
        parts.push(format!(
            r#"<text class="note" x="{right}" y="{}" text-anchor="end">{hint}</text>"#,
            y - 12.0
        ));
        parts.push(format!(r#"<path class="rule" d="M{MARGIN} {}H{right}"/>"#, y - 4.0));
        for row in table.rows {
            let [Some(kafka), Some(ringlog)] = table.figures(row.name, results) else { continue };
            let scale = BARS_WIDTH / kafka.median.max(ringlog.median);
            parts.push(text("", MARGIN, y + 26.0, row.label));
            for (class, figure, top) in [("ringlog", ringlog, y + 6.0), ("kafka", kafka, y + 22.0)]
            {
                let length = figure.median * scale;
                let value = figure.to_text();
                parts.push(bar(class, BARS_LEFT, top, length));
                parts.push(text("note", BARS_LEFT + length + 6.0, top + 11.5, &value));
            }
            let ratio = ratio(kafka, ringlog, table.inverted);
            let ratio = format!("{ratio:.1}×{}", kafka.mark_beside(ringlog));
            parts.push(text("ratio", right, y + 27.0, &ratio));
            y += ROW_HEIGHT;
        }
    }
    for note in footnotes(&parts.concat()) {
        y += NOTE_HEIGHT;
        parts.push(text("note", MARGIN, y, &note.replace('`', "")));
    }
    let height = y + MARGIN / 2.0;
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" role="img">
<title>Throughput, latency and memory of Ringlog and Apache Kafka</title>
<style>{STYLE}</style>
<rect class="card" x="0.5" y="0.5" width="{}" height="{}" rx="8"/>
{}
</svg>
"#,
        WIDTH - 1.0,
        height - 1.0,
        parts.join("\n"),
    )
}

fn text(class: &str, x: f64, y: f64, content: &str) -> String {
    let content = content.replace('&', "&amp;").replace('<', "&lt;");
    format!(r#"<text class="{class}" x="{x:.1}" y="{y}">{content}</text>"#)
}

fn bar(class: &str, x: f64, y: f64, length: f64) -> String {
    format!(
        r#"<rect class="{class}" x="{x}" y="{y}" width="{length:.1}" height="{BAR_HEIGHT}" rx="2"/>"#
    )
}
