//! Figures as the tables write them.

use ringlog_format::units;
use ringlog_loadgen_model::statistics::Estimate;

pub fn whole(value: f64) -> String {
    units::count(value.round() as u64)
}

/// Such as `120 (98 to 147)`.
pub fn with_interval(estimate: Estimate, show: impl Fn(f64) -> String) -> String {
    match estimate.interval.map(|ends| ends.map(&show)) {
        Some([low, high]) => format!("{} ({low} to {high})", show(estimate.value)),
        None => show(estimate.value),
    }
}

/// The same in less room, by the longer side of the interval: `120 ±23%`, or `120 ×/÷ 2.5` where the
/// two sides are far from equal.
pub fn with_margin(estimate: Estimate, show: impl Fn(f64) -> String) -> String {
    let value = show(estimate.value);
    match estimate.interval.filter(|_| estimate.value > 0.0).map(|[_, high]| high / estimate.value)
    {
        Some(factor) if factor < 1.5 => format!("{value} ±{}%", whole((factor - 1.0) * 100.0)),
        Some(1e4..) => format!("{value} ×/÷ over 10,000"),
        Some(factor) => format!("{value} ×/÷ {}", units::figure(factor)),
        None => value,
    }
}
