//! The report page: one HTML file with no scripts and nothing to fetch. Any text that came from a
//! user, a file or a broker passes through [`escape`].

mod axis;
pub mod bars;
mod chart;
mod context;
mod markup;
mod plots;

use anyhow::Result;
use ringlog_format::units;

use ringlog_loadgen_model::result::{Document, Latency, Measurement, Run};
use ringlog_loadgen_report::comparison::Comparison;
use ringlog_loadgen_report::table::{Cell, Highlight, Table};
use ringlog_loadgen_report::tables;

use markup::escape;

const STYLE: &str = include_str!("style.css");
const MAX_REBALANCE_ROWS: usize = 200;

/// The page for one result.
pub fn of_one(document: &Document) -> Result<String> {
    let measurement = &document.measurement;
    let (highlight, verdict) = tables::verdict(measurement);
    let mut body =
        notice(highlight, &[verdict]) + &notice(Highlight::Plain, &tables::notes(measurement));
    body += &notice(Highlight::Notable, measurement.warnings());
    let named = [("", document)];
    let mut cards = charts(&named)?;
    let (title, subtitle) = match measurement {
        Measurement::Run(run) => {
            body += &tiles(run);
            cards.insert(cards.len().min(1), table(&tables::latency(run), "wide"));
            cards.push(table(&tables::rebalances(run, MAX_REBALANCE_ROWS), "wide"));
            cards.push(facts(&tables::records(&[run], &[""])));
            let summary = match (document.machines.len(), tables::summary(&run.workload)) {
                (..=1, summary) => summary,
                (count, summary) => format!("{count} generators together. The first: {summary}"),
            };
            ("Load test".to_owned(), summary)
        }
        Measurement::Sweep(sweep) => {
            cards.insert(cards.len().min(2), table(&tables::sweep(sweep), "wide"));
            let values: Vec<_> = sweep.points.iter().map(|point| point.value.as_str()).collect();
            (
                format!("Sweep of {}", sweep.setting),
                format!("One run for each of {}", values.join(", ")),
            )
        }
        Measurement::Lookup(lookup) => {
            cards.push(table(&tables::lookup(lookup), "wide"));
            let size = units::exact_size(lookup.record_bytes);
            (
                "Offset lookup".to_owned(),
                format!("Random fetches from one growing partition of {size} records"),
            )
        }
    };
    cards.extend([facts(&context::workload(&named)), facts(&context::setup(&named))]);
    let name = measurement.runs().first().and_then(|run| run.workload.name.clone());
    Ok(page(&name.unwrap_or(title), &subtitle, &body, &cards))
}

/// The page for several results.
pub fn of_comparison(comparison: &Comparison) -> Result<String> {
    let named: Vec<_> =
        comparison.results.iter().map(|(name, document)| (name.as_str(), document)).collect();
    let names: Vec<_> = named.iter().map(|(name, _)| *name).collect();
    let mut body = notice(Highlight::Bad, &comparison.regressions)
        + &notice(Highlight::Notable, &comparison.warnings);
    let notes = named.iter().flat_map(|(name, document)| {
        tables::notes(&document.measurement).into_iter().map(move |note| format!("{name}: {note}"))
    });
    body += &notice(Highlight::Plain, &notes.collect::<Vec<_>>());
    let mut subtitle = format!("Ratios are to {}", names[0]);
    let mut cards = charts(&named)?;
    cards.insert(cards.len().min(2), table(&comparison.table, "wide"));
    if let Measurement::Run(run) = &named[0].1.measurement {
        let runs: Vec<_> =
            named.iter().flat_map(|(_, document)| document.measurement.runs()).collect();
        subtitle += &format!(": {}", tables::summary(&run.workload));
        body += &comparison_tiles(&names, &runs);
        cards.push(facts(&tables::records(&runs, &names)));
    }
    cards.extend([facts(&context::workload(&named)), facts(&context::setup(&named))]);
    Ok(page(&names.join(" vs "), &subtitle, &body, &cards))
}

fn page(title: &str, subtitle: &str, summary: &str, cards: &[String]) -> String {
    let cards = cards.concat();
    let (title, subtitle, version) = (escape(title), escape(subtitle), env!("CARGO_PKG_VERSION"));
    format!(
        r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{STYLE}</style>
</head>
<body>
<header><h1>{title}</h1><p>{subtitle}</p></header>
<main>{summary}<div class="cards">{cards}</div></main>
<footer>Made by ringlog-loadgen {version}</footer>
</body>
</html>
"#
    )
}

/// The charts that have something to show, for results that are all of one kind.
fn charts(named: &[(&str, &Document)]) -> Result<Vec<String>> {
    let (mut runs, mut sweeps, mut lookups) = (Vec::new(), Vec::new(), Vec::new());
    for (name, document) in named {
        match &document.measurement {
            Measurement::Run(run) => runs.push((*name, &**run)),
            Measurement::Sweep(sweep) => sweeps.push((*name, sweep)),
            Measurement::Lookup(lookup) => lookups.push((*name, lookup)),
        }
    }
    let charts = match named[0].1.measurement {
        Measurement::Run(_) => plots::runs(&runs)?,
        Measurement::Sweep(_) => plots::sweeps(&sweeps),
        Measurement::Lookup(_) => plots::lookups(&lookups),
    };
    Ok(charts.iter().map(chart::Chart::render).filter(|figure| !figure.is_empty()).collect())
}

