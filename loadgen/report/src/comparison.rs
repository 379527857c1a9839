//! Results side by side: their figures as ratios to the first, a verdict on each, and the gate that
//! thresholds make of that.

use anyhow::{Context, Result, ensure};
use ringlog_format::units;
use ringlog_loadgen_model::result::{Document, Figure, Measurement};
use ringlog_loadgen_model::statistics::CONFIDENCE;
use serde::Serialize;
use serde_json::json;

use crate::cells::{with_interval, with_margin};
use crate::judgement::{self, Judged, Verdict};
use crate::likeness::{self, Difference};
use crate::setup;
use crate::table::{Cell, Highlight, Table};
use crate::thresholds::Regression;

/// A conclusion names at most this many figures.
const MAX_REASONS: usize = 6;

/// Two or more results of one kind; the first is the baseline.
pub struct Comparison<'a> {
    pub results: &'a [(String, Document)],
    pub table: Table,
    /// The verdicts in words.
    pub conclusions: Vec<(Highlight, String)>,
    pub warnings: Vec<String>,
    thresholds: &'a [Regression],
    differences: Vec<Difference>,
    /// One for each result but the first.
    candidates: Vec<Candidate<'a>>,
}

#[derive(Serialize)]
struct Candidate<'a> {
    name: &'a str,
    broker: String,
    durability: Option<String>,
    verdict: Verdict,
    /// What makes it worse whatever its figures are.
    failure: Option<String>,
    figures: Vec<Judged>,
}

impl<'a> Comparison<'a> {
    pub fn new(results: &'a [(String, Document)], thresholds: &'a [Regression]) -> Result<Self> {
        let ((baseline_name, baseline), others) =
            results.split_first().context("there is nothing to compare")?;
        for (name, other) in others {
            let [first, second] = [baseline, other].map(|document| document.measurement.kind());
            ensure!(
                first == second,
                "{baseline_name} is the result of a {first}, but {name} of a {second}"
            );
        }
        let candidates: Vec<_> = others
            .iter()
            .map(|(name, other)| Candidate::new(name, baseline, other, thresholds))
            .collect();
        let named: Vec<_> = results.iter().map(|(name, it)| (name.as_str(), it)).collect();
        let differences = likeness::differences(&named);
        let mut warnings: Vec<_> = differences.iter().map(|it| it.sentence.clone()).collect();
        warnings.extend(baseline.failure().map(|failure| format!("{baseline_name}: {failure}.")));
        for (name, document) in results {
            warnings
                .extend(document.measurement.warnings().iter().map(|it| format!("{name}: {it}")));
        }
        Ok(Self {
            results,
            table: table(baseline_name, &baseline.measurement.figures(), &candidates),
            conclusions: (candidates.iter().flat_map(|it| it.conclusions(baseline_name)))
                .chain(
                    crate::lookup::compare_growth(results)
                        .into_iter()
                        .map(|it| (Highlight::Plain, it)),
                )
                .collect(),
            warnings,
            thresholds,
            differences,
            candidates,
        })
    }

    /// Whether the results pass the thresholds, as they do if there are none. It is an error if the
    /// answer would mean nothing. `allowed` names the differences that are meant.
    pub fn passes(&self, allowed: &[String]) -> Result<bool> {
        if self.thresholds.is_empty() {
            return Ok(true);
        }
        likeness::ensure_allowed(&self.differences, allowed)?;
        if self.candidates.iter().any(|candidate| candidate.failure.is_some()) {
            return Ok(false);
        }
        for (name, document) in self.results {
            ensure!(!document.was_interrupted(), "{name} cannot be gated: it was interrupted");
        }
        self.ensure_measured()?;
        Ok(self.candidates.iter().all(|candidate| candidate.verdict != Verdict::Worse))
    }

