//! `ringlog cluster`: shows a cluster, moves its partitions, or runs one for trying out. It is an ordinary client, and
//! uses only Kafka's requests.

mod local;
mod mover;
mod plan;
mod remote;
mod status;
mod survey;
mod throttle;

use std::process::ExitCode;

use super::Failure;
use plan::Goal;
use remote::Remote;

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the nodes, and the partitions that need attention; exit with 2 if there are any
    Status {
        #[command(flatten)]
        server: Server,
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
        server: Server,
    },
    /// Move every replica off a node and wait until that is done; a node that is down is then unregistered
    Drain {
        /// Its node.id
        node: i32,
        #[command(flatten)]
        options: mover::Options,
        #[command(flatten)]
        server: Server,
    },
    /// Run a cluster of three nodes on this machine, until Ctrl-C
    Local(local::Arguments),
}

#[derive(clap::Args)]
struct Server {
    /// Any nodes of the cluster, separated by commas
    #[arg(long, value_name = "HOST:PORT", default_value = "localhost:9092")]
    bootstrap_server: String,
}

impl Server {
    fn run(
        self,
        work: impl AsyncFnOnce(&mut Remote) -> Result<ExitCode, Failure>,
    ) -> Result<ExitCode, Failure> {
        ringlog_runtime::block_on(async {
            work(&mut Remote::connect(&self.bootstrap_server).await?).await
        })?
    }
}

pub(super) fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    match arguments.command {
        Command::Status { server } => server.run(status::run),
        Command::Rebalance { topics, replication_factor, options, server } => {
            let goal = Goal::Balance { topics, replicas: replication_factor.map(usize::from) };
            server.run(async |remote| mover::run(remote, &goal, &options).await)
        }
        Command::Drain { node, options, server } => {
            server.run(async |remote| mover::run(remote, &Goal::Drain(node), &options).await)
        }
        Command::Local(arguments) => local::run(&arguments),
    }
}

/// Prints a line. Work goes on if nobody reads it, and what a server says cannot steer the terminal.
fn say(line: impl AsRef<str>) {
    use std::io::Write;
    let _ = writeln!(std::io::stdout(), "{}", line.as_ref().replace(char::is_control, "?"));
}

fn listed(nodes: &[i32]) -> String {
    nodes.iter().map(i32::to_string).collect::<Vec<_>>().join(",")
}
