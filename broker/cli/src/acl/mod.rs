//! `ringlog acl`: adds, lists and removes the rules that say who may do what.

mod binding;
mod selection;

use std::collections::BTreeSet;
use std::process::ExitCode;

use ringlog_format::units::counted;
use ringlog_protocol::messages::create_acls::CreateAclsRequest;
use ringlog_protocol::messages::delete_acls::DeleteAclsRequest;

use super::Failure;
use super::client::{Client, ConnectionArgs};
use super::errors::check;
use super::output::{Confirmation, Format, print_line};
use binding::AclBinding;
use selection::Selection;

/// Well below what a controller takes in one request.
const ACLS_PER_REQUEST: usize = 500;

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
    /// Allow, or deny, operations on resources to principals
    Add(Selection),
    /// List the ACLs, or those that the flags select
    List(Selection),
    /// Remove the ACLs that the flags select
    Remove {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

pub fn run(Arguments { command, format, connection }: Arguments) -> Result<ExitCode, Failure> {
    connection.run(async |client| {
        match command {
            Command::Add(selection) => {
                let acls = add(client, &selection).await?;
                format.show(&acls, || {
                    print_line(format!("Added {}:", counted(acls.len(), "ACL")));
                    binding::table(&acls).print();
                });
            }
            Command::List(selection) => {
                let acls = selection.among(binding::read(client).await?);
                format.show(&acls, || binding::table(&acls).print());
            }
            Command::Remove { selection, confirmation } => {
                let acls = remove(client, &selection, confirmation).await?;
                format
                    .show(&acls, || print_line(format!("Removed {}.", counted(acls.len(), "ACL"))));
            }
        }
        Ok(())
    })?;
    Ok(ExitCode::SUCCESS)
}

async fn add(client: &Client, selection: &Selection) -> Result<BTreeSet<AclBinding>, Failure> {
    let acls = selection.acls()?;
    for chunk in Vec::from_iter(&acls).chunks(ACLS_PER_REQUEST) {
        let request =
            CreateAclsRequest { creations: chunk.iter().map(|it| it.creation()).collect() };
        client.call(&request, "add the ACLs").await?;
    }
    Ok(acls)
}

/// Each ACL is named exactly, so that only what was shown goes, whatever has been added meanwhile.
async fn remove(
    client: &Client,
    selection: &Selection,
    confirmation: Confirmation,
) -> Result<BTreeSet<AclBinding>, Failure> {
    selection.check_narrow()?;
    let acls = selection.among(binding::read(client).await?);
    if acls.is_empty() {
        return Err("no ACL matches\nSee what exists with: ringlog acl list".into());
    }
    let heading = format!("This removes {}:", counted(acls.len(), "ACL"));
    confirmation.confirm([heading].into_iter().chain(binding::table(&acls).lines()))?;
    for chunk in Vec::from_iter(&acls).chunks(ACLS_PER_REQUEST) {
        let request = DeleteAclsRequest { filters: chunk.iter().map(|it| it.filter()).collect() };
        let results = client.call(&request, "remove the ACLs").await?.filter_results;
        for it in results.iter().flat_map(|result| &result.matching_acls) {
            check(it.error_code, it.error_message.as_deref(), "remove the ACLs")?;
        }
    }
    Ok(acls)
}
