//! `ringlog cluster`: shows a cluster, moves its partitions, or runs one for trying out. It is an ordinary client, and
//! uses only Kafka's requests, except for lost records.

mod local;
mod losses;
mod reassign;
mod state;
mod status;
mod throttle;

use std::process::ExitCode;

use ringlog_controller::balancer::Goal;
use ringlog_protocol::NodeId;

use super::Failure;
use super::client::ConnectionArgs;
use super::output::{Confirmation, Format, comma_separated, print_line};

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
        connection: ConnectionArgs,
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
        options: reassign::Options,
        #[command(flatten)]
        connection: ConnectionArgs,
    },
    /// Move every replica off a node and wait until that is done; a node that is down is then unregistered
    Drain {
        /// Its node.id
        node: NodeId,
        #[command(flatten)]
        options: reassign::Options,
        #[command(flatten)]
        connection: ConnectionArgs,
    },
    /// Acknowledge the losses of records that `status` shows, so that it is healthy again
    Acknowledge {
        /// Only this topic; may be repeated
        #[arg(long = "topic", value_name = "NAME")]
        topics: Vec<String>,
        #[command(flatten)]
        confirmation: Confirmation,
        #[command(flatten)]
        connection: ConnectionArgs,
    },
    /// Run a cluster of three nodes on this machine, until Ctrl-C
    Local(local::Arguments),
}

pub fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    match arguments.command {
        Command::Status { format, connection } => {
            connection.run(async |client| status::run(client, format).await)
        }
        Command::Rebalance { topics, replication_factor, options, connection } => {
            let goal = Goal::Balance { topics, replicas: replication_factor.map(usize::from) };
            connection.run(async |client| reassign::run(client, &goal, &options).await)
        }
        Command::Drain { node, options, connection } => {
            connection.run(async |client| reassign::run(client, &Goal::Drain(node), &options).await)
        }
        Command::Acknowledge { topics, confirmation, connection } => {
            connection.run(async |client| losses::acknowledge(client, &topics, confirmation).await)
        }
        Command::Local(arguments) => local::run(&arguments),
    }
}
