//! `ringlog-loadgen`: a load generator and latency meter for Kafka-compatible brokers.

mod commands;
mod output;

use ringlog_loadgen_model::console;
use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;
use ringlog_loadgen_engine::interrupt;

use commands::{Cli, Verdict};

/// The command line, with `run` put in if it names no subcommand.
fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    let is_flag_of_run = |first: &OsString| {
        first.as_encoded_bytes().starts_with(b"-")
            && ["-h", "--help", "-V", "--version"].iter().all(|own| first != own)
    };
    if arguments.get(1).is_none_or(is_flag_of_run) {
        arguments.insert(arguments.len().min(1), "run".into());
    }
    arguments
}

fn main() -> ExitCode {
    let outcome = Cli::parse_from(arguments()).execute().and_then(|verdict| {
        console::check_written()?;
        Ok(verdict)
    });
    if let Err(error) = &outcome {
        console::eprint_line(&format!("error: {error:#}"));
    }
    ExitCode::from(match outcome {
        Ok(Verdict::Failed) => 1,
        _ if interrupt::is_requested() => interrupt::EXIT_STATUS,
        Ok(Verdict::Passed) => 0,
        Err(_) => 2,
    })
}
