//! The `ringlog` program. The commands that run or change a node are here, and those that act as a client are in
//! `ringlog_cli`. Results go to standard output; the log, warnings and errors go to standard error.

mod completions;
mod kafka_flags;
mod logging;
mod recover;
mod serve;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use ringlog_cli::{acl, cluster, group, inspect, mirror, output, records, top, topic, user};

#[derive(Parser)]
#[command(name = "ringlog", version, about)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a broker until SIGTERM or Ctrl-C
    Serve(serve::Settings),
    /// Create, list, describe, alter or delete topics
    Topic(topic::Arguments),
    /// Send each line of standard input to a topic, as a record
    Produce(records::produce::Arguments),
    /// Print the records of topics
    Consume(records::consume::Arguments),
    /// List consumer groups, show their lag, reset their offsets, or delete them
    Group(group::Arguments),
    /// Manage the users who log in with a password, and quotas
    User(user::Arguments),
    /// Add, list or remove the rules that say who may do what
    Acl(acl::Arguments),
    /// Show a cluster, move its partitions, or run one on this machine
    Cluster(cluster::Arguments),
    /// Copy topics from another cluster, and move over to the copy
    Mirror(mirror::Arguments),
    /// Watch the load on shards and topics, and the lag of groups
    Top(top::Arguments),
    /// Verify, dump or repair the data of a broker that is not running
    Inspect(inspect::Arguments),
    /// Go on from this controller's metadata, when most voters have lost theirs
    Recover(recover::Arguments),
    /// Print the script with which a shell completes commands and flags
    Completions(completions::Arguments),
}

fn main() -> ExitCode {
    let arguments = Arguments::try_parse().unwrap_or_else(|error| {
        kafka_flags::explain(&error, Arguments::command(), std::env::args_os())
            .unwrap_or(error)
            .exit()
    });
    // A broker starts its log once it has read its settings.
    if !matches!(arguments.command, Command::Serve(_)) {
        logging::start_plain();
    }
    let outcome = match arguments.command {
        Command::Serve(arguments) => serve::run(arguments),
        Command::Topic(arguments) => topic::run(arguments),
        Command::Produce(arguments) => records::produce::run(arguments),
        Command::Consume(arguments) => records::consume::run(arguments),
        Command::Group(arguments) => group::run(arguments),
        Command::User(arguments) => user::run(arguments),
        Command::Acl(arguments) => acl::run(arguments),
        Command::Completions(arguments) => completions::run(&arguments, Arguments::command()),
        Command::Cluster(arguments) => cluster::run(arguments),
        Command::Mirror(arguments) => mirror::run(arguments),
        Command::Top(arguments) => top::run(arguments),
        Command::Recover(arguments) => recover::run(arguments),
        Command::Inspect(arguments) => inspect::run(arguments),
    };
    outcome.and_then(|code| output::check_written().map(|()| code)).unwrap_or_else(|failure| {
        format!("error: {failure}").lines().for_each(output::eprint_line);
        ExitCode::FAILURE
    })
}
