//! What goes where on the page, for one result or for several of one kind.

use anyhow::Result;
use ringlog_loadgen_model::result::{Measurement, Run};
use ringlog_loadgen_report::table::{Cell, Highlight, Table};
use ringlog_loadgen_report::{setup, tables, tail};

use crate::cards::{facts, notice, section, small_table, table};
use crate::chart::{Chart, figure};
use crate::key::key;
use crate::plots::{self, Named};
use crate::tiles;

const MAX_REBALANCE_ROWS: usize = 200;

/// Under one heading: charts, with other cards before and after them.
#[derive(Default)]
struct Part {
    heading: &'static str,
    before: String,
    charts: Vec<Chart>,
    after: String,
}

/// `notices` and `figures` are cards: the conclusions, and the main tables.
pub fn content(named: &setup::Named, notices: String, figures: String) -> Result<String> {
    let (mut runs, mut sweeps, mut lookups) = (Vec::new(), Vec::new(), Vec::new());
    for (name, document) in named {
        match &document.measurement {
            Measurement::Run(run) => runs.push((*name, &**run)),
            Measurement::Sweep(sweep) => sweeps.push((*name, sweep)),
            Measurement::Lookup(lookup) => lookups.push((*name, lookup)),
        }
    }
    let (runs, sweeps, lookups) = (Named::all(runs), Named::all(sweeps), Named::all(lookups));
    let names: Vec<_> = named.iter().map(|(name, _)| *name).collect();
    let (tiles, charts, details) = match named[0].1.measurement {
        Measurement::Run(_) => {
            (tiles::of_runs(&runs), plots::percentiles::charts(&runs)?, details(&runs, &names)?)
        }
        Measurement::Sweep(_) => (tiles::of_sweeps(&sweeps), plots::sweep::charts(&sweeps), vec![]),
        Measurement::Lookup(_) => (String::new(), plots::lookup::charts(&lookups), vec![]),
    };
    let mut parts = vec![Part { heading: "Figures", charts, after: figures, ..Part::default() }];
    parts.extend(details);
    let after = facts(&setup::brokers(named), "")
        + &facts(&setup::broker_settings(named), "columns")
        + &facts(&setup::workload(named), "")
        + &facts(&setup::machines(named), "");
    parts.push(Part { heading: "What was measured", after, ..Part::default() });

    let key = key(&Vec::from_iter(parts.iter().flat_map(|part| &part.charts)), &names);
    let mut content = section("", durability(named) + &notices + &tiles + &key);
    for Part { heading, before, charts, after } in parts {
        content +=
            &section(heading, before + &String::from_iter(charts.iter().map(figure)) + &after);
    }
    Ok(content)
}

/// What an acknowledgement promised, and who promised it. No figure means much without that.
/// Where none was timed, it is just who was measured.
fn durability(named: &setup::Named) -> String {
    let promises = setup::durability(named);
    if promises.rows.is_empty() {
        let brokers = named.iter().map(|(name, document)| match named.len() {
            1 => setup::broker(document),
            _ => format!("{name}: {}", setup::broker(document)),
        });
        return notice(Highlight::Plain, brokers);
    }
    let mut table = Table::new(&promises.header[0], [""]);
    for (index, (name, document)) in named.iter().enumerate() {
        let sentence = match promises.rows.first().filter(|_| setup::promise(document).is_some()) {
            Some(row) => {
                let Cell { text, highlight } = &row[index + 1];
                Cell { text: format!("{} {text}.", row[0].text), highlight: *highlight }
            }
            None => "No acknowledgement was timed.".into(),
        };
        let result = if named.len() > 1 { format!("{name}: ") } else { String::new() };
        table.push(result + &setup::broker(document), [sentence]);
    }
    facts(&table, "durability")
}

fn details(runs: &[Named<Run>], names: &[&str]) -> Result<Vec<Part>> {
    let of_each = |make: fn(&Run) -> Table, card: fn(&Table) -> String| {
        let of_run = |run: &Named<Run>| {
            let mut table = make(run.result);
            table.header[0] = run.name(&table.header[0]);
            card(&table)
        };
        runs.iter().map(of_run).collect::<String>()
    };
    let mut over_time = plots::heat::maps(runs)?;
    over_time.extend(plots::timeline::latency(runs));
    over_time.extend(plots::timeline::throughput(runs));
    over_time.push(plots::timeline::lag(runs));
    let notes =
        runs.iter().flat_map(|run| tail::notes(run.result).into_iter().map(|it| run.name(&it)));
    let all: Vec<_> = runs.iter().map(|run| run.result).collect();
    Ok(vec![
        Part { heading: "Over time", charts: over_time, ..Part::default() },
        Part {
            heading: "Where the tail came from",
            before: notice(Highlight::Plain, notes),
            charts: plots::tail::slow_records(runs),
            after: of_each(tail::by_stage, small_table)
                + &of_each(tail::by_partition, small_table)
                + &of_each(tail::by_time, table),
        },
        Part {
            heading: "Stage by stage",
            charts: plots::tail::stages(runs),
            after: of_each(tail::stages, small_table),
            ..Part::default()
        },
        Part {
            heading: "What the broker used",
            charts: plots::usage::charts(runs),
            after: facts(&usage(runs, names), ""),
            ..Part::default()
        },
        Part {
            heading: "What became of the records",
            after: facts(&tables::records(&all, names), "")
                + &of_each(|run| tables::rebalances(run, MAX_REBALANCE_ROWS), small_table),
            ..Part::default()
        },
    ])
}

/// The runs' tables of usage, side by side.
fn usage(runs: &[Named<Run>], names: &[&str]) -> Table {
    let all: Vec<_> = runs.iter().map(|run| tables::usage(run.result)).collect();
    let mut table = Table::new("Over the measured time", names.iter().copied());
    for name in all.iter().flat_map(|it| &it.rows).map(|row| &row[0].text) {
        let value =
            |of: &Table| of.rows.iter().find(|row| row[0].text == *name).map(|it| it[1].clone());
        if value(&table).is_none() {
            table.push(name, all.iter().map(|it| value(it).unwrap_or_else(|| "-".into())));
        }
    }
    table
}
