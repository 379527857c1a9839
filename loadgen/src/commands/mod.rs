//! The command line, with one file for each subcommand.

mod compare;
mod driver_file;
mod gate_flags;
mod lookup;
mod measuring;
mod merge;
mod results;
mod run;
mod serve;
mod sweep;
mod target_flags;
mod verdict;
mod worker;
mod workload_flags;

use anyhow::Result;
use clap::Parser;

pub use verdict::Verdict;

/// A load generator and latency meter for Kafka-compatible brokers.
///
/// Exits with 1 if records fail their check or a result its thresholds, with 2 if it cannot do
/// what was asked, and with 130 after Ctrl-C.
#[derive(Parser)]
#[command(name = "ringlog-loadgen", version)]
pub enum Cli {
    Run(run::Run),
    Sweep(sweep::Sweep),
    Lookup(lookup::Lookup),
    Compare(compare::Compare),
    Merge(merge::Merge),
    #[command(name = ringlog_loadgen_launcher::hosted::SUBCOMMAND, hide = true)]
    Serve(serve::Serve),
    #[command(name = ringlog_loadgen_engine::remote::SUBCOMMAND, hide = true)]
    Worker(worker::Worker),
}

impl Cli {
    pub fn execute(self) -> Result<Verdict> {
        match self {
            Self::Run(command) => command.execute(),
            Self::Sweep(command) => command.execute(),
            Self::Lookup(command) => command.execute(),
            Self::Compare(command) => command.execute(),
            Self::Merge(command) => command.execute(),
            Self::Worker(command) => command.execute(),
            Self::Serve(command) => command.execute(),
        }
    }
}
