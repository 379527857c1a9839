//! `ringlog group`: shows consumer groups with their lag, moves their offsets, and deletes them.

mod delete;
mod reset;
mod show;
mod state;

use std::process::ExitCode;

use super::Failure;
use super::output::Format;
use super::remote::Target;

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
    /// List the groups
    List,
    /// Show the members, offsets and lag of groups
    Describe(show::Describe),
    /// Move the offsets of a group that has no members
    Reset(reset::Reset),
    /// Delete groups that have no members, or their offsets in some topics
    Delete(delete::Delete),
}

pub fn run(Arguments { command, format, target }: Arguments) -> Result<ExitCode, Failure> {
    target.run(async |remote| match command {
        Command::List => show::list(remote, format).await,
        Command::Describe(command) => command.run(remote, format).await,
        Command::Reset(command) => command.run(remote, format).await,
        Command::Delete(command) => command.run(remote, format).await,
    })?;
    Ok(ExitCode::SUCCESS)
}
