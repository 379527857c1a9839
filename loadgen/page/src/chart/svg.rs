//! Draws a chart. Its marks lie in a square that is stretched over the plot while their strokes
//! keep their width, and its labels are placed in percent, so it fits any page at one size of text.

use std::collections::BTreeMap;

use super::axis::Fitted;
use super::content::{Cell, Chart, Dot, Line, Marks};
use crate::markup::escape;
use crate::style::{Colour, Event};

/// The side of the square.
const SIDE: f64 = 1000.0;
/// Up to this many measurements are marked one by one, unless they follow each other in time.
const MAX_MARKED_POINTS: usize = 24;

pub fn svg(chart: &Chart, axes: &[Fitted; 2]) -> String {
    let square = Square(axes);
    let marks: String = match &chart.marks {
        Marks::Lines(lines) => {
            let bands = lines.iter().filter(|it| it.stroke.has_band()).map(|it| square.band(it));
            // Last to first, so that the most important line lies on top.
            let strokes = lines.iter().rev().map(|line| square.line(line, !chart.x.is_time()));
            bands.chain(strokes).collect()
        }
        Marks::Dots(dots) => {
            paths(dots.iter().map(|it| (Dot::classes(it.colour), dot(&square.place(it.x, it.y)))))
        }
        Marks::Cells(cells) => paths(cells.iter().map(|cell| {
            let ([left, right], [bottom, top]) =
                (cell.x.map(|x| square.x(x)), cell.y.map(|y| square.y(y)));
            (Cell::classes(cell.shade), format!("M{left} {bottom}H{right}V{top}H{left}"))
        })),
    };
    let spans = paths(chart.spans.iter().map(|span| {
        let left = square.x(span.from);
        let right = square.x(span.to).max(left + 2.0);
        let depth = if span.event == Event::Stall { SIDE / 40.0 } else { SIDE };
        (span.classes(), format!("M{left} 0H{right}V{depth}H{left}"))
    }));
    let view = format!(r#"viewBox="0 0 {SIDE} {SIDE}" preserveAspectRatio="none""#);
    let marks = match chart.marks {
        // Cut off a little outside the plot, so that a dot on its edge stays whole.
        Marks::Dots(_) => format!(
            r#"<svg class="edgeless" x="-1%" y="-2%" width="102%" height="104%"><svg class="marks" x="0.98%" y="1.92%" width="98.04%" height="96.16%" {view}>{marks}</svg></svg>"#
        ),
        _ => format!(r#"<svg class="marks" {view}>{marks}</svg>"#),
    };
    format!(
        r#"<svg role="img" aria-label="{}">{}<svg class="spans" {view}>{spans}</svg>{marks}</svg>"#,
        escape(&chart.title),
        x_labels(&axes[0]) + &y_labels(&axes[1]),
    )
}

/// The lines of a label, cut to a length that an axis has room for.
pub fn label_lines(label: &str) -> Vec<String> {
    const MAX_CHARACTERS: usize = 16;
    let cut = |line: &str| match line.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line.to_owned(),
    };
    label.lines().take(2).map(cut).collect()
}

fn x_labels(axis: &Fitted) -> String {
    let (mut ticks, mut longest) = (String::new(), 0);
    for (value, label) in axis.ticks() {
        let x = axis.position(*value) * 100.0;
        ticks += &format!(r#"<g><line x1="{x:.2}%" x2="{x:.2}%" y2="100%"/>"#);
        for line in label_lines(label) {
            longest = longest.max(line.chars().count());
            ticks += &format!(r#"<text x="{x:.2}%" y="100%">{}</text>"#, escape(&line));
        }
        ticks += "</g>";
    }
    // By this, the style sheet leaves out labels where the chart is too narrow for them.
    let room = match axis.ticks().len() * (longest + 1) {
        ..36 => "",
        36..70 => " long",
        _ => " long longer",
    };
    format!(r#"<g class="x{room}">{ticks}</g>"#)
}

fn y_labels(axis: &Fitted) -> String {
    let tick = |(value, label): &(f64, String)| {
        let (y, label) = (100.0 - axis.position(*value) * 100.0, escape(label));
        format!(
            r#"<g><line x2="100%" y1="{y:.2}%" y2="{y:.2}%"/><text y="{y:.2}%">{label}</text></g>"#
        )
    };
    format!(r#"<g class="y">{}</g>"#, axis.ticks().iter().map(tick).collect::<String>())
}

/// One path for all the shapes that have the same classes.
fn paths(shapes: impl IntoIterator<Item = (String, String)>) -> String {
    let mut joined = BTreeMap::<String, String>::new();
    for (classes, shape) in shapes {
        *joined.entry(classes).or_default() += &shape;
    }
    joined
        .iter()
        .map(|(classes, shape)| format!(r#"<path class="{classes}" d="{shape}"/>"#))
        .collect()
}

/// A stroke of no length, whose round ends stay round however the square is stretched.
fn dot(place: &str) -> String {
    format!("M{place}h.001")
}

struct Square<'a>(&'a [Fitted; 2]);

impl Square<'_> {
    fn x(&self, value: f64) -> f32 {
        (self.0[0].position(value) * SIDE) as f32
    }

    fn y(&self, value: f64) -> f32 {
        ((1.0 - self.0[1].position(value)) * SIDE) as f32
    }

    fn place(&self, x: f64, y: f64) -> String {
        format!("{} {}", self.x(x), self.y(y))
    }

    fn line(&self, line: &Line, marks_points: bool) -> String {
        let is_marked = marks_points
            && line.points.len() <= MAX_MARKED_POINTS
            && line.colour != Colour::Reference;
        let mut shapes = Vec::new();
        for stretch in line.points.split(|point| point.y.is_none()).filter(|it| !it.is_empty()) {
            let places: Vec<_> =
                stretch.iter().filter_map(|it| Some(self.place(it.x, it.y?.value))).collect();
            shapes.push((line.classes(), format!("M{}", places.join(" "))));
            if is_marked || places.len() == 1 {
                shapes.extend(places.iter().map(|place| (Dot::classes(line.colour), dot(place))));
            }
        }
        paths(shapes)
    }

    /// The intervals of a line. That of a point with no neighbour is a whisker.
    fn band(&self, line: &Line) -> String {
        let ends = line.points.iter().map(|point| Some((point.x, point.y?.interval?)));
        let ends: Vec<_> = ends.collect();
        paths(ends.split(Option::is_none).filter(|it| !it.is_empty()).map(|stretch| {
            let side = |end: usize| {
                stretch.iter().flatten().map(move |(x, interval)| self.place(*x, interval[end]))
            };
            let outline: Vec<_> = side(0).chain(side(1).rev()).collect();
            let kind = if stretch.len() == 1 { "whisker" } else { "band" };
            (line.classes_of(kind), format!("M{}", outline.join(" ")))
        }))
    }
}
