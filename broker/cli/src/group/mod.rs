//! `ringlog group`: shows consumer groups with their lag, moves their offsets, and deletes them.

mod delete;
mod reset;
mod show;
mod state;

use std::process::ExitCode;

use super::Failure;
use super::client::ConnectionArgs;
use super::output::Format;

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
    /// List the groups
    List,
    /// Show the members, offsets and lag of groups
    Describe(show::Describe),
    /// Move the offsets of a group that has no members
    Reset(reset::Reset),
    /// Delete groups that have no members, or their offsets in some topics
    Delete(delete::Delete),
}

pub fn run(Arguments { command, format, connection }: Arguments) -> Result<ExitCode, Failure> {
    connection.run(async |client| match command {
        Command::List => show::list(client, format).await,
        Command::Describe(command) => command.run(client, format).await,
        Command::Reset(command) => command.run(client, format).await,
        Command::Delete(command) => command.run(client, format).await,
    })?;
    Ok(ExitCode::SUCCESS)
}
