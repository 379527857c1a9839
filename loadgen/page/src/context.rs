//! What was run, where and when: the part of the page that lets a reader repeat a measurement.

use ringlog_format::units;

use ringlog_loadgen_model::result::{Document, Machine};
use ringlog_loadgen_report::comparison;
use ringlog_loadgen_report::table::{Cell, Highlight, Table};

pub fn workload(named: &[(&str, &Document)]) -> Table {
    let mut table = Table::new("Workload", named.iter().map(|(name, _)| *name));
    for (name, values) in
        comparison::settings(&named.iter().map(|(_, document)| *document).collect::<Vec<_>>())
    {
        let highlight = if values.iter().all(|value| *value == values[0]) {
            Highlight::Plain
        } else {
            Highlight::Notable
        };
        table.push(name, values.into_iter().map(|text| Cell { text, highlight }));
    }
    table
}

pub fn setup(named: &[(&str, &Document)]) -> Table {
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
    let of_machines = |document: &Document, describe: fn(&Machine) -> String| {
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
