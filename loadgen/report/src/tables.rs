//! The tables and sentences that the terminal and the page have in common.

use ringlog_format::units::{self, count, figure};

use super::cells::{whole, with_interval, with_margin};
use super::table::{Cell, Highlight, Table};
use ringlog_loadgen_model::result::{Backlog, Cause, Document, Latency, Measurement, Run, Sweep};
use ringlog_loadgen_model::workload::{Driver, Workload};

pub fn latency(run: &Run) -> Table {
    let mut table = Table::new(
        if run.rounds.is_empty() {
            "Latency (µs)"
        } else {
            "Latency of all rounds together (µs)"
        },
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
    if !run.workload.only_consumes() {
        table.push(
            "produced",
            [
                whole(rates.produced_records_per_second),
                units::size(rates.produced_bytes_per_second),
            ],
        );
    }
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

/// Each figure as the rounds estimate it; empty if there was one round.
pub fn intervals(run: &Run) -> Table {
    let title = format!("Over {} rounds", run.rounds.len());
    let mut table =
        Table::new(&title, ["estimate", "95% interval", "lowest round", "highest round"]);
    for figure in run.figures() {
        let Some([low, high]) = figure.estimate.interval else { continue };
        let show = |value| figure.unit.show(value);
        let extreme =
            |pick| figure.rounds.iter().copied().reduce(pick).map(show).unwrap_or_default();
        let interval = format!("{} to {}", show(low), show(high));
        let picks: [fn(f64, f64) -> f64; 2] = [f64::min, f64::max];
        table.push(
            figure.label(),
            [show(figure.estimate.value), interval].into_iter().chain(picks.map(extreme)),
        );
    }
    table
}

/// What the brokers used; empty unless they were watched.
pub fn usage(run: &Run) -> Table {
    let mut table = Table::new("The broker used", [""]);
    let mut push = |name, of: fn(&Run) -> Option<f64>, show: fn(f64) -> String| {
        let finite = |round: &Run| of(round).filter(|value| value.is_finite());
        if let Some(estimate) = run.estimate(finite) {
            table.push(name, [with_margin(estimate, show)]);
        }
    };
    push("CPUs", |it| Some(it.usage.as_ref()?.cpu_seconds? / it.measured_seconds), figure);
    push("records per CPU-second", Run::records_per_cpu_second, whole);
    push("peak memory", |it| Some(it.usage.as_ref()?.peak_memory_bytes? as f64), units::size);
    push(
        "disk writes a second",
        |it| Some(it.usage.as_ref()?.disk_written_bytes? as f64 / it.measured_seconds),
        units::size,
    );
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

/// The first `max_rows` rebalances, timed from the end of the warm-up.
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
            [
                format!("{:.1} s", rebalance.at_seconds - run.workload.warmup.as_secs_f64()),
                cause.to_owned(),
                pause,
            ],
        );
    }
    if run.rebalances.len() > max_rows {
        table.push(format!("and {} more", run.rebalances.len() - max_rows), [""; 3]);
    }
    table
}

