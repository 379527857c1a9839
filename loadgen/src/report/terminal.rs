//! Results as plain text. Everything goes through [`say`] or [`note`], which keep control characters
//! from a file or a broker out of the terminal, and carry on if nobody is reading.

use std::io::{self, ErrorKind, Write};
use std::sync::OnceLock;

use anyhow::{Result, bail};
use ringlog_format::units;

use super::table::Table;
use super::tables;
use crate::result::{Document, Measurement};
use crate::workload::{Workload, settings};

pub use tables::summary;

/// More rebalances than this are left to the page and the result file.
const MAX_REBALANCE_ROWS: usize = 20;

/// Kept until the end, so that it does not cost the result files or the clean-up.
static OUTPUT_FAILURE: OnceLock<io::Error> = OnceLock::new();

fn write_line(mut stream: impl Write, line: &str) -> io::Result<()> {
    let line: String = line
        .chars()
        .map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c })
        .collect();
    writeln!(stream, "{line}")
}

/// Prints a line of results.
pub fn say(line: &str) {
    match write_line(io::stdout(), line) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => drop(OUTPUT_FAILURE.set(error)),
        _ => {}
    }
}

/// Fails if results that somebody wanted could not be printed, as on a full disk.
pub fn confirm_output() -> Result<()> {
    match OUTPUT_FAILURE.get() {
        Some(error) => bail!("cannot print the results: {error}"),
        None => Ok(()),
    }
}

/// Prints a line about the work in progress.
pub fn note(line: &str) {
    let _ = write_line(io::stderr(), line);
}

pub fn say_table(table: &Table) {
    if !table.rows.is_empty() {
        say("");
        table.lines().iter().for_each(|line| say(line));
    }
}

pub fn say_workload(workload: &Workload) {
    for (name, values) in settings::side_by_side(&[workload]) {
        say(&format!("{name}: {}", values[0]));
    }
}

pub fn say_warnings(warnings: &[String]) {
    warnings.iter().for_each(|warning| say(&format!("Warning: {warning}")));
}

/// Prints a result, ending in its main table.
pub fn say_document(document: &Document) {
    let measurement = &document.measurement;
    say("");
    say_warnings(measurement.warnings());
    say(&tables::verdict(measurement).1);
    tables::remarks(measurement).iter().for_each(|remark| say(remark));
    match measurement {
        Measurement::Run(run) => {
            let sends = &run.sends;
            let [acknowledged, failed, timed_out] =
                [sends.acknowledged, sends.failed, sends.timed_out].map(units::count);
            say(&format!(
                "Sends: {acknowledged} acknowledged, {failed} failed, {timed_out} timed out."
            ));
            if run.workload.is_transactional() {
                let [committed, aborted] =
                    [sends.transactions_committed, sends.transactions_aborted].map(units::count);
                say(&format!("Transactions: {committed} committed, {aborted} aborted."));
            }
            if run.workload.groups > 0 {
                let [redelivered, lag] =
                    [run.check.redelivered, run.highest_lag()].map(units::count);
                say(&format!(
                    "Groups: highest lag {lag} records, {redelivered} redelivered after rebalances."
                ));
            }
            say_table(&tables::rebalances(run, MAX_REBALANCE_ROWS));
            say_table(&tables::throughput(run));
            say_table(&tables::latency(run));
        }
        Measurement::Sweep(sweep) => say_table(&tables::sweep(sweep)),
        Measurement::Lookup(lookup) => say_table(&tables::lookup(lookup)),
    }
}
