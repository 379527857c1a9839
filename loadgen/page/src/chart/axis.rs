//! Where values fall along one side of a chart, and which of them get a label.

use ringlog_format::units;

/// More labels than this run into each other.
const MAX_TICKS: usize = 9;
/// How many ever finer sets of labels an axis from zero offers for zooming.
const LINEAR_LEVELS: usize = 12;
/// The finest labels of a time axis divide it into at most this many parts.
const MAX_TIME_TICKS: f64 = 200.0;

/// A value and its label, which may have a second line.
pub type Tick = (f64, String);

/// How a side of a chart is divided.
#[derive(Clone)]
pub enum Scale {
    /// From zero.
    Linear,
    /// From zero, with no label between whole numbers.
    Whole,
    /// From zero, in steps that are powers of two.
    Binary,
    Logarithmic,
    /// Linear, with these labels at these values, in rising order.
    Labelled(Vec<Tick>),
    /// From zero to `end_seconds`. Each point stands for the `slot_seconds` around it.
    Time {
        end_seconds: f64,
        slot_seconds: f64,
    },
}

#[derive(Clone)]
pub struct Axis {
    pub title: String,
    pub scale: Scale,
    pub format: fn(f64) -> String,
}

/// An axis fitted to its data.
pub struct Fitted {
    low: f64,
    high: f64,
    is_logarithmic: bool,
    /// Sets of labels, from coarse to fine. A view takes the finest that is not crowded in it.
    pub levels: Vec<Vec<Tick>>,
}

impl Axis {
    pub fn new(scale: Scale, format: fn(f64) -> String) -> Self {
        Self { title: String::new(), scale, format }
    }

    pub fn latency() -> Self {
        Self::new(Scale::Logarithmic, units::microseconds)
    }

    pub fn count() -> Self {
        Self::new(Scale::Whole, units::short_count)
    }

    pub fn bytes() -> Self {
        Self::new(Scale::Binary, units::size)
    }

    pub fn time(end_seconds: f64, slot_seconds: f64) -> Self {
        let seconds = |value: f64| format!("{} s", (value * 1e3).round() / 1e3);
        Self::new(Scale::Time { end_seconds, slot_seconds }, seconds)
    }

    pub fn titled(self, title: &str) -> Self {
        Self { title: title.to_owned(), ..self }
    }

    pub fn is_time(&self) -> bool {
        matches!(self.scale, Scale::Time { .. })
    }

    pub fn is_logarithmic(&self) -> bool {
        matches!(self.scale, Scale::Logarithmic)
    }

    /// What the points at `value` stand for.
    pub fn describe(&self, value: f64) -> String {
        match &self.scale {
            Scale::Time { slot_seconds, .. } if *slot_seconds > 0.0 => {
                [-0.5, 0.5].map(|side| (self.format)(value + side * slot_seconds)).join(" to ")
            }
            Scale::Labelled(ticks) => match ticks.iter().find(|tick| tick.0 == value) {
                Some((_, label)) => label.lines().next().unwrap_or_default().to_owned(),
                None => (self.format)(value),
            },
            _ => (self.format)(value),
        }
    }

