//! What was measured, how, where and when: what a reader needs in order to trust a result or repeat
//! it. Each table has a column for each result.

use ringlog_format::units;
use ringlog_loadgen_model::result::{Document, Machine, Measurement, Node, Run};
use ringlog_loadgen_model::workload::Properties;
use ringlog_loadgen_model::workload::settings::side_by_side;

use crate::table::{Cell, Highlight, Table};

/// Results, each with its name.
pub type Named<'a> = [(&'a str, &'a Document)];

/// More nodes than this are left to the result file.
const MAX_LISTED_NODES: usize = 12;

fn table(title: &str, named: &Named) -> Table {
    Table::new(title, named.iter().map(|(name, _)| *name))
}

/// Adds a row, marked if its values differ.
fn push_marked(table: &mut Table, name: &str, values: Vec<String>) {
    let highlight = if differ(&values) { Highlight::Notable } else { Highlight::Plain };
    table.push(name, values.into_iter().map(|text| Cell { text, highlight }));
}

pub(crate) fn differ(values: &[impl PartialEq]) -> bool {
    values.iter().any(|value| *value != values[0])
}

/// Completes "A record is acknowledged…", if the result has any that were.
pub fn promise(document: &Document) -> Option<String> {
    let runs = document.measurement.runs();
    let mut promises: Vec<_> = runs.iter().filter_map(|run| run.promise()).collect();
    promises.dedup();
    let promises: Vec<_> = promises.into_iter().map(|promise| promise.describe()).collect();
    (!promises.is_empty()).then(|| promises.join("; or "))
}

pub fn durability(named: &Named) -> Table {
    let mut table = table("Durability", named);
    let promises: Vec<_> = named.iter().map(|(_, document)| promise(document)).collect();
    if promises.iter().any(Option::is_some) {
        let texts = promises.into_iter().map(|it| it.unwrap_or_else(|| "-".to_owned()));
        push_marked(&mut table, "A record is acknowledged", texts.collect());
    }
    table
}

/// Such as `Ringlog 0.1.0 at localhost:9092, 3 nodes`.
pub fn broker(Document { broker, .. }: &Document) -> String {
    match broker.temporary {
        true => format!("a temporary {}", broker.software()),
        false => format!(
            "{} at {}, {}",
            broker.software(),
            broker.address,
            units::counted(broker.nodes, "node")
        ),
    }
}

pub fn brokers(named: &Named) -> Table {
    let mut table = table("Broker", named);
    table.push("product", named.iter().map(|(_, document)| broker(document)));
    let most = named.iter().map(|(_, document)| document.broker.members.len()).max().unwrap_or(0);
    for index in 0..most.min(MAX_LISTED_NODES) {
        let nodes = named.iter().map(|(_, document)| document.broker.members.get(index));
        table.push(format!("node {}", index + 1), nodes.map(|it| it.map_or("-".into(), node)));
    }
    table
}

