//! The table and the sentences of a lookup.

use ringlog_format::units::{self, figure};
use ringlog_loadgen_model::result::Lookup;

use crate::cells::whole;
use crate::table::Table;

pub fn table(lookup: &Lookup) -> Table {
    let mut table = Table::new(
        "Log size",
        ["records", "fetches/s", "p50 µs", "p99 µs", "p99.9 µs", "p50 against the first"],
    );
    for point in &lookup.points {
        let latency = &point.cached.latency;
        let values = [
            point.records as f64,
            point.cached.fetches_per_second,
            latency.p50_us,
            latency.p99_us,
            latency.p999_us,
        ];
        let ratio = format!("{:.2}×", latency.p50_us / lookup.points[0].cached.latency.p50_us);
        table.push(
            units::size(point.log_bytes as f64),
            values.map(whole).into_iter().chain([ratio]),
        );
    }
    table
}

pub fn notes(lookup: &Lookup) -> Vec<String> {
    match lookup.points.as_slice() {
        [first, .., last] => vec![format!(
            "In a log {} times as large, the median fetch took {:.2} times as long.",
            figure(last.log_bytes as f64 / first.log_bytes as f64),
            last.cached.latency.p50_us / first.cached.latency.p50_us
        )],
        _ => Vec::new(),
    }
}
