//! The report page: one HTML file that fetches nothing, and is complete without its script. Any text
//! that came from a user, a file or a broker passes through `markup::escape`.

pub mod bars;
mod cards;
mod chart;
mod key;
mod layout;
mod markup;
mod plots;
mod shell;
mod style;
mod tiles;

use anyhow::Result;
use ringlog_format::units;
use ringlog_loadgen_model::result::{Document, Measurement};
use ringlog_loadgen_report::comparison::Comparison;
use ringlog_loadgen_report::table::Highlight;
use ringlog_loadgen_report::{lookup, setup, tables};

use cards::{notice, table};

const INTERVALS_AND_VERDICTS: &str = "An interval is for its figure alone, while the verdicts allow \
    for the number of figures, so an interval can exclude 1 beside “inconclusive”.";

/// The page for one result.
pub fn of_one(document: &Document) -> Result<String> {
    let measurement = &document.measurement;
    let (title, subtitle, figures) = match measurement {
        Measurement::Run(run) => {
            let summary = match (document.machines.len(), tables::summary(&run.workload)) {
                (..=1, summary) => summary,
                (count, summary) => format!("{count} generators together. The first: {summary}"),
            };
            let figures = [tables::intervals(run), tables::latency(run)];
            ("Load test".to_owned(), summary, figures.iter().map(table).collect())
        }
        Measurement::Sweep(sweep) => {
            let first = sweep.points.first().map(|point| tables::summary(&point.run.workload));
            let subtitle = first.map(|it| format!("The first run: {it}")).unwrap_or_default();
            (format!("Sweep of {}", sweep.setting), subtitle, table(&tables::sweep(sweep)))
        }
        Measurement::Lookup(lookup) => {
            let size = units::exact_size(lookup.record_bytes);
            let subtitle = format!("Random fetches of {size} records from logs of several sizes");
            ("Offset lookup".to_owned(), subtitle, table(&lookup::table(lookup)))
        }
    };
    let (highlight, verdict) = tables::verdict(document);
    let notices = notice(highlight, [verdict])
        + &notice(Highlight::Plain, tables::notes(measurement))
        + &notice(Highlight::Notable, measurement.warnings());
    let name = measurement.runs().first().and_then(|run| run.workload.name.clone());
    let content = layout::content(&[("", document)], notices, figures)?;
    Ok(shell::html(&name.unwrap_or(title), &subtitle, &content))
}

/// The page for several results.
pub fn of_comparison(comparison: &Comparison) -> Result<String> {
    let named: Vec<_> = comparison.results.iter().map(|(name, it)| (name.as_str(), it)).collect();
    let names: Vec<_> = named.iter().map(|(name, _)| *name).collect();
    let mut subtitle = format!("Ratios are to {}", names[0]);
    if let Measurement::Run(run) = &named[0].1.measurement {
        subtitle += &format!(": {}", tables::summary(&run.workload));
    }
    let alike = comparison.conclusions.chunk_by(|a, b| a.0 == b.0);
    let conclusions = alike.map(|all| notice(all[0].0, all.iter().map(|(_, text)| text)));
    let notices = conclusions.collect::<String>()
        + &notice(Highlight::Notable, &comparison.warnings)
        + &notice(Highlight::Plain, notes(&named));
    let figures = table(&comparison.table) + &notice(Highlight::Plain, [INTERVALS_AND_VERDICTS]);
    let content = layout::content(&named, notices, figures)?;
    Ok(shell::html(&names.join(" vs "), &subtitle, &content))
}

/// A note that all results have is given once, and any other with its result's name.
fn notes(named: &setup::Named) -> Vec<String> {
    // A lookup's notes are among the comparison's conclusions.
    if matches!(named[0].1.measurement, Measurement::Lookup(_)) {
        return Vec::new();
    }
    let all: Vec<_> = named.iter().map(|(_, it)| tables::notes(&it.measurement)).collect();
    let is_common = |note: &&String| all.iter().all(|notes| notes.contains(note));
    let own = named.iter().zip(&all).flat_map(|((name, _), notes)| {
        notes.iter().filter(|note| !is_common(note)).map(move |note| format!("{name}: {note}"))
    });
    own.chain(all[0].iter().filter(is_common).cloned()).collect()
}
