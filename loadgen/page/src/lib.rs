//! The report page: one HTML file that fetches nothing, and is complete without its script. Any text
//! that came from a user, a file or a broker passes through `markup::escape`.

pub mod bars;
mod cards;
mod chart;
mod key;
mod markup;
mod plots;
mod shell;
mod style;
mod tiles;

use anyhow::Result;
use ringlog_format::units;
use ringlog_loadgen_model::result::{Document, Lookup, Measurement, Run, Sweep};
use ringlog_loadgen_report::comparison::Comparison;
use ringlog_loadgen_report::table::Highlight;
use ringlog_loadgen_report::{setup, tables};

use cards::{facts, notice, section, small_table, table};
use chart::{Chart, figure};
use plots::Named;

const MAX_REBALANCE_ROWS: usize = 200;

/// The page for one result.
pub fn of_one(document: &Document) -> Result<String> {
    let measurement = &document.measurement;
    let (title, subtitle, figures) = match measurement {
        Measurement::Run(run) => {
            let summary = match (document.machines.len(), tables::summary(&run.workload)) {
                (..=1, summary) => summary,
                (count, summary) => format!("{count} generators together. The first: {summary}"),
            };
            let figures = table(&tables::latency(run));
            ("Load test".to_owned(), summary, figures)
        }
        Measurement::Sweep(sweep) => {
            let values: Vec<_> = sweep.points.iter().map(|point| point.value.as_str()).collect();
            let title = format!("Sweep of {}", sweep.setting);
            (title, values.join(", "), table(&tables::sweep(sweep)))
        }
        Measurement::Lookup(lookup) => {
            let size = units::exact_size(lookup.record_bytes);
            let subtitle = format!("Random fetches from one growing partition of {size} records");
            ("Offset lookup".to_owned(), subtitle, table(&ringlog_loadgen_report::lookup::table(lookup)))
        }
    };
    let (highlight, verdict) = tables::verdict(document);
    let notices = notice(highlight, &[verdict])
        + &notice(Highlight::Plain, &tables::notes(measurement))
        + &notice(Highlight::Notable, measurement.warnings());
    let name = measurement.runs().first().and_then(|run| run.workload.name.clone());
    Ok(shell::html(
        &name.unwrap_or(title),
        &subtitle,
        &content(&[("", document)], notices, figures)?,
    ))
}

/// The page for several results.
pub fn of_comparison(comparison: &Comparison) -> Result<String> {
    let named: Vec<_> = comparison.results.iter().map(|(name, it)| (name.as_str(), it)).collect();
    let names: Vec<_> = named.iter().map(|(name, _)| *name).collect();
    let mut subtitle = format!("Ratios are to {}", names[0]);
    if let Measurement::Run(run) = &named[0].1.measurement {
        subtitle += &format!(": {}", tables::summary(&run.workload));
    }
    let notes = named.iter().flat_map(|(name, document)| {
        tables::notes(&document.measurement).into_iter().map(move |note| format!("{name}: {note}"))
    });
    let notices = String::from_iter(comparison.conclusions.iter().map(|(highlight, text)| notice(*highlight, std::slice::from_ref(text))))
        + &notice(Highlight::Notable, &comparison.warnings)
        + &notice(Highlight::Plain, &notes.collect::<Vec<_>>());
    let content = content(&named, notices, table(&comparison.table))?;
    Ok(shell::html(&names.join(" vs "), &subtitle, &content))
}

/// Charts, and after them other cards, under one heading.
struct Part {
    heading: &'static str,
    charts: Vec<Chart>,
    cards: Vec<String>,
}

/// For results of one kind. `figures` is the card with their main table.
fn content(named: &[(&str, &Document)], notices: String, figures: String) -> Result<String> {
    let (mut runs, mut sweeps, mut lookups) = (Vec::new(), Vec::new(), Vec::new());
    for (name, document) in named {
        match &document.measurement {
            Measurement::Run(run) => runs.push((*name, &**run)),
            Measurement::Sweep(sweep) => sweeps.push((*name, sweep)),
            Measurement::Lookup(lookup) => lookups.push((*name, lookup)),
        }
    }
    let names: Vec<_> = named.iter().map(|(name, _)| *name).collect();
    let (tiles, parts) = match named[0].1.measurement {
        Measurement::Run(_) => of_runs(&Named::all(runs), &names, figures)?,
        Measurement::Sweep(_) => of_sweeps(&Named::all(sweeps), figures),
        Measurement::Lookup(_) => of_lookups(&Named::all(lookups), figures),
    };
    let key = key::key(&Vec::from_iter(parts.iter().flat_map(|part| &part.charts)), &names);
    let mut content = section("", [notices, tiles, key]);
    for Part { heading, charts, cards } in parts {
        content += &section(heading, charts.iter().map(figure).chain(cards));
    }
    let setup = [setup::workload, setup::machines];
    Ok(content + &section("What was measured", setup.map(|table| facts(&table(named), ""))))
}

fn of_runs(runs: &[Named<Run>], names: &[&str], figures: String) -> Result<(String, Vec<Part>)> {
    let mut over_time = plots::heat::maps(runs)?;
    over_time.extend(plots::timeline::latency(runs));
    over_time.extend(plots::timeline::throughput(runs));
    over_time.push(plots::timeline::lag(runs));
    let mut tail = plots::tail::slow_records(runs);
    tail.extend(plots::tail::stages(runs));
    let all: Vec<_> = runs.iter().map(|run| run.result).collect();
    let mut records = vec![facts(&tables::records(&all, names), "")];
    if let [run] = all[..] {
        records.push(small_table(&tables::rebalances(run, MAX_REBALANCE_ROWS)));
    }
    let parts = vec![
        Part {
            heading: "Figures",
            charts: plots::percentiles::charts(runs)?,
            cards: vec![figures],
        },
        Part { heading: "Over time", charts: over_time, cards: Vec::new() },
        Part { heading: "Where the tail came from", charts: tail, cards: Vec::new() },
        Part {
            heading: "What the broker used",
            charts: plots::usage::charts(runs),
            cards: Vec::new(),
        },
        Part { heading: "What became of the records", charts: Vec::new(), cards: records },
    ];
    Ok((tiles::of_runs(runs), parts))
}

fn of_sweeps(sweeps: &[Named<Sweep>], figures: String) -> (String, Vec<Part>) {
    let searches =
        sweeps.iter().filter_map(|it| Some((it.name("Highest rate"), it.result.target.as_ref()?)));
    let charts = plots::sweep::charts(sweeps);
    (tiles::of_searches(searches), vec![Part { heading: "Figures", charts, cards: vec![figures] }])
}

fn of_lookups(lookups: &[Named<Lookup>], figures: String) -> (String, Vec<Part>) {
    let charts = plots::lookup::charts(lookups);
    (String::new(), vec![Part { heading: "Figures", charts, cards: vec![figures] }])
}