fn node(Node { id, address, rack, software, round_trip_us }: &Node) -> String {
    let parts = [
        Some(format!("id {id} at {address}")),
        software.clone(),
        rack.as_ref().map(|rack| format!("rack {rack}")),
        round_trip_us.map(|time| format!("round trip {}", units::microseconds(time))),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

/// The settings of the brokers and of the topics that bear on speed and durability.
pub fn broker_settings(named: &Named) -> Table {
    let of = |document: &Document| {
        let of_topics = match &document.measurement {
            Measurement::Lookup(lookup) => Some(&lookup.topic_settings),
            other => other.runs().first().map(|run| &run.topic_settings),
        };
        let of_topics = of_topics.into_iter().flatten();
        let mut settings: Properties = document.broker.settings.clone();
        settings.extend(of_topics.map(|(name, value)| (format!("topic: {name}"), value.clone())));
        settings
    };
    let all: Vec<_> = named.iter().map(|(_, document)| of(document)).collect();
    let names: std::collections::BTreeSet<_> = all.iter().flat_map(Properties::keys).collect();
    let mut table = table("Broker settings", named);
    for name in names {
        table.push(name, all.iter().map(|settings| settings.get(name).map_or("-", String::as_str)));
    }
    table
}

pub fn workload(named: &Named) -> Table {
    let mut table = table("Workload", named);
    settings(named).into_iter().for_each(|(name, values)| push_marked(&mut table, name, values));
    table
}

/// The settings of each result, with those that a sweep varies shown as such.
pub(crate) fn settings(named: &Named) -> Vec<(&'static str, Vec<String>)> {
    let documents = || named.iter().map(|(_, document)| *document);
    let first_runs: Option<Vec<_>> =
        documents().map(|document| document.measurement.runs().first().copied()).collect();
    let workloads: Vec<_> =
        first_runs.unwrap_or_default().into_iter().map(|run| &run.workload).collect();
    let mut rows = side_by_side(&workloads);
    let mut record_sizes = Vec::new();
    for (column, document) in documents().enumerate() {
        let (setting, value) = match &document.measurement {
            Measurement::Sweep(sweep) => (sweep.setting.as_str(), "varied"),
            Measurement::Run(run) if run.workload.seeks_rate => ("rate", "sustainable"),
            Measurement::Run(_) => continue,
            Measurement::Lookup(lookup) => {
                record_sizes.push(units::exact_size(lookup.record_bytes));
                continue;
            }
        };
        if let Some((_, values)) = rows.iter_mut().find(|(name, _)| *name == setting) {
            values[column] = value.to_owned();
        }
    }
    if !record_sizes.is_empty() {
        rows.push(("record-size", record_sizes));
    }
    let p99 = |document: &Document| match &document.measurement {
        Measurement::Sweep(sweep) => sweep.target.as_ref().map(|it| units::microseconds(it.p99_us)),
        _ => None,
    };
    if documents().any(|document| p99(document).is_some()) {
        rows.push((
            "max-p99",
            documents().map(|it| p99(it).unwrap_or_else(|| "unset".into())).collect(),
        ));
    }
    if documents().any(|document| document.machines.len() > 1) {
        rows.push(("generators", documents().map(|it| it.machines.len().to_string()).collect()));
    }
    rows
}

pub fn machines(named: &Named) -> Table {
    let mut table = table("Setup", named);
    let mut row = |name, value: &dyn Fn(&Document) -> String| {
        table.push(name, named.iter().map(|(_, document)| value(document)))
    };
    row("started", &|it| it.measurement.started_at_unix_ms().map_or_else(String::new, utc));
    row("generator", &|document| format!("ringlog-loadgen {}", document.generator_version));
    let of_machines = |document: &Document, describe: fn(&Machine) -> String| {
        let mut texts: Vec<_> = document.machines.iter().map(describe).collect();
        texts.dedup();
        texts.join("; ")
    };
    row("generator host", &|document| of_machines(document, |machine| machine.host.clone()));
    row("CPUs", &|document| of_machines(document, |it| format!("{} × {}", it.cpus, it.cpu)));
    row("memory", &|document| of_machines(document, |it| units::size(it.memory_bytes as f64)));
    row("Linux", &|document| {
        of_machines(document, |it| format!("{}, TCP {}", it.kernel, it.tcp_congestion_control))
    });
    if named.iter().all(|(_, document)| !document.measurement.runs().is_empty()) {
        let highest = |document: &Document, of: fn(&Run) -> f64| {
            document.measurement.runs().into_iter().map(of).fold(0.0, f64::max)
        };
        row("rounds", &|document| highest(document, |it| it.each_round().len() as f64).to_string());
        row("longest warm-up", &|document| {
            let longest = |run: &Run| {
                run.each_round()
                    .iter()
                    .map(|it| it.workload.warmup.as_secs_f64())
                    .fold(0.0, f64::max)
            };
            format!("{} s", units::figure(highest(document, longest)))
        });
        row("busiest generator thread", &|document| {
            let load = |run: &Run| run.generator.thread_load.iter().copied().fold(0.0, f64::max);
            format!("{:.0}%", highest(document, load) * 100.0)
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
