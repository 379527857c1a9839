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

/// The same in less room, by the larger side of the interval: `120 ±23%`.
pub fn with_margin(estimate: Estimate, show: impl Fn(f64) -> String) -> String {
    match estimate.interval.filter(|_| estimate.value > 0.0) {
        Some([_, high]) => {
            format!("{} ±{}%", show(estimate.value), whole((high / estimate.value - 1.0) * 100.0))
        }
        None => show(estimate.value),
    }
}
