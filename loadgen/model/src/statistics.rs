//! What repeated rounds say about a figure, and about the ratio of two.
//!
//! Rates and latencies vary by factors and have long upper tails, so everything here works on
//! logarithms: an estimate is a geometric mean, and its interval is Student's. The rounds are the
//! samples, not the records: records of one round share whatever disturbed it.

use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

/// The share of intervals that hold the true value.
pub const CONFIDENCE: f64 = 0.95;

/// A figure, with its 95% interval if it was measured more than once.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    pub value: f64,
    /// The lowest and highest that the true value is likely to be.
    pub interval: Option<[f64; 2]>,
}

impl Estimate {
    /// From the figure's value in each round. Of no rounds, it is not a number.
    pub fn of(rounds: &[f64]) -> Self {
        match *rounds {
            [only] => Self { value: only, interval: None },
            _ if are_positive(rounds) => Mean::of(&logarithms(rounds)).estimate().map(f64::exp),
            // Zero has no logarithm, and counts such as failures are often zero.
            _ => Mean::of(rounds).estimate().map(|value| if value < 0.0 { 0.0 } else { value }),
        }
    }

    /// The same in another unit. `convert` must keep the order of values.
    pub fn map(self, convert: impl Fn(f64) -> f64) -> Self {
        Self { value: convert(self.value), interval: self.interval.map(|ends| ends.map(&convert)) }
    }
}

/// How many times a figure is as large as its baseline.
#[derive(Clone, Copy, Debug)]
pub struct Ratio(Mean);

impl Ratio {
    /// In pairs if the rounds took turns and none is missing, and otherwise as groups.
    pub fn of(baseline: &[f64], other: &[f64], took_turns: bool) -> Option<Self> {
        match took_turns && baseline.len() == other.len() {
            true => Self::of_pairs(baseline, other),
            false => Self::of_groups(baseline, other),
        }
    }

    /// From rounds that took turns, so that each pair shares the state of the machine. There is
    /// none unless all values are positive.
    pub fn of_pairs(baseline: &[f64], other: &[f64]) -> Option<Self> {
        let ratios: Vec<_> = baseline.iter().zip(other).map(|(base, it)| it / base).collect();
        (are_positive(baseline) && are_positive(other))
            .then(|| Self(Mean::of(&logarithms(&ratios))))
    }

    /// From rounds that ran apart, by Welch's method. A side with one round is taken to vary as
    /// much as the other.
    pub fn of_groups(baseline: &[f64], other: &[f64]) -> Option<Self> {
        if !are_positive(baseline) || !are_positive(other) {
            return None;
        }
        let [first, second] = [baseline, other].map(|rounds| Mean::of(&logarithms(rounds)));
        let error = match (first.error, second.error) {
            (Some(a), Some(b)) => {
                let variance = a.variance + b.variance;
                let spread = a.variance.powi(2) / a.freedom + b.variance.powi(2) / b.freedom;
                let freedom = if spread > 0.0 { variance.powi(2) / spread } else { 1.0 };
                Some(StandardError { variance, freedom })
            }
            (Some(known), None) | (None, Some(known)) => {
                Some(StandardError { variance: known.variance * (known.freedom + 2.0), ..known })
            }
            (None, None) => None,
        };
        Some(Self(Mean { value: second.value - first.value, error }))
    }

    /// Widens it by an error that no round shows, and whose logarithm has this standard deviation.
    pub fn with_drift(self, deviation: f64) -> Self {
        /// Student's distribution is the normal one by then.
        const MAX_FREEDOM: f64 = 1e4;
        let widen = |StandardError { variance: seen, freedom }| {
            let variance = seen + deviation.powi(2);
            StandardError {
                variance,
                freedom: MAX_FREEDOM.min(freedom * (variance / seen).powi(2)),
            }
        };
        Self(Mean { error: self.0.error.map(widen), ..self.0 })
    }

    pub fn estimate(self) -> Estimate {
        self.0.estimate().map(f64::exp)
    }

    /// The chance that equal sides give a ratio this far from 1, in either direction. Single
    /// rounds cannot tell.
    pub fn p_value(self) -> Option<f64> {
        let error = self.0.error?;
        Some(match (self.0.value.abs(), error.variance.sqrt()) {
            (0.0, _) => 1.0,
            (_, 0.0) => 0.0,
            (distance, deviation) => 2.0 * error.distribution().sf(distance / deviation),
        })
    }
}

/// Which of several tests show a real difference, such that chance alone passes any of them at
/// most one time in twenty, however many there are. This is Holm's method.
pub fn significant(p_values: &[f64]) -> Vec<bool> {
    let mut order: Vec<_> = (0..p_values.len()).collect();
    order.sort_by(|a, b| p_values[*a].total_cmp(&p_values[*b]));
    let mut passed = vec![false; p_values.len()];
    for (rank, index) in order.into_iter().enumerate() {
        if p_values[index] > (1.0 - CONFIDENCE) / (p_values.len() - rank) as f64 {
            break;
        }
        passed[index] = true;
    }
    passed
}

fn are_positive(values: &[f64]) -> bool {
    !values.is_empty() && values.iter().all(|value| *value > 0.0 && value.is_finite())
}

