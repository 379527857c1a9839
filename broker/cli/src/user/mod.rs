//! `ringlog user`: the users who log in with a password, and the quotas of users and client ids.

mod credentials;
mod password;
mod quota;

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
    /// Create a user, with a password that is asked for
    Create(credentials::Set),
    /// List the users, with their SCRAM mechanisms
    List,
    /// Change a user's password
    Alter(credentials::Set),
    /// Delete users, who then cannot log in
    Delete(credentials::Delete),
    /// Limit how fast users and client ids produce and consume
    #[command(subcommand)]
    Quota(quota::Command),
}

pub fn run(Arguments { command, format, target }: Arguments) -> Result<ExitCode, Failure> {
    target.run(async |remote| match command {
        Command::Create(command) => command.create(remote, format).await,
        Command::List => credentials::list(remote, format).await,
        Command::Alter(command) => command.alter(remote, format).await,
        Command::Delete(command) => command.run(remote, format).await,
        Command::Quota(command) => command.run(remote, format).await,
    })?;
    Ok(ExitCode::SUCCESS)
}
