//! Limits on the figures of one result, and on how much worse one may be than another.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};
use ringlog_format::units;
use ringlog_loadgen_model::result::{Figure, Measurement, SweepPoint, Unit};

use crate::cells::with_interval;

fn metric(text: &str) -> Result<(String, Unit)> {
    let name = text.trim().to_lowercase().replace('_', "-");
    let unit = Unit::of(&name).with_context(|| {
        format!(
            "there is no metric {name:?}; there are produced, consumed, records-per-cpu-second, \
             broker-memory, highest-rate, and percentiles such as ack.p99 and end-to-end.p99.9"
        )
    })?;
    Ok((name, unit))
}

/// How much worse than the baseline a metric, or each of the usual ones, may be.
#[derive(Clone, Debug)]
pub struct Regression {
    pub metric: Option<String>,
    pub share: f64,
}

impl FromStr for Regression {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, share) =
            text.split_once('=').map_or((None, text), |(it, share)| (Some(it), share));
        let share = match share.trim().strip_suffix('%') {
            Some(percent) => percent.trim().parse::<f64>().ok().map(|percent| percent / 100.0),
            None => units::parse_fraction(share).ok(),
        };
        Ok(Self {
            metric: name.map(metric).transpose()?.map(|(name, _)| name),
            share: share.filter(|it| *it >= 0.0).context("write it like 10% or ack.p99=25%")?,
        })
    }
}

/// A value that a metric must not pass.
#[derive(Clone, Debug)]
pub struct Bound {
    metric: String,
    value: f64,
}

impl FromStr for Bound {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, value) =
            text.split_once('=').context("write it like ack.p99=5ms or produced=50k")?;
        let (metric, unit) = metric(name)?;
        let value = match unit {
            Unit::Microseconds => {
                units::parse_duration(value, Duration::from_millis(1))?.as_secs_f64() * 1e6
            }
            Unit::Bytes => units::parse_size(value)? as f64,
            _ => units::parse_count(value.trim().trim_end_matches("/s"))? as f64,
        };
        Ok(Self { metric, value })
    }
}

/// What one result must meet.
pub struct Limits<'a> {
    pub highest: &'a [Bound],
    pub lowest: &'a [Bound],
    pub failed_share: f64,
}

impl Limits<'_> {
    /// A sentence for each limit that was missed. With rounds, the estimate is what counts.
    pub fn missed(&self, measurement: &Measurement) -> Vec<String> {
        let (mut figures, mut missed) = (measurement.figures(), self.failures(measurement));
        if let Measurement::Sweep(sweep) = measurement {
            // A limit may name any percentile, and not only those that a sweep's tables show.
            figures.retain(|figure| figure.point.is_none());
            for SweepPoint { value, run } in &sweep.points {
                figures.extend(
                    run.figures().into_iter().map(|it| Figure { point: Some(value.clone()), ..it }),
                );
            }
        }
        for (bounds, side, sign) in [(self.highest, "above", 1.0), (self.lowest, "below", -1.0)] {
            for Bound { metric, value } in bounds {
                let mut named = figures.iter().filter(|figure| figure.name == *metric).peekable();
                if named.peek().is_none() {
                    missed.push(format!("{metric} has a limit, but was not measured"));
                }
                missed.extend(named.filter(|it| sign * (it.estimate.value - value) > 0.0).map(
                    |it| {
                        let found = with_interval(it.estimate, |value| it.unit.show(value));
                        format!(
                            "{} is {found}, {side} the limit of {}",
                            it.label(),
                            it.unit.show(*value)
                        )
                    },
                ));
            }
        }
        missed
    }

    fn failures(&self, measurement: &Measurement) -> Vec<String> {
        let runs = match measurement {
            // These overload a broker on purpose.
            Measurement::Sweep(sweep) if sweep.setting == "rate" => Vec::new(),
            _ => measurement.runs(),
        };
        let worst = runs.iter().map(|run| run.sends.failed_share()).fold(0.0, f64::max);
        Vec::from_iter((worst > self.failed_share).then(|| {
            format!(
                "{} of the sends failed, and --max-failed allows {}",
                units::percent(worst),
                units::percent(self.failed_share)
            )
        }))
    }
}
