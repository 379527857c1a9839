//! Turns results into the lines of a Markdown table.

use ringlog_format::units::significant;

use super::results::{Figure, Results};
use super::rows::{Row, Table, Target};

const MIXED_RUNS: &str = "†";
const COLD: &str = "‡";
const FOOTNOTES: [(&str, &str); 2] = [
    (MIXED_RUNS, "The two figures come from different runs."),
    (COLD, "The JVM was still warming; give it a longer `--warm-up`."),
];
pub const NOT_MEASURED: &str = "–";

/// The notes that explain the marks in `text`.
pub fn footnotes(text: &str) -> Vec<String> {
    let used = FOOTNOTES.iter().filter(|(mark, _)| text.contains(mark));
    used.map(|(mark, note)| format!("{mark} {note}")).collect()
}

impl Figure {
    pub fn to_text(&self) -> String {
        significant(self.median) + if self.cold { COLD } else { "" }
    }

    /// What goes after the ratio of this figure and `other`.
    pub fn mark_beside(&self, other: &Self) -> &'static str {
        if self.run == other.run { "" } else { MIXED_RUNS }
    }
}

impl Target {
    pub fn is_met_by(self, value: f64) -> bool {
        match self {
            Self::None => true,
            Self::AtLeast(bound) => value >= bound,
            Self::AtMost(bound) => value <= bound,
        }
    }

    pub fn cell(self, value: Option<f64>) -> String {
        let (sign, bound) = match self {
            Self::None => return String::new(),
            Self::AtLeast(bound) => ('≥', bound),
            Self::AtMost(bound) => ('≤', bound),
        };
        let verdict =
            value.map(|value| if self.is_met_by(value) { ", met" } else { ", **missed**" });
        format!("{sign} {}{}", (bound * 100.0).round() / 100.0, verdict.unwrap_or_default())
    }
}

impl Table {
    /// The baseline and the measured figure of that name.
    pub fn figures<'a>(&self, name: &str, results: &'a Results) -> [Option<&'a Figure>; 2] {
        [self.baseline, Some(self.measured)].map(|column| results.get(name, column?.0))
    }

    pub fn ratio(&self, baseline: &Figure, measured: &Figure) -> f64 {
        let ratio = measured.median / baseline.median;
        if self.inverted { ratio.recip() } else { ratio }
    }

    pub fn header(&self) -> String {
        let mut columns = vec![self.measured.1.to_owned(), "Target".to_owned()];
        if let Some((_, baseline)) = self.baseline {
            columns.splice(..1, [baseline, self.measured.1, "Ratio"].map(str::to_owned));
            if self.wall_clock {
                columns
                    .extend([baseline, self.measured.1].map(|name| format!("{name}, per second")));
            }
        }
        let rule = "--:|".repeat(columns.len());
        format!("| {} | {} |\n|---|{rule}\n", self.heading, columns.join(" | "))
    }

    pub fn line(&self, row: &Row, results: &Results) -> String {
        let cell =
            |figure: Option<&Figure>| figure.map_or(NOT_MEASURED.to_owned(), Figure::to_text);
        let [baseline, measured] = self.figures(row.name, results);
        let mut cells = match (self.baseline, baseline.zip(measured)) {
            (None, _) => vec![cell(measured), row.target.cell(measured.map(|it| it.median))],
            (_, None) => vec![cell(baseline), cell(measured), cell(None), row.target.cell(None)],
            (_, Some((first, second))) => {
                let ratio = self.ratio(first, second);
                let mark = first.mark_beside(second);
                let target = row.target.cell(Some(ratio));
                vec![cell(baseline), cell(measured), format!("**{ratio:.2}**{mark}"), target]
            }
        };
        if self.wall_clock {
            cells.extend(self.figures(&format!("{}.wall", row.name), results).map(cell));
        }
        format!("| {} | {} |\n", row.label, cells.join(" | "))
    }

    /// Whether the results fill every cell of the row.
    pub fn is_complete(&self, row: &Row, results: &Results) -> bool {
        let [baseline, measured] = self.figures(row.name, results);
        measured.is_some() && baseline.is_some() == self.baseline.is_some()
    }
}
