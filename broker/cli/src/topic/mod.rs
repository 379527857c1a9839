//! `ringlog topic`: creates, shows, changes and deletes topics.

mod alter;
mod lifecycle;
mod settings;
mod show;

use std::process::ExitCode;

use super::Failure;
use super::client::ConnectionArgs;
use super::output::Format;

/// How long a controller may take over a change; less than a client waits for any answer.
const CONTROLLER_TIMEOUT_MS: i32 = 25_000;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: ConnectionArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Create topics, and wait until they can be used
    Create(lifecycle::Create),
    /// List the topics
    List(show::List),
    /// Show the settings and partitions of topics
    Describe(show::Describe),
    /// Change a topic's settings, or give it more partitions
    Alter(alter::Alter),
    /// Delete topics with all their records
    Delete(lifecycle::Delete),
}

pub fn run(Arguments { command, format, connection }: Arguments) -> Result<ExitCode, Failure> {
    connection.run(async |client| match command {
        Command::Create(command) => command.run(client, format).await,
        Command::List(command) => command.run(client, format).await,
        Command::Describe(command) => command.run(client, format).await,
        Command::Alter(command) => command.run(client, format).await,
        Command::Delete(command) => command.run(client, format).await,
    })?;
    Ok(ExitCode::SUCCESS)
}
