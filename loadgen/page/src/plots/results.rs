//! The results on a page, and the two sides of a run that they are timed on.

use ringlog_loadgen_model::result::{Interval, Latency, Run, SlowRecord};

use crate::chart::{Line, Point};
use crate::style::{Colour, Stroke};

/// One result of a page. Among several, it gives its name and colour to all its lines.
pub struct Named<'a, T> {
    pub result: &'a T,
    among: Option<(usize, &'a str)>,
}

impl<'a, T> Named<'a, T> {
    pub fn all(results: Vec<(&'a str, &'a T)>) -> Vec<Self> {
        let are_several = results.len() > 1;
        let named =
            |(place, (name, result))| Self { result, among: are_several.then_some((place, name)) };
        results.into_iter().enumerate().map(named).collect()
    }

    pub fn is_alone(&self) -> bool {
        self.among.is_none()
    }

    pub fn colour(&self, alone: Colour) -> Colour {
        self.among.map_or(alone, |(place, _)| Colour::Result(place))
    }

    /// The name of something that belongs to this result.
    pub fn name(&self, what: &str) -> String {
        match self.among {
            None => what.to_owned(),
            Some((_, name)) if what.is_empty() => name.to_owned(),
            Some((_, name)) => format!("{name}: {what}"),
        }
    }

    pub fn line(&self, what: &str, colour: Colour, stroke: Stroke, points: Vec<Point>) -> Line {
        Line { name: self.name(what), colour: self.colour(colour), stroke, points }
    }

    /// The only line of this result in a chart.
    pub fn only_line(&self, what: &str, colour: Colour, points: Vec<Point>) -> Line {
        self.line(if self.is_alone() { what } else { "" }, colour, Stroke::Main, points)
    }
}

/// Until when a record is timed.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    EndToEnd,
    Ack,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::EndToEnd, Self::Ack];

    /// The one that users wait for, as far as all of `runs` timed it.
    pub fn common<'a>(mut runs: impl Iterator<Item = &'a Run>) -> Self {
        let have_consumers = runs.all(|run| !run.subscriptions.is_empty());
        if have_consumers { Self::EndToEnd } else { Self::Ack }
    }

    pub fn name(self) -> &'static str {
        self.choose("end to end", "ack")
    }

    pub fn title(self) -> &'static str {
        self.choose("End-to-end", "Ack")
    }

    pub fn definition(self) -> &'static str {
        self.choose(
            "From when a record was due until a consumer had it.",
            "From when a record was due until the broker acknowledged it.",
        )
    }

    pub fn colour(self) -> Colour {
        self.choose(Colour::Consumers, Colour::Producers)
    }

    pub fn latency(self, run: &Run) -> &Latency {
        self.choose(&run.latency.end_to_end, &run.latency.ack)
    }

    pub fn latency_from_send(self, run: &Run) -> &Latency {
        self.choose(&run.latency.end_to_end_from_send, &run.latency.ack_from_send)
    }

    pub fn latency_in(self, interval: &Interval) -> &Latency {
        self.choose(&interval.end_to_end, &interval.ack)
    }

    pub fn slow_records(self, run: &Run) -> &[SlowRecord] {
        self.choose(&run.tail.end_to_end, &run.tail.ack)
    }

    fn choose<T>(self, end_to_end: T, ack: T) -> T {
        if self == Self::EndToEnd { end_to_end } else { ack }
    }
}
