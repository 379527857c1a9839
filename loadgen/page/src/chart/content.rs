//! What a chart shows, before it is fitted and drawn.

use ringlog_loadgen_model::statistics::Estimate;

use super::axis::{Axis, Fitted};
use crate::style::{Colour, Event, Stroke};

/// Few rounds give intervals so wide that the lines would be flat beside them. A scale makes room
/// for a band up to this many times its line, and cuts off the rest.
const MAX_BAND_REACH: f64 = 1.5;

pub struct Chart {
    pub title: String,
    pub caption: String,
    pub width: Width,
    pub x: Axis,
    pub y: Axis,
    pub marks: Marks,
    pub spans: Vec<Span>,
    /// Set by [`share_scale`].
    pub shared_scale: Option<(&'static str, Vec<f64>)>,
}

/// The part of a wide page that a chart takes.
#[derive(Clone, Copy)]
pub enum Width {
    Full,
    Half,
    Third,
}

pub enum Marks {
    Lines(Vec<Line>),
    Dots(Vec<Dot>),
    /// Column by column, each from the bottom.
    Cells(Vec<Cell>),
}

pub struct Line {
    pub name: String,
    pub colour: Colour,
    pub stroke: Stroke,
    pub points: Vec<Point>,
}

#[derive(Clone)]
pub struct Point {
    pub x: f64,
    /// Without it, the line breaks.
    pub y: Option<Estimate>,
    /// Shown with its value.
    pub note: Option<String>,
}

pub struct Dot {
    pub x: f64,
    pub y: f64,
    pub colour: Colour,
    /// What its colour stands for.
    pub kind: String,
    /// Names and values, some with a colour.
    pub details: Vec<(Option<Colour>, String, String)>,
}

pub struct Cell {
    pub x: [f64; 2],
    pub y: [f64; 2],
    /// An index of [`crate::style::SHADES`].
    pub shade: usize,
    pub text: String,
}

/// A marked stretch of the x axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub event: Event,
    pub from: f64,
    pub to: f64,
}

impl Point {
    pub fn new(x: f64, y: Option<Estimate>) -> Self {
        Self { x, y, note: None }
    }

    pub fn exact(x: f64, value: f64) -> Self {
        Self::new(x, Some(Estimate { value, interval: None }))
    }
}

impl Chart {
    /// With no lines yet.
    pub fn new(title: &str, caption: &str, x: Axis, y: Axis) -> Self {
        let (title, caption, marks) = (title.into(), caption.into(), Marks::Lines(Vec::new()));
        let (width, spans) = (Width::Half, Vec::new());
        Self { title, caption, width, x, y, marks, spans, shared_scale: None }
    }

    /// Adds a line, unless it has nothing to show.
    pub fn add(&mut self, mut line: Line) {
        let has_place = |value: f64| value.is_finite() && (value > 0.0 || !self.y.is_logarithmic());
        for point in &mut line.points {
            point.y = point.y.filter(|y| point.x.is_finite() && has_place(y.value));
        }
        line.points.sort_by(|a, b| a.x.total_cmp(&b.x));
        if let Marks::Lines(lines) = &mut self.marks
            && line.points.iter().any(|point| point.y.is_some())
        {
            lines.push(line);
        }
    }

    /// Adds a line to hold the measured ones against, if there are any.
    pub fn add_reference(&mut self, name: &str, points: Vec<Point>) {
        if !self.is_empty() {
            let (colour, stroke) = (Colour::Reference, Stroke::Main);
            self.add(Line { name: name.to_owned(), colour, stroke, points });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.corners().is_empty()
    }

    pub fn lines(&self) -> &[Line] {
        if let Marks::Lines(lines) = &self.marks { lines } else { &[] }
    }

    pub fn dots(&self) -> &[Dot] {
        if let Marks::Dots(dots) = &self.marks { dots } else { &[] }
    }

    /// The points that the scales must hold.
    fn corners(&self) -> Vec<(f64, f64)> {
        match &self.marks {
            Marks::Lines(lines) => {
                let points = lines.iter().flat_map(|line| &line.points);
                points.filter_map(|it| Some(reach(it.y?).map(|y| (it.x, y)))).flatten().collect()
            }
            Marks::Dots(dots) => dots.iter().map(|dot| (dot.x, dot.y)).collect(),
            Marks::Cells(cells) => {
                cells.iter().flat_map(|it| [(it.x[0], it.y[0]), (it.x[1], it.y[1])]).collect()
            }
        }
    }

    /// Its x and y axes.
    pub(super) fn fit(&self) -> [Fitted; 2] {
        let (xs, ys): (Vec<_>, Vec<_>) = self.corners().into_iter().unzip();
        let shared = self.shared_scale.iter().flat_map(|(_, ys)| ys).copied();
        [self.x.fit(xs), self.y.fit(ys.into_iter().chain(shared))]
    }
}

impl Line {
    pub(super) fn classes(&self) -> String {
        self.classes_of("line")
    }

    pub(super) fn classes_of(&self, part: &str) -> String {
        format!("{part} {} {}", self.colour.class(), self.stroke.class())
    }
}

impl Dot {
    pub(super) fn classes(colour: Colour) -> String {
        format!("dot {}", colour.class())
    }
}

impl Cell {
    pub(super) fn classes(shade: usize) -> String {
        format!("area shade-{shade}")
    }
}

impl Span {
    pub(super) fn classes(&self) -> String {
        format!("area {}", self.event.class())
    }
}

/// The lowest and highest values that a scale makes room for.
pub(super) fn reach(Estimate { value, interval }: Estimate) -> [f64; 2] {
    let [low, high] = interval.unwrap_or([value; 2]);
    [low.max(value / MAX_BAND_REACH), high.min(value * MAX_BAND_REACH)]
}

/// Gives charts one width and one value axis, also when they are zoomed. `name` is theirs alone.
pub fn share_scale(name: &'static str, mut charts: Vec<Chart>) -> Vec<Chart> {
    let ys: Vec<_> = charts.iter().flat_map(Chart::corners).map(|(_, y)| y).collect();
    charts.retain(|chart| !chart.is_empty());
    let width = match (charts.len() % 3, charts.len() % 2) {
        (0, _) => Width::Third,
        (_, 0) => Width::Half,
        _ => Width::Full,
    };
    for chart in &mut charts {
        chart.width = width;
        chart.shared_scale = Some((name, ys.clone()));
    }
    charts
}
