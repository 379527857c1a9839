//! Whether one result is better or worse than a baseline, figure by figure. A difference counts only
//! if the rounds show that it is not chance, and it is large enough to matter.

use ringlog_loadgen_model::result::{Document, Figure, Measurement};
use ringlog_loadgen_model::statistics::{self, Estimate, Ratio};
use serde::Serialize;

use crate::thresholds::Regression;

/// A difference that no threshold names counts from this size on.
const NOTICEABLE_SHARE: f64 = 0.05;
/// A machine's speed changes between two commands by more than the rounds of either show. With this
/// allowance for that, `benches/gate_experiment.py` finds at most one false verdict of worse in twenty.
const DRIFT: f64 = 0.025;
/// The figures that a verdict rests on, unless a threshold adds others. Higher percentiles are too
/// noisy. Beside each is the factor beyond which even single runs decide, if there is one.
const USUAL: [(&str, Option<f64>); 10] = [
    ("produced", Some(3.0)),
    ("consumed", Some(3.0)),
    ("records-per-cpu-second", Some(3.0)),
    ("ack.p50", Some(30.0)),
    ("ack.p99", None),
    ("end-to-end.p50", Some(30.0)),
    ("end-to-end.p99", None),
    ("highest-rate", None),
    ("fetch.p50", Some(30.0)),
    ("fetch.p99", None),
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Better,
    Worse,
    Inconclusive,
}

impl Verdict {
    pub fn word(self) -> &'static str {
        match self {
            Self::Better => "better",
            Self::Worse => "worse",
            Self::Inconclusive => "inconclusive",
        }
    }
}

/// One figure of a result against the baseline's.
#[derive(Debug, Serialize)]
pub struct Judged {
    #[serde(flatten)]
    pub figure: Figure,
    pub baseline: Estimate,
    /// Unset if either has a round with the value zero.
    pub ratio: Option<Estimate>,
    pub verdict: Verdict,
    /// Whether the result's verdict rests on it.
    pub is_decisive: bool,
    /// By what share it may be worse without counting.
    pub allowed: f64,
    #[serde(skip)]
    p_value: Option<f64>,
}

impl Judged {
    /// By what share it is worse than the baseline at this ratio; negative if it is better.
    pub fn loss_at(&self, ratio: f64) -> f64 {
        if self.figure.unit.is_better_higher() { 1.0 - ratio } else { ratio - 1.0 }
    }

    pub fn loss(&self) -> f64 {
        self.loss_at(self.figure.estimate.value / self.baseline.value)
    }

    /// The greatest loss that its interval leaves room for.
    pub fn possible_loss(&self) -> Option<f64> {
        let [low, high] = self.ratio?.interval?.map(|end| self.loss_at(end));
        Some(low.max(high))
    }

    pub fn has_rounds(&self) -> bool {
        self.p_value.is_some()
    }

    /// Whether it is beyond all noise, where the rounds cannot be tested.
    fn is_glaring(&self) -> bool {
        let usual = USUAL.iter().find(|(name, _)| *name == self.figure.name);
        let ratio = self.figure.estimate.value / self.baseline.value;
        let is_beyond = |factor: f64| ratio > factor || ratio < factor.recip();
        !self.has_rounds() && is_beyond(usual.and_then(|it| it.1).unwrap_or(f64::MAX))
    }
}

/// Whether a figure has a say in the verdict. If there are thresholds, only those that they cover do.
pub fn is_decisive(figure: &Figure, document: &Document, thresholds: &[Regression]) -> bool {
    // Two searches for the highest rate try different rates, so only their answers compare, unless asked.
    let is_trial = figure.point.is_some()
        && matches!(&document.measurement, Measurement::Sweep(sweep) if sweep.target.is_some());
    let is_covered = match thresholds {
        [] => is_usual(&figure.name),
        _ => allowed_share(thresholds, &figure.name).is_some(),
    };
    let is_named = thresholds.iter().any(|it| it.metric.as_ref() == Some(&figure.name));
    is_covered && (is_named || !is_trial)
}

fn is_usual(metric: &str) -> bool {
    USUAL.iter().any(|(name, _)| *name == metric)
}

/// A threshold that names the metric wins over one that does not.
fn allowed_share(thresholds: &[Regression], metric: &str) -> Option<f64> {
    let last_for = |name| thresholds.iter().rfind(|threshold| threshold.metric.as_deref() == name);
    let threshold = last_for(Some(metric)).or_else(|| last_for(None).filter(|_| is_usual(metric)));
    threshold.map(|threshold| threshold.share)
}

/// Judges each figure that both results have.
pub fn judge(baseline: &Document, other: &Document, thresholds: &[Regression]) -> Vec<Judged> {
    let took_turns = baseline.turns.is_some() && baseline.turns == other.turns;
    let before = baseline.measurement.figures();
    let pair = |figure: Figure| {
        let base =
            before.iter().find(|it| (&it.point, &it.name) == (&figure.point, &figure.name))?;
        // Zero has no logarithm. For the test, it stands for half of the least that was seen.
        let all = || base.rounds.iter().chain(&figure.rounds).copied();
        let floor = all().filter(|value| *value > 0.0).reduce(f64::min).unwrap_or(1.0) / 2.0;
        let [first, second] = [&base.rounds, &figure.rounds]
            .map(|it| Vec::from_iter(it.iter().map(|value| value.max(floor))));
        let ratio = Ratio::of(&first, &second, took_turns);
        let ratio = ratio.map(|ratio| if took_turns { ratio } else { ratio.with_drift(DRIFT) });
        let is_exact = all().all(|value| value > 0.0);
        Some(Judged {
            baseline: base.estimate,
            ratio: ratio.filter(|_| is_exact).map(Ratio::estimate),
            verdict: Verdict::Inconclusive,
            is_decisive: is_decisive(&figure, other, thresholds),
            allowed: allowed_share(thresholds, &figure.name).unwrap_or(NOTICEABLE_SHARE),
            p_value: ratio.and_then(Ratio::p_value),
            figure,
        })
    };
    let mut all: Vec<_> = other.measurement.figures().into_iter().filter_map(pair).collect();
    // The figures without a say are tested apart, so that their number does not blunt the others.
    for is_decisive in [true, false] {
        let family: Vec<_> = all.iter_mut().filter(|it| it.is_decisive == is_decisive).collect();
        let p_values: Vec<_> = family.iter().map(|it| it.p_value.unwrap_or(1.0)).collect();
        for (judged, is_significant) in family.into_iter().zip(statistics::significant(&p_values)) {
            judged.verdict = match judged.loss() {
                _ if !is_significant && !judged.is_glaring() => Verdict::Inconclusive,
                loss if loss > judged.allowed => Verdict::Worse,
                loss if loss < -NOTICEABLE_SHARE => Verdict::Better,
                _ => Verdict::Inconclusive,
            };
        }
    }
    all
}
