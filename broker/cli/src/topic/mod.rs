//! `ringlog topic`: creates, shows, changes and deletes topics.

mod alter;
mod lifecycle;
mod settings;
mod show;

use std::process::ExitCode;

use super::Failure;
use super::output::Format;
use super::remote::Target;

/// How long a controller may take over a change; less than a client waits for any answer.
const CONTROLLER_TIMEOUT_MS: i32 = 25_000;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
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

pub fn run(Arguments { command, format, target }: Arguments) -> Result<ExitCode, Failure> {
    target.run(async |remote| match command {
        Command::Create(command) => command.run(remote, format).await,
        Command::List(command) => command.run(remote, format).await,
        Command::Describe(command) => command.run(remote, format).await,
        Command::Alter(command) => command.run(remote, format).await,
        Command::Delete(command) => command.run(remote, format).await,
    })?;
    Ok(ExitCode::SUCCESS)
}