    pub fn fit(&self, values: impl IntoIterator<Item = f64>) -> Fitted {
        let values = values.into_iter().filter(|value| value.is_finite() && *value > 0.0);
        let (min, max) = values
            .map(|value| (value, value))
            .reduce(|(min, max), (value, _)| (min.min(value), max.max(value)))
            .unwrap_or((1.0, 1.0));
        let label = |value: f64| (value, (self.format)(value));
        let multiples = |step: f64, count: usize, high: f64| -> Vec<Tick> {
            let all = (0..=count).map(|index| index as f64 * step);
            all.take_while(|tick| *tick <= high * 1.0001).map(label).collect()
        };
        let (low, high, levels) = match &self.scale {
            Scale::Linear | Scale::Whole | Scale::Binary => {
                let steps: Vec<f64> = match self.scale {
                    Scale::Binary => (0..64).map(|power| 2f64.powi(power)).collect(),
                    Scale::Whole => round_numbers().filter(|step| *step >= 1.0).collect(),
                    _ => round_numbers().collect(),
                };
                // A line along the very top would be half cut off.
                let max = max * 1.01;
                let fits = |step: &f64| max / step <= (MAX_TICKS - 1) as f64;
                let index = steps.iter().position(fits).unwrap_or(steps.len() - 1);
                let high = (max / steps[index]).ceil() * steps[index];
                let finer = steps[..=index].iter().rev().take(LINEAR_LEVELS);
                (0.0, high, finer.map(|step| multiples(*step, MAX_TICKS, high)).collect())
            }
            Scale::Time { end_seconds: end, .. } => {
                let useful = |step: &f64| (end / MAX_TIME_TICKS..=*end).contains(step);
                let steps = round_numbers().rev().filter(useful);
                (0.0, *end, steps.map(|step| multiples(step, usize::MAX, *end)).collect())
            }
            Scale::Logarithmic => {
                let low = round_numbers().rfind(|it| *it <= min).unwrap_or(min);
                let high = round_numbers().find(|it| *it >= max && *it > low).unwrap_or(max);
                let every = |nth| {
                    let ticks = round_numbers().step_by(nth);
                    ticks.filter(|tick| (low..=high).contains(tick)).map(label).collect()
                };
                // Targets and offered rates are round numbers, and would lie on the edge.
                (low.min(min / 1.05), high.max(max * 1.05), [9, 3, 1].map(every).into())
            }
            Scale::Labelled(ticks) => {
                let ends = ticks.first().zip(ticks.last());
                let (low, high) = ends.map_or((0.0, max), |(first, last)| (first.0, last.0));
                let high = if ticks.len() > 1 { high.max(max) } else { high };
                let margin = if high > low { (high - low) * 0.02 } else { 0.5 };
                let levels = (0..=ticks.len().max(1).ilog2()).rev();
                let every = |power| ticks.iter().step_by(2usize.pow(power)).cloned().collect();
                (low - margin, high + margin, levels.map(every).collect())
            }
        };
        Fitted { low, high, is_logarithmic: self.is_logarithmic(), levels }
    }
}

/// The numbers 1, 2, 5, 10, 20 and so on, from a thousandth.
fn round_numbers() -> impl DoubleEndedIterator<Item = f64> {
    (-3..19).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power)))
}

impl Fitted {
    /// From 0 at the low end to 1 at the high end. What lies far outside is brought closer.
    pub fn position(&self, value: f64) -> f64 {
        let share = match self.is_logarithmic {
            true => (value / self.low).ln() / (self.high / self.low).ln(),
            false => (value - self.low) / (self.high - self.low),
        };
        if share.is_nan() { 0.0 } else { (share.clamp(-1.0, 2.0) * 1e5).round() / 1e5 }
    }

    /// The labels for the whole axis.
    pub fn ticks(&self) -> &[Tick] {
        self.levels.iter().rfind(|level| level.len() <= MAX_TICKS).map_or(&[], Vec::as_slice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(axis: Axis, values: &[f64]) -> String {
        let fitted = axis.fit(values.iter().copied());
        Vec::from_iter(fitted.ticks().iter().map(|(_, label)| label.as_str())).join(", ")
    }

    #[test]
    fn labels_are_round_in_their_unit_and_reach_the_largest_value() {
        assert_eq!(labels(Axis::count(), &[21e3]), "0, 5k, 10k, 15k, 20k, 25k");
        assert_eq!(labels(Axis::count(), &[0.0, f64::NAN]), "0, 1, 2");
        assert_eq!(labels(Axis::bytes(), &[4.5e6]), "0 B, 1 MiB, 2 MiB, 3 MiB, 4 MiB, 5 MiB");
        assert_eq!(labels(Axis::latency(), &[300.0, 1500.0]), "200 µs, 500 µs, 1 ms, 2 ms");
        assert_eq!(labels(Axis::latency(), &[30.0, 2e5]), "100 µs, 1 ms, 10 ms, 100 ms");
        assert_eq!(labels(Axis::time(0.95, 0.1), &[]), "0 s, 0.2 s, 0.4 s, 0.6 s, 0.8 s");
    }
}