pub fn sweep(sweep: &Sweep) -> Table {
    type Column = (&'static str, fn(&Run) -> Option<f64>, fn(f64) -> String);
    const COLUMNS: [Column; 8] = [
        ("records/s", |it| Some(it.measured_records() / it.measured_seconds.max(1e-9)), whole),
        ("data/s", |it| Some(it.measured_bytes_per_second()), units::size),
        ("per CPU-second", Run::records_per_cpu_second, whole),
        ("per batch", |it| (it.sends.batches > 0).then(|| it.sends.records_per_batch()), figure),
        ("ack p50 µs", |it| it.latency.ack.percentile_us("p50"), whole),
        ("ack p99 µs", |it| it.latency.ack.percentile_us("p99"), whole),
        ("end to end p50 µs", |it| it.latency.end_to_end.percentile_us("p50"), whole),
        ("end to end p99 µs", |it| it.latency.end_to_end.percentile_us("p99"), whole),
    ];
    let is_used = |(_, of, _): &&Column| sweep.points.iter().any(|point| of(&point.run).is_some());
    let columns: Vec<_> = COLUMNS.iter().filter(is_used).collect();
    let mut table = Table::new(&sweep.setting, columns.iter().map(|column| column.0).chain([""]));
    for point in &sweep.points {
        let sends = &point.run.sends;
        let rounds = point.run.each_round();
        let held =
            rounds.iter().filter(|it| it.holds(sweep.target.as_ref().map(|it| it.p99_us))).count();
        let note = match () {
            () if point.run.failure().is_some() => {
                Cell { text: "failed".into(), highlight: Highlight::Bad }
            }
            () if point.run.interrupted => {
                Cell { text: "interrupted".into(), highlight: Highlight::Notable }
            }
            () if (1..rounds.len()).contains(&held) => Cell {
                text: format!("held {held} of {}", rounds.len()),
                highlight: Highlight::Notable,
            },
            () if point.run.generator.was_the_limit => {
                Cell { text: "generator-bound".into(), highlight: Highlight::Notable }
            }
            () if sends.unacknowledged() > 0 || point.run.producers_fell_behind() => {
                Cell { text: "overloaded".into(), highlight: Highlight::Notable }
            }
            () if point.run.consumers_fell_behind() => {
                Cell { text: "consumers behind".into(), highlight: Highlight::Notable }
            }
            () if held == 0 => Cell { text: "p99 not held".into(), highlight: Highlight::Notable },
            () => Cell::default(),
        };
        let values = columns.iter().map(|(_, of, show)| {
            point.run.estimate(of).map_or("-".to_owned(), |estimate| with_margin(estimate, show))
        });
        table.push(&point.value, values.map(Cell::from).chain([note]));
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
    let ramp = workload.ramp_to.map(|rate| format!(" to {}", count(rate))).unwrap_or_default();
    let pace = match workload.rate {
        _ if workload.only_consumes() => "read flat out".to_owned(),
        Some(rate) => format!("at {}{ramp}/s", count(rate)),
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
    ];
    if let (true, Some(topic)) = (workload.only_consumes(), &workload.topic) {
        parts = vec![format!("The records of {topic} {pace}")];
    }
    parts.extend(show("burst").map(|burst| format!("in bursts of {burst}")));
    parts.extend(show("arrivals").map(|_| "with Poisson arrivals".to_owned()));
    parts.extend(show("count").map(|records| format!("{records} in all")));
    parts.extend(show("driver"));
    parts.extend((workload.producers > 0).then(|| several(workload.producers, "producer")));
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
    parts
        .extend(show("acks").filter(|_| workload.producers > 0).map(|acks| format!("acks={acks}")));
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
    if any_run(|workload| workload.rate.is_none() && !workload.only_consumes()) {
        notes.push(
            "Flat out, latency is mostly the wait behind earlier records. To judge a \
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
                Some(rate) if sweep.points.iter().all(|it| it.run.workload.rate <= Some(rate)) => {
                    format!(
                        "The highest rate that was tried, {} records/s, held a p99 of {p99}.",
                        count(rate)
                    )
                }
                Some(_) => format!(
                    "The highest rate that held a p99 of {p99} is {} records/s. {}",
                    with_interval(target.estimate(), whole),
                    match Vec::from_iter(target.highest_rates.iter().copied().map(count)) {
                        found if found.len() > 1 =>
                            format!("The searches found {}.", found.join("; ")),
                        _ => "Another search can find a very different rate: use --repeat."
                            .to_owned(),
                    }
                ),
                None => format!("No rate that was tried held a p99 of {p99}."),
            }
        })),
        Measurement::Lookup(lookup) => crate::lookup::notes(lookup),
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
pub fn verdict(document: &Document) -> (Highlight, String) {
    let measurement = &document.measurement;
    if let Some(failure) = document.failure() {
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
        (_, 0, _) if total(|run| run.check.foreign) > 0 => (
            Highlight::Notable,
            "The records were written by others, so none was checked.".to_owned(),
        ),
        (_, 0, _) => (Highlight::Notable, "No record was read, so none was checked.".to_owned()),
        (_, verified, 0) if total(|run| (run.workload.driver == Driver::PreEncoded).into()) > 0 => {
            (
                Highlight::Good,
                format!(
                    "The logs' offsets account for all {} records. Their contents were not checked.",
                    count(verified)
                ),
            )
        }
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