fn logarithms(values: &[f64]) -> Vec<f64> {
    values.iter().map(|value| value.ln()).collect()
}

#[derive(Clone, Copy, Debug)]
struct Mean {
    value: f64,
    error: Option<StandardError>,
}

#[derive(Clone, Copy, Debug)]
struct StandardError {
    variance: f64,
    freedom: f64,
}

impl StandardError {
    fn distribution(self) -> StudentsT {
        StudentsT::new(0.0, 1.0, self.freedom).expect("there is at least one degree of freedom")
    }
}

impl Mean {
    fn of(values: &[f64]) -> Self {
        let count = values.len() as f64;
        let error = StandardError { variance: values.variance() / count, freedom: count - 1.0 };
        Self { value: values.mean(), error: error.variance.is_finite().then_some(error) }
    }

    fn estimate(self) -> Estimate {
        let interval = self.error.map(|error| {
            let reach = error.distribution().inverse_cdf(CONFIDENCE.midpoint(1.0));
            [-reach, reach].map(|reach| self.value + reach * error.variance.sqrt())
        });
        Estimate { value: self.value, interval }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_close(found: f64, expected: f64) {
        assert!((found / expected - 1.0).abs() < 1e-3, "{found} for {expected}");
    }

    /// Rounds around `centre` whose logarithms are about normal.
    fn rounds(rng: &mut fastrand::Rng, count: usize, centre: f64, deviation: f64) -> Vec<f64> {
        let mut normal = || (0..12).map(|_| rng.f64()).sum::<f64>() - 6.0;
        (0..count).map(|_| centre * (deviation * normal()).exp()).collect()
    }

    #[test]
    fn an_estimate_is_the_geometric_mean_with_students_interval() {
        let estimate = Estimate::of(&[10.0, 100.0, 1_000.0]);
        assert_close(estimate.value, 100.0);
        // Student's t for two degrees of freedom is 4.3027.
        assert_close(estimate.interval.unwrap()[1], 100.0 * 10f64.powf(4.3027 / 3f64.sqrt()));
        assert_eq!(Estimate::of(&[7.0]), Estimate { value: 7.0, interval: None });
        assert_eq!(Estimate::of(&[0.0, 4.0]).value, 2.0);
        assert_eq!(Estimate::of(&[0.0, 4.0]).interval.unwrap()[0], 0.0);
        assert!(Estimate::of(&[]).value.is_nan());
    }

    #[test]
    fn intervals_hold_the_truth_nineteen_times_in_twenty() {
        type Method = fn(&[f64], &[f64]) -> Option<Ratio>;
        let cases: [(Method, usize, f64); 4] = [
            (Ratio::of_pairs, 5, 0.2),
            (Ratio::of_groups, 5, 0.2),
            (Ratio::of_groups, 8, 0.6),
            (Ratio::of_groups, 1, 0.2),
        ];
        let mut rng = fastrand::Rng::with_seed(20);
        for (method, count, deviation) in cases {
            let holds = |_: &u32| {
                let baseline = rounds(&mut rng, 5, 100.0, 0.2);
                let ratio = method(&baseline, &rounds(&mut rng, count, 150.0, deviation));
                let [low, high] = ratio.unwrap().estimate().interval.unwrap();
                (low..high).contains(&1.5)
            };
            let held = (0..2_000).filter(holds).count();
            assert!((1_865..=1_935).contains(&held), "{held} of 2,000, with {count} rounds");
        }
    }

    #[test]
    fn pairs_see_through_a_drift_that_hides_the_difference_between_groups() {
        let (baseline, other) = ([100.0, 200.0, 400.0], [110.0, 222.0, 436.0]);
        assert!(Ratio::of_pairs(&baseline, &other).unwrap().p_value().unwrap() < 0.01);
        assert!(Ratio::of_groups(&baseline, &other).unwrap().p_value().unwrap() > 0.5);
    }

    #[test]
    fn single_rounds_decide_nothing_and_constant_ones_everything() {
        let p_value = |a: &[f64], b: &[f64]| Ratio::of_groups(a, b).unwrap().p_value();
        assert_eq!(p_value(&[1.0], &[9.0]), None);
        assert_eq!(p_value(&[2.0, 2.0], &[2.0, 2.0]), Some(1.0));
        assert_eq!(p_value(&[2.0, 2.0], &[3.0, 3.0]), Some(0.0));
        assert!(Ratio::of_groups(&[0.0, 1.0], &[1.0, 1.0]).is_none());
    }

    #[test]
    fn drift_leaves_room_even_between_constant_rounds() {
        let ratio = Ratio::of_groups(&[2.0, 2.0], &[2.0, 2.0]).unwrap().with_drift(0.1);
        assert_close(ratio.estimate().interval.unwrap()[1], 0.196f64.exp());
        assert_eq!(Ratio::of_groups(&[1.0], &[9.0]).unwrap().with_drift(0.1).p_value(), None);
    }

    #[test]
    fn more_tests_need_stronger_evidence() {
        assert_eq!(significant(&[0.04]), [true]);
        assert_eq!(significant(&[0.04, 0.5]), [false, false]);
        assert_eq!(significant(&[0.04, 0.02]), [true, true]);
    }
}
