//! Results as plain text. Everything goes through [`print_line`] or [`eprint_line`], which keep control characters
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
pub fn print_line(line: &str) {
    match write_line(io::stdout(), line) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => drop(OUTPUT_FAILURE.set(error)),
        _ => {}
    }
}

/// Fails if results that somebody wanted could not be printed, as on a full disk.
pub fn check_written() -> Result<()> {
    match OUTPUT_FAILURE.get() {
        Some(error) => bail!("cannot print the results: {error}"),
        None => Ok(()),
    }
}

/// Prints a line about the work in progress.
pub fn eprint_line(line: &str) {
    let _ = write_line(io::stderr(), line);
}

pub fn print_table(table: &Table) {
    if !table.rows.is_empty() {
        print_line("");
        table.lines().iter().for_each(|line| print_line(line));
    }
}

pub fn print_workload(workload: &Workload) {
    for (name, values) in settings::side_by_side(&[workload]) {
        print_line(&format!("{name}: {}", values[0]));
    }
}

pub fn print_warnings(warnings: &[String]) {
    warnings.iter().for_each(|warning| print_line(&format!("Warning: {warning}")));
}

/// Prints a result, ending in its main table.
pub fn print_document(document: &Document) {
    let measurement = &document.measurement;
    print_line("");
    print_warnings(measurement.warnings());
    print_line(&tables::verdict(measurement).1);
    tables::notes(measurement).iter().for_each(|note| print_line(note));
    match measurement {
        Measurement::Run(run) => {
            let sends = &run.sends;
            let [acknowledged, failed, timed_out] =
                [sends.acknowledged, sends.failed, sends.timed_out].map(units::count);
            print_line(&format!(
                "Sends: {acknowledged} acknowledged, {failed} failed, {timed_out} timed out."
            ));
            if run.workload.is_transactional() {
                let [committed, aborted] =
                    [sends.transactions_committed, sends.transactions_aborted].map(units::count);
                print_line(&format!("Transactions: {committed} committed, {aborted} aborted."));
            }
            if run.workload.groups > 0 {
                let [redelivered, lag] =
                    [run.check.redelivered, run.highest_lag()].map(units::count);
                print_line(&format!(
                    "Groups: highest lag {lag} records, {redelivered} redelivered after rebalances."
                ));
            }
            print_table(&tables::rebalances(run, MAX_REBALANCE_ROWS));
            print_table(&tables::throughput(run));
            print_table(&tables::latency(run));
        }
        Measurement::Sweep(sweep) => print_table(&tables::sweep(sweep)),
        Measurement::Lookup(lookup) => print_table(&tables::lookup(lookup)),
    }
}
