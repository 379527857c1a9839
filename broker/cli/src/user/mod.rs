//! `ringlog user`: the users who log in with a password, and the quotas of users and client ids.

mod credentials;
mod password;
mod quota;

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

pub fn run(Arguments { command, format, connection }: Arguments) -> Result<ExitCode, Failure> {
    connection.run(async |client| match command {
        Command::Create(command) => command.create(client, format).await,
        Command::List => credentials::list(client, format).await,
        Command::Alter(command) => command.alter(client, format).await,
        Command::Delete(command) => command.run(client, format).await,
        Command::Quota(command) => command.run(client, format).await,
    })?;
    Ok(ExitCode::SUCCESS)
}
