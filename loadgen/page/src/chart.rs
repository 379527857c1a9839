//! Line charts as inline SVG. Colours come from the page's style sheet, so they follow its theme.

use super::axis::Axis;
use super::escape;

const LEFT: f64 = 62.0;
const RIGHT: f64 = 28.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = 46.0;
/// The style sheet has this many series colours.
pub const COLOURS: usize = 8;
/// Up to this many points are marked one by one, each with its value as a tooltip.
const MAX_MARKED_POINTS: usize = 24;

#[derive(Clone, Copy, PartialEq)]
pub enum Stroke {
    Solid,
    Dashed,
}

pub struct Series {
    pub name: String,
    pub colour: usize,
    pub stroke: Stroke,
    /// A point whose y is not finite breaks the line.
    pub points: Vec<(f64, f64)>,
}

/// A shaded stretch of the x axis.
pub struct Band {
    pub from: f64,
    pub to: f64,
    /// Also its class in the style sheet.
    pub name: &'static str,
}

pub struct Chart {
    pub title: &'static str,
    pub caption: &'static str,
    pub is_wide: bool,
    pub x: Axis,
    pub y: Axis,
    pub series: Vec<Series>,
    pub bands: Vec<Band>,
}

impl Chart {
    pub fn new(title: &'static str, caption: &'static str, x: Axis, y: Axis) -> Self {
        Self { title, caption, is_wide: false, x, y, series: Vec::new(), bands: Vec::new() }
    }

    /// Adds a line, unless it has nothing to show.
    pub fn line(&mut self, name: String, colour: usize, stroke: Stroke, points: Vec<(f64, f64)>) {
        if points.iter().any(|(_, y)| y.is_finite()) {
            self.series.push(Series { name, colour: colour % COLOURS, stroke, points });
        }
    }

    /// A `<figure>`, or nothing if there are no lines.
    pub fn render(&self) -> String {
        if self.series.is_empty() {
            return String::new();
        }
        let class = if self.is_wide { " class=\"wide\"" } else { "" };
        let (title, caption) = (self.title, self.caption);
        format!(
            "<figure{class}><h2>{title}</h2><p>{caption}</p>{}{}</figure>\n",
            self.svg(),
            self.legend()
        )
    }

    fn svg(&self) -> String {
        let (width, height) = if self.is_wide { (1080.0, 380.0) } else { (514.0, 280.0) };
        let (right, bottom) = (width - RIGHT, height - BOTTOM);
        let points = || self.series.iter().flat_map(|series| &series.points);
        let (x_axis, y_axis) = (
            self.x.fit(points().map(|point| point.0), false),
            self.y.fit(points().map(|point| point.1), true),
        );
        let x_of = |value| LEFT + x_axis.position(value) * (right - LEFT);
        let y_of = |value| bottom - y_axis.position(value) * (bottom - TOP);

        let mut svg = format!(
            r#"<svg viewBox="0 0 {width} {height}" role="img" aria-label="{}">"#,
            self.title
        );
        for Band { from, to, name } in &self.bands {
            let (x, width, height) =
                (x_of(*from), (x_of(*to) - x_of(*from)).max(1.5), bottom - TOP);
            svg += &format!(
                r#"<rect class="{name}" x="{x:.1}" y="{TOP}" width="{width:.1}" height="{height}"/>"#
            );
        }
        for (value, label) in &y_axis.ticks {
            let (x, y) = (LEFT - 8.0, y_of(*value));
            svg += &format!(
                r#"<path class="grid" d="M{LEFT} {y:.1}H{right}"/><text x="{x}" y="{y:.1}" dy="4" text-anchor="end">{}</text>"#,
                escape(label)
            );
        }
        for (value, label) in &x_axis.ticks {
            let x = x_of(*value);
            svg += &format!(
                r#"<path class="grid" d="M{x:.1} {TOP}V{bottom}"/><text x="{x:.1}" y="{bottom}" dy="18" text-anchor="middle">{}</text>"#,
                escape(label)
            );
        }
        svg += &format!(
            r#"<path class="axis" d="M{LEFT} {bottom}H{right}"/><text x="{}" y="{height}" dy="-6" text-anchor="middle">{}</text>"#,
            LEFT.midpoint(right),
            escape(&self.x.title)
        );
        // Drawn last to first, so that the most important line lies on top.
        for series in self.series.iter().rev() {
            let (name, mut path, mut marks) = (escape(&series.name), String::new(), String::new());
            let mut is_drawing = false;
            for &(x_value, y_value) in &series.points {
                let was_drawing = std::mem::replace(&mut is_drawing, y_value.is_finite());
                if !is_drawing {
                    continue;
                }
                let (x, y) = (x_of(x_value), y_of(y_value));
                // The empty stroke after a move makes a lone point visible.
                path += &if was_drawing {
                    format!("L{x:.1} {y:.1}")
                } else {
                    format!("M{x:.1} {y:.1}h0")
                };
                if series.points.len() <= MAX_MARKED_POINTS {
                    let value = (self.y.format)(y_value);
                    marks += &format!(
                        r#"<circle cx="{x:.1}" cy="{y:.1}" r="3.2"><title>{name}: {value}</title></circle>"#
                    );
                }
            }
            svg += &format!(
                r#"<g class="{}"><path d="{path}"><title>{name}</title></path>{marks}</g>"#,
                series.class()
            );
        }
        svg + "</svg>"
    }

    fn legend(&self) -> String {
        let mut items: Vec<_> =
            self.series.iter().map(|series| (series.class(), escape(&series.name))).collect();
        items.extend(
            self.bands.iter().map(|band| (format!("band {}", band.name), band.name.to_owned())),
        );
        items.dedup();
        let items: String = items
            .iter()
            .map(|(class, name)| format!(r#"<li><i class="{class}"></i>{name}</li>"#))
            .collect();
        format!(r#"<ul class="legend">{items}</ul>"#)
    }
}

impl Series {
    fn class(&self) -> String {
        format!(
            "line c{}{}",
            self.colour,
            if self.stroke == Stroke::Dashed { " dashed" } else { "" }
        )
    }
}
