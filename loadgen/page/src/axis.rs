//! Where values fall along one side of a chart, and which of them get a label.

/// How a side of a chart is divided.
pub enum Scale {
    /// From zero.
    Linear,
    /// From zero, with no label between whole numbers.
    Whole,
    Logarithmic,
    /// Linear, with these labels at these values.
    Labelled(Vec<(f64, String)>),
}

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
    pub ticks: Vec<(f64, String)>,
}

/// More labels than this run into each other.
const MAX_TICKS: usize = 9;

impl Axis {
    pub fn new(title: &str, scale: Scale, format: fn(f64) -> String) -> Self {
        Self { title: title.to_owned(), scale, format }
    }

    /// With `round_up`, a linear axis ends on a tick instead of on the largest value.
    pub fn fit(&self, values: impl Iterator<Item = f64>, round_up: bool) -> Fitted {
        let is_logarithmic = matches!(self.scale, Scale::Logarithmic);
        let (min, max) = values
            .filter(|value| value.is_finite() && *value > 0.0)
            .fold(None, |range, value| {
                range.or(Some((value, value))).map(|(min, max)| (value.min(min), value.max(max)))
            })
            .unwrap_or((1.0, 1.0));
        let label = |value: f64| (value, (self.format)(value));
        let (low, high, ticks) = match &self.scale {
            Scale::Linear | Scale::Whole => {
                let max = if matches!(self.scale, Scale::Whole) { max.max(5.0) } else { max };
                let step = round_numbers(max / 6.0, max)
                    .into_iter()
                    .find(|step| *step >= max / 6.0)
                    .unwrap_or(max);
                let high = if round_up { (max / step).ceil() * step } else { max };
                let ticks = (0..=MAX_TICKS)
                    .map(|index| index as f64 * step)
                    .filter(|tick| *tick <= high * 1.0001);
                (0.0, high, ticks.map(label).collect())
            }
            Scale::Logarithmic => {
                let mut ticks = round_numbers(min, max * 1.0001);
                let (low, high) = (ticks[0], ticks[ticks.len() - 1]);
                if ticks.len() > MAX_TICKS {
                    ticks.retain(|tick| (tick.log10() - tick.log10().round()).abs() < 0.01);
                }
                (low, high, ticks.into_iter().map(label).collect())
            }
            Scale::Labelled(ticks) => {
                let ends = ticks.first().zip(ticks.last());
                let (low, high) =
                    ends.map_or((0.0, 1.0), |(first, last)| (first.0, last.0.max(max)));
                let margin = if ticks.len() == 1 { 0.5 } else { 0.0 };
                let shown = ticks.iter().step_by(ticks.len().div_ceil(MAX_TICKS).max(1));
                (low - margin, high + margin, shown.cloned().collect())
            }
        };
        Fitted { low, high, is_logarithmic, ticks }
    }
}

/// The numbers 1, 2, 5, 10, 20 and so on, from the last at or below `min` to the first at or above `max`.
fn round_numbers(min: f64, max: f64) -> Vec<f64> {
    let all: Vec<f64> =
        (-6..19).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power))).collect();
    let first = all.iter().rposition(|number| *number <= min).unwrap_or(0);
    let last = all.iter().position(|number| *number >= max).unwrap_or(all.len() - 1);
    all[first..=last.max(first)].to_vec()
}

impl Fitted {
    /// From 0 at the low end to 1 at the high end.
    pub fn position(&self, value: f64) -> f64 {
        let share = match self.is_logarithmic {
            true => (value / self.low).ln() / (self.high / self.low).ln(),
            false => (value - self.low) / (self.high - self.low),
        };
        if share.is_nan() { 0.0 } else { share.clamp(0.0, 1.0) }
    }
}
