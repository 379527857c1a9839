//! The report page: one HTML file with no scripts and nothing to fetch. Any text that came from a
//! user, a file or a broker passes through [`escape`].

mod axis;
mod chart;
mod plots;

use anyhow::Result;

use super::comparison::{self, Comparison};
use super::table::{Table, Tone};
use super::tables;
use crate::result::{Document, Latency, Measurement, Run};
use crate::units;

const STYLE: &str = include_str!("style.css");
const MAX_REBALANCE_ROWS: usize = 200;

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// The page for one result.
pub fn of_one(document: &Document) -> Result<String> {
    let measurement = &document.measurement;
    let workload = measurement.runs().first().map(|run| &run.workload);
    let (title, subtitle) = match measurement {
        Measurement::Run(run) => ("Load test".to_owned(), tables::summary(&run.workload)),
        Measurement::Sweep(sweep) => {
            let values: Vec<_> = sweep.points.iter().map(|point| point.value.as_str()).collect();
            (
                format!("Sweep of {}", sweep.setting),
                format!("One run for each of {}", values.join(", ")),
            )
        }
        Measurement::Lookup(lookup) => {
            let size = units::exact_size(lookup.record_bytes);
            (
                "Offset lookup".to_owned(),
                format!("Random fetches from one growing partition of {size} records"),
            )
        }
    };
    let title = workload.and_then(|workload| workload.name.clone()).unwrap_or(title);
    let (tone, verdict) = tables::verdict(measurement);
    let mut body = notice(tone, &[verdict]) + &notice(Tone::Plain, &tables::remarks(measurement));
    body += &notice(Tone::Notable, measurement.warnings());
    let named = [("", document)];
    let (main_table, details) = match measurement {
        Measurement::Run(run) => {
            body += &tiles(run);
            (
                tables::latency(run),
                table(&tables::records(&[run], &[""]), "")
                    + &table(&tables::rebalances(run, MAX_REBALANCE_ROWS), ""),
            )
        }
        Measurement::Sweep(sweep) => (tables::sweep(sweep), String::new()),
        Measurement::Lookup(lookup) => (tables::lookup(lookup), String::new()),
    };
    let mut charts = charts(&named)?;
    charts.insert(
        charts.len().min(usize::from(matches!(measurement, Measurement::Sweep(_))) + 1),
        table(&main_table, "wide"),
    );
    body += &format!("<div class=\"cards\">{}", charts.concat());
    body += &format!(
        "<div>{details}{}</div>{}</div>",
        table(&setup(&named), "words"),
        table(&settings(&named), "words")
    );
    Ok(page(&title, &subtitle, &body))
}

/// The page for several results.
pub fn of_comparison(comparison: &Comparison) -> Result<String> {
    let named: Vec<_> =
        comparison.results.iter().map(|(name, document)| (name.as_str(), document)).collect();
    let names: Vec<_> = named.iter().map(|(name, _)| *name).collect();
    let mut body =
        notice(Tone::Bad, &comparison.regressions) + &notice(Tone::Notable, &comparison.warnings);
    let remarks = named.iter().flat_map(|(name, document)| {
        tables::remarks(&document.measurement)
            .into_iter()
            .map(move |remark| format!("{name}: {remark}"))
    });
    body += &notice(Tone::Plain, &remarks.collect::<Vec<_>>());
    let runs: Vec<_> = named.iter().flat_map(|(_, document)| document.measurement.runs()).collect();
    let mut subtitle = format!("Ratios are to {}", names[0]);
    let mut charts = charts(&named)?;
    charts.insert(charts.len().min(2), table(&comparison.table, "wide"));
    if let Measurement::Run(run) = &named[0].1.measurement {
        subtitle += &format!(": {}", tables::summary(&run.workload));
        charts.push(table(&tables::records(&runs, &names), "wide"));
    }
    let setup = table(&settings(&named), "wide words") + &table(&setup(&named), "wide words");
    body += &format!("<div class=\"cards\">{}{setup}</div>", charts.concat());
    Ok(page(&names.join(" vs "), &subtitle, &body))
}

