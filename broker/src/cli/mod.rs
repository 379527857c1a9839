//! The command line of the `ringlog` program, one file for each command. Results go to standard output; the log,
//! warnings and errors go to standard error.

mod cluster;
mod inspect;
mod output;
mod remote;
mod serve;

use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Why a command failed, in words for the person who ran it.
type Failure = Box<dyn std::error::Error>;

#[derive(Parser)]
#[command(name = "ringlog", version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a broker until SIGTERM or Ctrl-C
    Serve(serve::Arguments),
    /// Show a cluster, move its partitions, or run one on this machine
    Cluster(cluster::Arguments),
    /// Verify, dump or repair the data of a broker that is not running
    Inspect(inspect::Arguments),
}

/// Runs the command that the process was started with.
pub fn run() -> ExitCode {
    let arguments = Arguments::parse();
    // A log that cannot be written, as on a full disk, must not stop the broker.
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    let outcome = match arguments.command {
        Command::Serve(arguments) => serve::run(arguments),
        Command::Cluster(arguments) => cluster::run(arguments),
        Command::Inspect(arguments) => inspect::run(arguments),
    };
    outcome.and_then(|code| output::check_written().map(|()| code)).unwrap_or_else(|failure| {
        format!("error: {failure}").lines().for_each(output::remark);
        ExitCode::FAILURE
    })
}
