//! `ringlog-loadgen`: a load generator and latency meter for Kafka-compatible brokers.
//!
//! Imports run one way: `commands` → `engine` → `report` → `result` → `check` → `records` →
//! `workload` → `units`.

mod check;
mod commands;
mod engine;
mod interrupt;
mod records;
mod report;
mod result;
mod temporary;
mod units;
mod workload;

use std::process::ExitCode;

use clap::Parser;

use commands::{Cli, Verdict};

fn main() -> ExitCode {
    let cli = match std::env::args_os().len() {
        1 => Cli::parse_from(["ringlog-loadgen", "run"]),
        _ => Cli::parse(),
    };
    let outcome = cli.execute();
    if let Err(error) = &outcome {
        report::terminal::note(&format!("error: {error:#}"));
    }
    ExitCode::from(match outcome {
        Ok(Verdict::Failed) => 1,
        _ if interrupt::is_requested() => interrupt::EXIT_STATUS,
        Ok(Verdict::Passed) => 0,
        Err(_) => 2,
    })
}