    fn ensure_measured(&self) -> Result<()> {
        let (baseline_name, baseline) = &self.results[0];
        let figures = baseline.measurement.figures();
        let is_named =
            |metric: &str| self.thresholds.iter().any(|it| it.metric.as_deref() == Some(metric));
        for Regression { metric, .. } in self.thresholds {
            let is_covered = |it: &Judged| {
                it.is_decisive && metric.as_ref().is_none_or(|name| *name == it.figure.name)
            };
            for Candidate { name, figures, .. } in &self.candidates {
                ensure!(
                    figures.iter().any(is_covered),
                    "{baseline_name} and {name} have no metric {} in common",
                    metric.as_ref().map_or("to gate".to_owned(), |metric| format!("{metric:?}"))
                );
            }
        }
        // A sweep of rates ends where its broker gives up, and a broker need not be watched.
        let ends_early =
            matches!(&baseline.measurement, Measurement::Sweep(it) if it.setting == "rate");
        let is_required = |figure: &&Figure| {
            judgement::is_decisive(figure, baseline, self.thresholds)
                && !(ends_early && figure.point.is_some())
                && (figure.name != "records-per-cpu-second" || is_named(&figure.name))
        };
        for figure in figures.iter().filter(is_required) {
            for candidate in &self.candidates {
                let (name, label) = (candidate.name, figure.label());
                ensure!(
                    candidate.find(figure).is_some(),
                    "{name} cannot be gated: {label} was not measured"
                );
            }
        }
        Ok(())
    }

    pub fn verdict(&self) -> Verdict {
        let has = |verdict| self.candidates.iter().any(|candidate| candidate.verdict == verdict);
        [Verdict::Worse, Verdict::Inconclusive]
            .into_iter()
            .find(|it| has(*it))
            .unwrap_or(Verdict::Better)
    }

    pub fn to_json(&self) -> String {
        let (name, baseline) = &self.results[0];
        let whole = json!({
            "format": "ringlog-loadgen-comparison",
            "version": 1,
            "verdict": self.verdict(),
            "confidence": CONFIDENCE,
            "baseline": {
                "name": name,
                "broker": setup::broker(baseline),
                "durability": setup::promise(baseline),
            },
            "results": self.candidates,
            "conclusions": Vec::from_iter(self.conclusions.iter().map(|(_, text)| text)),
            "warnings": self.warnings,
        });
        format!("{whole:#}\n")
    }
}

impl<'a> Candidate<'a> {
    fn new(
        name: &'a str,
        baseline: &Document,
        other: &Document,
        thresholds: &[Regression],
    ) -> Self {
        let figures = judgement::judge(baseline, other, thresholds);
        let failure = other.failure().or_else(|| unacknowledged(other, baseline));
        let has = |verdict| figures.iter().any(|it| it.is_decisive && it.verdict == verdict);
        let verdict = match (failure.is_some() || has(Verdict::Worse), has(Verdict::Better)) {
            (true, _) => Verdict::Worse,
            (false, true) => Verdict::Better,
            (false, false) => Verdict::Inconclusive,
        };
        let (broker, durability) = (setup::broker(other), setup::promise(other));
        Self { name, broker, durability, verdict, failure, figures }
    }

    fn find(&self, figure: &Figure) -> Option<&Judged> {
        self.figures
            .iter()
            .find(|it| (&it.figure.point, &it.figure.name) == (&figure.point, &figure.name))
    }

