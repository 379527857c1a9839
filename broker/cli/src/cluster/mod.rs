//! `ringlog cluster`: shows a cluster, moves its partitions, or runs one for trying out. It is an ordinary client, and
//! uses only Kafka's requests, except for lost records.

mod local;
mod losses;
mod mover;
mod plan;
mod status;
mod survey;
mod throttle;

use std::process::ExitCode;

use super::Failure;
use super::output::{Consent, Format, listed, say};
use super::remote::Target;
use plan::Goal;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the nodes, and the partitions that need attention; exit with 2 if there are any
    Status {
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        target: Target,
    },
    /// Spread replicas and leaders evenly over nodes and racks, and wait until that is done
    Rebalance {
        /// Only this topic; may be repeated
        #[arg(long = "topic", value_name = "NAME")]
        topics: Vec<String>,
        /// Also give each partition this many replicas
        #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
        replication_factor: Option<u16>,
        #[command(flatten)]
        options: mover::Options,
        #[command(flatten)]
        target: Target,
    },
    /// Move every replica off a node and wait until that is done; a node that is down is then unregistered
    Drain {
        /// Its node.id
        node: i32,
        #[command(flatten)]
        options: mover::Options,
        #[command(flatten)]
        target: Target,
    },
    /// Acknowledge the losses of records that `status` shows, so that it is healthy again
    Acknowledge {
        /// Only this topic; may be repeated
        #[arg(long = "topic", value_name = "NAME")]
        topics: Vec<String>,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        target: Target,
    },
    /// Run a cluster of three nodes on this machine, until Ctrl-C
    Local(local::Arguments),
}

pub fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    match arguments.command {
        Command::Status { format, target } => {
            target.run(async |remote| status::run(remote, format).await)
        }
        Command::Rebalance { topics, replication_factor, options, target } => {
            let goal = Goal::Balance { topics, replicas: replication_factor.map(usize::from) };
            target.run(async |remote| mover::run(remote, &goal, &options).await)
        }
        Command::Drain { node, options, target } => {
            target.run(async |remote| mover::run(remote, &Goal::Drain(node), &options).await)
        }
        Command::Acknowledge { topics, consent, target } => {
            target.run(async |remote| losses::acknowledge(remote, &topics, consent).await)
        }
        Command::Local(arguments) => local::run(&arguments),
    }
}
