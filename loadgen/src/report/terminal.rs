//! Results as plain text. Everything goes through [`say`] or [`note`], which keep control characters
//! from a file or a broker out of the terminal, and carry on if nobody is reading.

use std::io::{self, Write};

use super::table::Table;
use super::tables;
use crate::result::{Document, Measurement};
use crate::units;
use crate::workload::{Workload, settings};

pub use tables::summary;

/// More rebalances than this are left to the page and the result file.
const MAX_REBALANCE_ROWS: usize = 20;

fn write_line(mut stream: impl Write, line: &str) {
    let line: String = line
        .chars()
        .map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c })
        .collect();
    // A closed pipe must not cost the result files or the clean-up.
    let _ = writeln!(stream, "{line}");
}

/// Prints a line of results.
pub fn say(line: &str) {
    write_line(io::stdout(), line);
}

/// Prints a line about the work in progress.
pub fn note(line: &str) {
    write_line(io::stderr(), line);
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