    fn conclusions(&self, baseline: &str) -> Vec<(Highlight, String)> {
        let name = self.name;
        let decisive = || self.figures.iter().filter(|judged| judged.is_decisive);
        let reasons = |verdict| {
            let mut reasons: Vec<_> =
                decisive().filter(|it| it.verdict == verdict).map(reason).collect();
            if reasons.len() > MAX_REASONS {
                let more = reasons.drain(MAX_REASONS..).count();
                reasons.push(format!("and {more} more"));
            }
            reasons
        };
        let worse = self.failure.iter().cloned().chain(reasons(Verdict::Worse)).collect::<Vec<_>>();
        let [worse, better] = [worse, reasons(Verdict::Better)].map(|reasons| reasons.join("; "));
        let mut conclusions = vec![match self.verdict {
            Verdict::Worse => {
                (Highlight::Bad, format!("{name} is worse than {baseline}: {worse}."))
            }
            Verdict::Better => {
                (Highlight::Good, format!("{name} is better than {baseline}: {better}."))
            }
            Verdict::Inconclusive => (
                Highlight::Plain,
                format!(
                    "{name} against {baseline} is inconclusive: no figure is clearly better, or worse than is allowed."
                ),
            ),
        }];
        if self.verdict == Verdict::Worse && !better.is_empty() {
            conclusions
                .push((Highlight::Good, format!("{name} is also better in part: {better}.")));
        }
        let open = decisive().filter(|it| it.verdict == Verdict::Inconclusive);
        let hidden =
            open.filter_map(|it| Some((it, it.possible_loss().filter(|loss| *loss > it.allowed)?)));
        if !decisive().any(Judged::has_rounds) {
            let advice = format!(
                "One run of each cannot decide between {name} and {baseline} unless the difference is glaring, since runs vary. Measure with --repeat 10."
            );
            conclusions.push((Highlight::Notable, advice));
        } else if let Some((judged, loss)) = hidden.max_by(|a, b| a.1.total_cmp(&b.1)) {
            let (label, loss) = (judged.figure.label(), whole_percent(loss));
            let advice = format!(
                "The rounds of {name} leave room for {label} to be {loss} worse. More of them would narrow that."
            );
            conclusions.push((Highlight::Notable, advice));
        }
        conclusions
    }
}

fn whole_percent(share: f64) -> String {
    format!("{}%", units::count((share * 100.0).round() as u64))
}

fn reason(judged: &Judged) -> String {
    let (label, word) = (judged.figure.label(), judged.verdict.word());
    match judged.loss().abs() {
        share if share.is_finite() => format!("{label} is {} {word}", whole_percent(share)),
        _ => format!("{label} is {word}"),
    }
}

/// Records that were never acknowledged are in none of the figures.
fn unacknowledged(other: &Document, baseline: &Document) -> Option<String> {
    // Sweeps overload a broker on purpose.
    let (Measurement::Run(run), Measurement::Run(baseline)) =
        (&other.measurement, &baseline.measurement)
    else {
        return None;
    };
    let missing = run.sends.unacknowledged();
    (missing > 0 && baseline.sends.unacknowledged() == 0 && !run.interrupted).then(|| {
        format!(
            "{} records were not acknowledged, and in the baseline all were",
            units::count(missing)
        )
    })
}

fn table(baseline: &str, figures: &[Figure], candidates: &[Candidate]) -> Table {
    let columns = candidates.iter().flat_map(|candidate| [candidate.name, "ratio", ""]);
    let mut table = Table::new("Metric", [baseline].into_iter().chain(columns));
    for figure in figures {
        let show = |estimate| Cell::from(with_margin(estimate, |value| figure.unit.show(value)));
        let cells = |judged: &Judged| {
            let highlight = match judged.verdict {
                Verdict::Better => Highlight::Good,
                Verdict::Worse => Highlight::Bad,
                Verdict::Inconclusive => Highlight::Plain,
            };
            let ratio = judged.ratio.map_or("-".to_owned(), |it| with_interval(it, ratio_text));
            let [ratio, word] =
                [ratio, judged.verdict.word().to_owned()].map(|text| Cell { text, highlight });
            [show(judged.figure.estimate), ratio, word]
        };
        let others = candidates
            .iter()
            .flat_map(|it| it.find(figure).map_or(["-", "-", ""].map(Cell::from), cells));
        table.push(figure.label(), [show(figure.estimate)].into_iter().chain(others));
    }
    table
}

fn ratio_text(ratio: f64) -> String {
    match ratio {
        _ if ratio < 0.1 => format!("{ratio:.3}×"),
        _ if ratio < 10.0 => format!("{ratio:.2}×"),
        _ if ratio < 1e4 => format!("{}×", units::figure(ratio)),
        _ => "over 10,000×".to_owned(),
    }
}
