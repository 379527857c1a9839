//! What the script needs of a chart, as JSON. `page.js` declares the same types.

use ringlog_loadgen_report::cells::with_interval;
use serde::Serialize;

use super::axis::Fitted;
use super::content::{Cell, Chart, Dot, Line, Marks, reach};
use super::svg::label_lines;

/// A position, and the lines of its label.
type Tick = (f64, Vec<String>);

#[derive(Serialize)]
struct Data {
    marks: &'static str,
    time: bool,
    scale: Option<&'static str>,
    /// For the x and the y axis, the levels of labels.
    levels: [Vec<Vec<Tick>>; 2],
    /// The classes of a sample and a name, for the rows to refer to.
    labels: Vec<(String, String)>,
    /// From left to right.
    readings: Vec<Reading>,
}

/// What is shown for one place along the x axis.
#[derive(Serialize)]
struct Reading {
    x: f64,
    /// What the y axis must hold while this is in view.
    reach: [f64; 2],
    title: String,
    /// The index of a label, the position along the y axis if there is one, and the value.
    rows: Vec<(usize, Option<f64>, String)>,
}

/// It holds no `<`, and so cannot end the element that it is put in.
pub fn json(chart: &Chart, axes: &[Fitted; 2]) -> String {
    let mut builder = Builder { chart, axes, labels: Vec::new() };
    let (marks, mut readings) = match &chart.marks {
        Marks::Lines(lines) => ("lines", builder.lines(lines)),
        Marks::Dots(dots) => ("dots", dots.iter().map(|dot| builder.dot(dot)).collect()),
        Marks::Cells(cells) => {
            ("cells", cells.chunk_by(|a, b| a.x == b.x).map(|it| builder.column(it)).collect())
        }
    };
    readings.sort_by(|a, b| a.x.total_cmp(&b.x));
    let levels = axes.each_ref().map(|axis| {
        let tick = |(value, label): &(f64, String)| (axis.position(*value), label_lines(label));
        axis.levels.iter().map(|level| level.iter().map(tick).collect()).collect()
    });
    let (time, scale) = (chart.x.is_time(), chart.shared_scale.as_ref().map(|(name, _)| *name));
    let data = Data { marks, time, scale, levels, labels: builder.labels, readings };
    serde_json::to_string(&data).expect("it has no maps").replace('<', "\\u003c")
}

struct Builder<'a> {
    chart: &'a Chart,
    axes: &'a [Fitted; 2],
    labels: Vec<(String, String)>,
}

impl Builder<'_> {
    fn label(&mut self, classes: String, name: &str) -> usize {
        let known = self.labels.iter().position(|it| it.0 == classes && it.1 == name);
        known.unwrap_or_else(|| {
            self.labels.push((classes, name.to_owned()));
            self.labels.len() - 1
        })
    }

    /// One with no rows yet, for marks at the values `ys`.
    fn reading(&self, x: f64, ys: impl IntoIterator<Item = f64>) -> Reading {
        let from_zero = (!self.chart.y.is_logarithmic()).then_some(0.0);
        let positions = ys.into_iter().chain(from_zero).map(|y| self.axes[1].position(y));
        let reach = positions.fold([1.0, 0.0], |[low, high], y| [y.min(low), y.max(high)]);
        let title = self.chart.x.describe(x);
        Reading { x: self.axes[0].position(x), reach, title, rows: Vec::new() }
    }

    fn lines(&mut self, lines: &[Line]) -> Vec<Reading> {
        let mut points = Vec::new();
        for line in lines {
            let label = self.label(line.classes(), &line.name);
            points.extend(line.points.iter().filter_map(|point| Some((point, point.y?, label))));
        }
        points.sort_by(|a, b| a.0.x.total_cmp(&b.0.x));
        let (chart, mut readings) = (self.chart, Vec::new());
        for together in points.chunk_by(|a, b| a.0.x == b.0.x) {
            let x = together[0].0.x;
            let mut reading = self.reading(x, together.iter().flat_map(|(_, y, _)| reach(*y)));
            for (point, y, label) in together {
                let text = with_interval(*y, chart.y.format)
                    + &point.note.as_ref().map(|it| format!(", {it}")).unwrap_or_default();
                reading.rows.push((*label, Some(self.axes[1].position(y.value)), text));
            }
            for span in chart.spans.iter().filter(|span| (span.from..=span.to).contains(&x)) {
                let label = self.label(span.classes(), span.event.meaning());
                reading.rows.push((label, None, String::new()));
            }
            readings.push(reading);
        }
        readings
    }

    fn dot(&mut self, dot: &Dot) -> Reading {
        let mut reading = self.reading(dot.x, [dot.y]);
        let (y, text) = (self.axes[1].position(dot.y), (self.chart.y.format)(dot.y));
        reading.rows.push((self.label(String::new(), "latency"), Some(y), text));
        for (colour, name, text) in &dot.details {
            let label = self.label(colour.map(Dot::classes).unwrap_or_default(), name);
            reading.rows.push((label, None, text.clone()));
        }
        reading
    }

    fn column(&mut self, cells: &[Cell]) -> Reading {
        let [left, right] = cells[0].x;
        let mut reading = self.reading(left.midpoint(right), cells.iter().flat_map(|it| it.y));
        for cell in cells {
            let label = self.label(String::new(), &cell.y.map(self.chart.y.format).join(" to "));
            let middle = self.axes[1].position((cell.y[0] * cell.y[1]).sqrt());
            reading.rows.push((label, Some(middle), cell.text.clone()));
        }
        reading
    }
}
