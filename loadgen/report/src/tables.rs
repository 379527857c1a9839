//! The tables and sentences that the terminal and the page have in common.

use ringlog_format::units::{self, count, figure};

use super::table::{Cell, Highlight, Table};
use ringlog_loadgen_model::result::{Backlog, Cause, Latency, Lookup, Measurement, Run, Sweep};
use ringlog_loadgen_model::workload::Workload;

fn whole(value: f64) -> String {
    count(value.round() as u64)
}

fn whole_us(latency: &Latency, value_us: f64) -> String {
    if latency.count == 0 { "-".to_owned() } else { whole(value_us) }
}

pub fn latency(run: &Run) -> Table {
    let mut table = Table::new(
        "Latency (µs)",
        Latency::PERCENTILE_NAMES.into_iter().chain(["mean", "records"]),
    );
    let all = &run.latency;
    for (name, latency) in [
        ("ack", &all.ack),
        ("end to end", &all.end_to_end),
        ("ack, from the send", &all.ack_from_send),
        ("end to end, from the send", &all.end_to_end_from_send),
        ("ack, from the socket write", &all.ack_from_write),
        ("failed sends", &all.failed),
        ("generator's own delay", &all.generator_delay),
    ] {
        // Flat out, a record is sent when it is due.
        let is_repetition = run.workload.rate.is_none() && name.ends_with("from the send");
        if latency.count > 0 && !is_repetition {
            let values = latency.percentiles_us().into_iter().chain([latency.mean_us]).map(whole);
            table.push(name, values.chain([count(latency.count)]));
        }
    }
    table
}

pub fn throughput(run: &Run) -> Table {
    let mut table = Table::new("Throughput", ["records/s", "data/s"]);
    let rates = run.throughput;
    table.push(
        "produced",
        [whole(rates.produced_records_per_second), units::size(rates.produced_bytes_per_second)],
    );
    if !run.subscriptions.is_empty() {
        table.push(
            "consumed",
            [
                whole(rates.consumed_records_per_second),
                units::size(rates.consumed_bytes_per_second),
            ],
        );
    }
    table
}