fn class(highlight: Highlight) -> &'static str {
    match highlight {
        Highlight::Plain => "plain",
        Highlight::Good => "good",
        Highlight::Bad => "bad",
        Highlight::Notable => "notable",
    }
}

fn notice(highlight: Highlight, sentences: &[String]) -> String {
    let paragraphs: String =
        sentences.iter().map(|sentence| format!("<p>{}</p>", escape(sentence))).collect();
    if sentences.is_empty() {
        paragraphs
    } else {
        format!("<aside class=\"{}\">{paragraphs}</aside>\n", class(highlight))
    }
}

/// The few figures that a reader wants first.
fn tiles(run: &Run) -> String {
    let tile = |name: &str, value: String, detail: String| {
        format!("<div><span>{name}</span><b>{value}</b><span>{detail}</span></div>")
    };
    let rate = |name, records: f64, bytes| {
        tile(
            name,
            format!("{}/s", units::count(records.round() as u64)),
            format!("{}/s", units::size(bytes)),
        )
    };
    let latency = |name, latency: &Latency| {
        let [p50, p99, p999] =
            [latency.p50_us, latency.p99_us, latency.p999_us].map(units::microseconds);
        if latency.count == 0 {
            String::new()
        } else {
            tile(name, p99, format!("p50 {p50} · p99.9 {p999}"))
        }
    };
    let throughput = run.throughput;
    let mut tiles = rate(
        "Produced",
        throughput.produced_records_per_second,
        throughput.produced_bytes_per_second,
    );
    if !run.subscriptions.is_empty() {
        tiles += &rate(
            "Consumed",
            throughput.consumed_records_per_second,
            throughput.consumed_bytes_per_second,
        );
    }
    tiles += &(latency("Ack p99", &run.latency.ack)
        + &latency("End-to-end p99", &run.latency.end_to_end));
    format!("<div class=\"tiles\">{tiles}</div>\n")
}

/// One tile for each run, in its colour on the charts.
fn comparison_tiles(names: &[&str], runs: &[&Run]) -> String {
    let tile = |(place, (name, run)): (usize, (&&str, &&Run))| {
        let latency = run.headline_latency();
        let [p50, p99] = [latency.p50_us, latency.p99_us].map(units::microseconds);
        let kind = if run.subscriptions.is_empty() { "ack" } else { "end to end" };
        let rate = units::count(run.throughput.produced_records_per_second.round() as u64);
        format!(
            "<div class=\"result c{}\"><h2>{}</h2><b>p99 {p99}</b><span>{kind} · p50 {p50} · {rate} records/s</span></div>",
            place % chart::COLOURS,
            escape(name)
        )
    };
    format!(
        "<div class=\"tiles\">{}</div>\n",
        names.iter().zip(runs).enumerate().map(tile).collect::<String>()
    )
}

fn table(table: &Table, classes: &str) -> String {
    if table.rows.is_empty() {
        return String::new();
    }
    format!(
        "<section class=\"{classes}\">{}</section>\n",
        grid(&table.header, &Vec::from_iter(&table.rows))
    )
}

fn grid(header: &[String], rows: &[&Vec<Cell>]) -> String {
    let header: String = header.iter().map(|text| format!("<th>{}</th>", escape(text))).collect();
    let row = |row: &&Vec<Cell>| {
        format!("<tr>{}</tr>\n", row.iter().map(|cell| element("td", cell)).collect::<String>())
    };
    format!(
        "<table><thead><tr>{header}</tr></thead><tbody>{}</tbody></table>",
        rows.iter().map(row).collect::<String>()
    )
}

fn element(tag: &str, cell: &Cell) -> String {
    format!("<{tag} class=\"{}\">{}</{tag}>", class(cell.highlight), escape(&cell.text))
}

/// Values that all columns share are listed once, compactly, so that the differences stand out.
fn facts(table: &Table) -> String {
    let is_shared = |row: &&Vec<Cell>| row[1..].iter().all(|cell| cell.text == row[1].text);
    let (shared, differing): (Vec<_>, Vec<_>) = table.rows.iter().partition(is_shared);
    let list: String = shared
        .iter()
        .map(|row| format!("<div>{}{}</div>", element("dt", &row[0]), element("dd", &row[1])))
        .collect();
    let head = match (differing.is_empty(), shared.is_empty()) {
        (true, true) => return String::new(),
        (true, false) => format!("<h2>{}</h2>", escape(&table.header[0])),
        (false, _) => grid(&table.header, &differing),
    };
    format!("<section class=\"wide facts\">{head}<dl>{list}</dl></section>\n")
}
