//! Turns results into the lines of a Markdown table.

use std::borrow::Borrow;

use ringlog_format::units::significant;
use ringlog_loadgen_model::statistics::Estimate;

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
        significant(self.value()) + if self.cold { COLD } else { "" }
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

/// A line of a table, and what went into it.
pub struct Line<'a> {
    /// The cells that say what it shows.
    pub label: String,
    pub cells: Vec<String>,
    pub figures: Vec<&'a Figure>,
    /// Whether the results have all that it compares.
    pub is_complete: bool,
}

impl Line<'_> {
    pub fn has(&self, wanted: impl Fn(&Figure) -> bool) -> bool {
        self.figures.iter().any(|figure| wanted(figure))
    }

    pub fn to_text(&self) -> String {
        format!("| {} | {} |\n", self.label, self.cells.join(" | "))
    }
}

pub fn header(labels: &[&str], columns: &[impl Borrow<str>]) -> String {
    let rule = "---|".repeat(labels.len()) + &"--:|".repeat(columns.len());
    format!("| {} | {} |\n|{rule}\n", labels.join(" | "), columns.join(" | "))
}

pub fn cell(figure: Option<&Figure>) -> String {
    figure.map_or(NOT_MEASURED.to_owned(), Figure::to_text)
}

pub fn ratio(baseline: &Figure, measured: &Figure, inverted: bool) -> Option<Estimate> {
    if inverted { baseline.over(measured) } else { measured.over(baseline) }
}

/// The 95% interval of an estimate that has one.
pub fn interval(estimate: Estimate) -> Option<String> {
    estimate.interval.map(|[low, high]| format!("{} to {}", significant(low), significant(high)))
}

/// The same in brackets, to follow its figure.
pub fn bracketed_interval(estimate: Estimate) -> String {
    interval(estimate).map(|ends| format!(" ({ends})")).unwrap_or_default()
}

/// The ratio of a baseline and a measured figure, and its target.
pub fn ratio_cells(
    pair: Option<(&Figure, &Figure)>,
    inverted: bool,
    target: Target,
) -> [String; 2] {
    let cells = pair.and_then(|(baseline, measured)| {
        let (ratio, mark) = (ratio(baseline, measured, inverted)?, baseline.mark_beside(measured));
        let text = format!("**{:.2}**{mark}{}", ratio.value, bracketed_interval(ratio));
        Some([text, target.cell(Some(ratio.value))])
    });
    cells.unwrap_or_else(|| [cell(None), target.cell(None)])
}

impl Table {
    /// The baseline and the measured figure of that name.
    pub fn figures<'a>(&self, name: &str, results: &'a Results) -> [Option<&'a Figure>; 2] {
        [self.baseline, Some(self.measured)].map(|column| results.get(name, column?.0))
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
        header(&[self.heading], &columns)
    }

    pub fn lines<'a>(&self, results: &'a Results) -> Vec<Line<'a>> {
        self.rows.iter().map(|row| self.line(row, results)).collect()
    }

    fn line<'a>(&self, row: &Row, results: &'a Results) -> Line<'a> {
        let [baseline, measured] = self.figures(row.name, results);
        let mut cells = if self.baseline.is_some() {
            let ratio = ratio_cells(baseline.zip(measured), self.inverted, row.target);
            [[cell(baseline), cell(measured)], ratio].concat()
        } else {
            vec![cell(measured), row.target.cell(measured.map(|it| it.value()))]
        };
        if self.wall_clock {
            cells.extend(self.figures(&format!("{}.wall", row.name), results).map(cell));
        }
        Line {
            label: row.label.to_owned(),
            cells,
            figures: baseline.into_iter().chain(measured).collect(),
            is_complete: measured.is_some() && baseline.is_some() == self.baseline.is_some(),
        }
    }
}