/// What became of the records, in a column for each of `runs`.
pub fn records(runs: &[&Run], columns: &[&str]) -> Table {
    type Row = (&'static str, fn(&Run) -> u64, Highlight, bool);
    const ROWS: [Row; 17] = [
        ("acknowledged", |run| run.sends.acknowledged, Highlight::Plain, true),
        ("failed", |run| run.sends.failed, Highlight::Notable, true),
        ("timed out", |run| run.sends.timed_out, Highlight::Notable, true),
        ("due but never sent", |run| run.sends.unsent, Highlight::Notable, false),
        ("transactions committed", |run| run.sends.transactions_committed, Highlight::Plain, false),
        ("transactions aborted", |run| run.sends.transactions_aborted, Highlight::Plain, false),
        ("read and verified", |run| run.check.verified, Highlight::Plain, true),
        ("lost", |run| run.check.lost, Highlight::Bad, true),
        ("duplicated", |run| run.check.duplicated, Highlight::Bad, true),
        ("out of order", |run| run.check.reordered, Highlight::Bad, true),
        ("corrupt", |run| run.check.corrupt, Highlight::Bad, true),
        ("aborted, yet read", |run| run.check.aborted, Highlight::Bad, false),
        ("transactions partly visible", |run| run.check.torn, Highlight::Bad, false),
        ("redelivered after a rebalance", |run| run.check.redelivered, Highlight::Plain, false),
        ("expired before they were read", |run| run.check.expired, Highlight::Notable, false),
        ("not read when the run ended", |run| run.check.unread, Highlight::Notable, false),
        ("written by others", |run| run.check.foreign, Highlight::Plain, false),
    ];
    let mut table = Table::new("Records", columns.iter().copied());
    for (name, value, highlight, is_always_shown) in ROWS {
        let values = || runs.iter().map(|run| value(run));
        if is_always_shown || values().any(|value| value > 0) {
            table.push(
                name,
                values().map(|value| Cell {
                    text: count(value),
                    highlight: if value > 0 { highlight } else { Highlight::Plain },
                }),
            );
        }
    }
    table
}

/// The first `max_rows` rebalances.
pub fn rebalances(run: &Run, max_rows: usize) -> Table {
    let mut table = Table::new("Rebalance of", ["at", "cause", "pause"]);
    for rebalance in run.rebalances.iter().take(max_rows) {
        let cause = match rebalance.cause {
            Cause::Join => "a member joined",
            Cause::Leave => "a member left",
            Cause::Other => "not the generator",
        };
        let pause = format!(
            "{}{}",
            if rebalance.settled { "" } else { "over " },
            units::microseconds(rebalance.pause_us)
        );
        table.push(
            &rebalance.group,
            [format!("{:.1} s", rebalance.at_seconds), cause.to_owned(), pause],
        );
    }
    if run.rebalances.len() > max_rows {
        table.push(format!("and {} more", run.rebalances.len() - max_rows), [""; 3]);
    }
    table
}

pub fn sweep(sweep: &Sweep) -> Table {
    let columns = [
        "records/s",
        "data/s",
        "per batch",
        "ack p50 µs",
        "ack p99 µs",
        "end to end p50 µs",
        "end to end p99 µs",
        "",
    ];
    let mut table = Table::new(&sweep.setting, columns);
    for point in &sweep.points {
        let Run { throughput, latency, sends, .. } = &point.run;
        let note = match () {
            () if point.run.failure().is_some() => {
                Cell { text: "failed".into(), highlight: Highlight::Bad }
            }
            () if point.run.interrupted => {
                Cell { text: "interrupted".into(), highlight: Highlight::Notable }
            }
            () if point.run.generator.was_the_limit => {
                Cell { text: "generator-bound".into(), highlight: Highlight::Notable }
            }
            () if sends.unacknowledged() > 0 || point.run.producers_fell_behind() => {
                Cell { text: "overloaded".into(), highlight: Highlight::Notable }
            }
            () if point.run.consumers_fell_behind() => {
                Cell { text: "consumers behind".into(), highlight: Highlight::Notable }
            }
            () if !point.run.holds(sweep.target.as_ref().map(|it| it.p99_us)) => {
                Cell { text: "p99 not held".into(), highlight: Highlight::Notable }
            }
            () => Cell::default(),
        };
        let values = [
            whole(throughput.produced_records_per_second),
            units::size(throughput.produced_bytes_per_second),
            figure(sends.records_per_batch()),
            whole_us(&latency.ack, latency.ack.p50_us),
            whole_us(&latency.ack, latency.ack.p99_us),
            whole_us(&latency.end_to_end, latency.end_to_end.p50_us),
            whole_us(&latency.end_to_end, latency.end_to_end.p99_us),
        ];
        table.push(&point.value, values.into_iter().map(Cell::from).chain([note]));
    }
    table
}

pub fn lookup(lookup: &Lookup) -> Table {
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

/// A workload in one line.
pub fn summary(workload: &Workload) -> String {
    let show = |name| {
        ringlog_loadgen_model::workload::settings::Setting::named(name)
            .and_then(|setting| (setting.show)(workload))
    };
    let several = |number: u32, noun| {
        format!("{} {noun}{}", count(number.into()), if number == 1 { "" } else { "s" })
    };
    let records = show("record-size")
        .map_or("Records from a file".to_owned(), |size| format!("{size} records"));
    let pace = match workload.rate {
        Some(rate) => format!("at {}/s", count(rate)),
        None if workload.seeks_rate => "at a sustainable rate".to_owned(),
        None => "flat out".to_owned(),
    };
    let mut parts = vec![
        format!("{records} {pace}"),
        format!(
            "{} of {}",
            several(workload.topics, "topic"),
            several(workload.partitions, "partition")
        ),
        several(workload.producers, "producer"),
    ];
    match (workload.assigned_subscriptions(), several(workload.consumers, "consumer")) {
        (0, _) => {}
        (1, consumers) => parts.push(consumers),
        (fan_out, consumers) => {
            parts.push(format!("{} of {consumers}", several(fan_out, "subscription")))
        }
    }
    if workload.groups > 0 {
        parts.push(format!(
            "{} of {}",
            several(workload.groups, "group"),
            several(workload.consumers, "member")
        ));
    }
    parts.extend(show("acks").map(|acks| format!("acks={acks}")));
    parts.join(", ")
}

/// What a measurement found beyond its tables.
pub fn notes(measurement: &Measurement) -> Vec<String> {
    let mut notes = findings(measurement);
    let any_run =
        |test: fn(&Workload) -> bool| measurement.runs().into_iter().any(|run| test(&run.workload));
    if any_run(|workload| workload.seeks_rate) {
        notes.push("The rate is a little below the highest that trial runs sustained.".into());
    }
    if any_run(|workload| workload.rate.is_none()) {
        notes.push(
            "Flat out, latency is mostly the wait in the producer's full buffer. To judge a \
             broker's latency, give a rate."
                .into(),
        );
    }
    notes
}

fn findings(measurement: &Measurement) -> Vec<String> {
    match measurement {
        Measurement::Run(run) => Vec::from_iter(run.backlog.map(backlog)),
        Measurement::Sweep(sweep) => Vec::from_iter(sweep.target.as_ref().map(|target| {
            let p99 = units::microseconds(target.p99_us);
            match target.highest_rate {
                Some(rate) => format!(
                    "The highest rate that held a p99 of {p99} is {} records/s.",
                    count(rate)
                ),
                None => format!("No rate that was tried held a p99 of {p99}."),
            }
        })),
        Measurement::Lookup(Lookup { points, .. }) => match points.as_slice() {
            [first, .., last] => vec![format!(
                "In a log {} times as large, the median fetch took {:.2} times as long.",
                figure(last.log_bytes as f64 / first.log_bytes as f64),
                last.cached.latency.p50_us / first.cached.latency.p50_us
            )],
            _ => Vec::new(),
        },
    }
}

fn backlog(Backlog { records, build_seconds, drain_seconds }: Backlog) -> String {
    let built = format!(
        "A backlog of {} records took {} s to build",
        count(records),
        figure(build_seconds)
    );
    match drain_seconds {
        Some(seconds) => {
            format!("{built}, and {} s to drain while the producers went on.", figure(seconds))
        }
        None => format!("{built}, and was not drained."),
    }
}

/// The outcome of the check in one sentence.
pub fn verdict(measurement: &Measurement) -> (Highlight, String) {
    if let Some(failure) = measurement.failure() {
        return (Highlight::Bad, format!("FAILED: {failure}."));
    }
    let runs = measurement.runs();
    let total = |of: fn(&Run) -> u64| runs.iter().map(|run| of(run)).fold(0, u64::saturating_add);
    let clean = "none lost, duplicated, out of order or corrupt";
    match (
        measurement,
        total(|run| run.check.verified),
        total(|run| run.check.unread.saturating_add(run.check.expired)),
    ) {
        (Measurement::Lookup(lookup), ..) if !lookup.points.is_empty() => {
            (Highlight::Good, "Every fetch brought the record at its offset.".to_owned())
        }
        (_, 0, _) => (Highlight::Notable, "No record was read, so none was checked.".to_owned()),
        (_, verified, 0) => {
            (Highlight::Good, format!("Checked all {} records read: {clean}.", count(verified)))
        }
        (_, verified, unchecked) => (
            Highlight::Notable,
            format!(
                "Checked {} records: {clean}. {} more were not read.",
                count(verified),
                count(unchecked)
            ),
        ),
    }
}
