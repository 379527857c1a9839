//! Results as plain text.

use ringlog_format::units;
use ringlog_loadgen_model::console::print_line;

use super::comparison::Comparison;
use super::table::Table;
use super::{lookup, setup, tables, tail};
use ringlog_loadgen_model::result::{Document, Measurement};
use ringlog_loadgen_model::workload::{Workload, settings};

pub use tables::summary;

/// More rebalances than this are left to the page and the result file.
const MAX_REBALANCE_ROWS: usize = 20;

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

/// Says what was measured, and what its acknowledgements promised.
fn print_subject(prefix: &str, document: &Document) {
    let promise = setup::promise(document).map(|it| format!(" A record is acknowledged {it}."));
    print_line(&format!("{prefix}{}.{}", setup::broker(document), promise.unwrap_or_default()));
}

pub fn print_comparison(comparison: &Comparison) {
    print_line("");
    comparison.results.iter().for_each(|(name, it)| print_subject(&format!("{name} is "), it));
    print_warnings(&comparison.warnings);
    print_table(&comparison.table);
    print_line("");
    comparison.conclusions.iter().for_each(|(_, conclusion)| print_line(conclusion));
}

/// Prints a result, ending in its main table.
pub fn print_document(document: &Document) {
    let measurement = &document.measurement;
    print_line("");
    print_subject("Measured ", document);
    print_warnings(measurement.warnings());
    print_line(&tables::verdict(document).1);
    tables::notes(measurement).iter().for_each(|note| print_line(note));
    match measurement {
        Measurement::Run(run) => {
            let sends = &run.sends;
            let [acknowledged, failed, timed_out] =
                [sends.acknowledged, sends.failed, sends.timed_out].map(units::count);
            if !run.workload.only_consumes() {
                print_line(&format!(
                    "Sends: {acknowledged} acknowledged, {failed} failed, {timed_out} timed out."
                ));
            }
            tail::notes(run).iter().for_each(|note| print_line(note));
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
            print_table(&tail::stages(run));
            print_table(&tables::usage(run));
            print_table(&tables::throughput(run));
            print_table(&tables::latency(run));
            print_table(&tables::intervals(run));
        }
        Measurement::Sweep(sweep) => print_table(&tables::sweep(sweep)),
        Measurement::Lookup(lookup) => print_table(&lookup::table(lookup)),
    }
}