fn page(title: &str, subtitle: &str, body: &str) -> String {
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
<main>{body}</main>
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

fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Plain => "plain",
        Tone::Good => "good",
        Tone::Bad => "bad",
        Tone::Notable => "notable",
    }
}

fn notice(tone: Tone, sentences: &[String]) -> String {
    let paragraphs: String =
        sentences.iter().map(|sentence| format!("<p>{}</p>", escape(sentence))).collect();
    if sentences.is_empty() {
        paragraphs
    } else {
        format!("<aside class=\"{}\">{paragraphs}</aside>\n", class(tone))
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

fn table(table: &Table, classes: &str) -> String {
    if table.rows.is_empty() {
        return String::new();
    }
    let header: String =
        table.header.iter().map(|text| format!("<th>{}</th>", escape(text))).collect();
    let mut html =
        format!("<section class=\"{classes}\"><table><thead><tr>{header}</tr></thead><tbody>");
    for row in &table.rows {
        let cells: String = row
            .iter()
            .map(|cell| format!("<td class=\"{}\">{}</td>", class(cell.tone), escape(&cell.text)))
            .collect();
        html += &format!("<tr>{cells}</tr>\n");
    }
    html + "</tbody></table></section>\n"
}

fn settings(named: &[(&str, &Document)]) -> Table {
    let mut table = Table::new("Workload", named.iter().map(|(name, _)| *name));
    for (name, values) in
        comparison::settings(&named.iter().map(|(_, document)| *document).collect::<Vec<_>>())
    {
        let tone = if values.iter().all(|value| *value == values[0]) {
            Tone::Plain
        } else {
            Tone::Notable
        };
        table.push(name, values.into_iter().map(|text| super::table::Cell { text, tone }));
    }
    table
}

fn setup(named: &[(&str, &Document)]) -> Table {
    let mut table = Table::new("Setup", named.iter().map(|(name, _)| *name));
    let mut row = |name, value: &dyn Fn(&Document) -> String| {
        table.push(name, named.iter().map(|(_, document)| value(document)))
    };
    row("started", &|document| {
        document.measurement.started_at_unix_ms().map_or_else(String::new, utc)
    });
    row("broker", &|Document { broker, .. }| match (broker.temporary, broker.nodes) {
        (true, _) => "temporary Ringlog".to_owned(),
        (false, 1) => broker.address.clone(),
        (false, nodes) => format!("{}, {nodes} nodes", broker.address),
    });
    let of_machines = |document: &Document, describe: fn(&crate::result::Machine) -> String| {
        let mut texts: Vec<_> = document.machines.iter().map(describe).collect();
        texts.dedup();
        texts.join("; ")
    };
    row("generator host", &|document| of_machines(document, |machine| machine.host.clone()));
    row("CPUs", &|document| {
        of_machines(document, |machine| format!("{} × {}", machine.cpus, machine.cpu))
    });
    row("memory", &|document| {
        of_machines(document, |machine| units::size(machine.memory_bytes as f64))
    });
    row("Linux", &|document| {
        of_machines(document, |machine| {
            format!("{}, TCP {}", machine.kernel, machine.tcp_congestion_control)
        })
    });
    if named.iter().all(|(_, document)| !document.measurement.runs().is_empty()) {
        row("busiest generator thread", &|document| {
            let loads =
                document.measurement.runs().into_iter().flat_map(|run| &run.generator.thread_load);
            format!("{:.0}%", loads.copied().fold(0.0, f64::max) * 100.0)
        });
    }
    table
}

fn utc(unix_ms: u64) -> String {
    const LAST_PRINTABLE_MS: u64 = 253_402_300_799_000;
    let time =
        std::time::UNIX_EPOCH + std::time::Duration::from_millis(unix_ms.min(LAST_PRINTABLE_MS));
    humantime::format_rfc3339_seconds(time).to_string().replace('T', " ").replace('Z', " UTC")
}
