//! `ringlog acl`: adds, lists and removes the rules that say who may do what.

mod rule;
mod selection;

use std::collections::BTreeSet;
use std::process::ExitCode;

use ringlog_format::units::counted;
use ringlog_protocol::messages::create_acls::CreateAclsRequest;
use ringlog_protocol::messages::delete_acls::DeleteAclsRequest;

use super::Failure;
use super::advice::check;
use super::output::{Consent, Format, say};
use super::remote::{Remote, Target};
use rule::Rule;
use selection::Selection;

/// Well below what a controller takes in one request.
const RULES_PER_REQUEST: usize = 500;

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
    /// Allow, or deny, operations on resources to principals
    Add(Selection),
    /// List the ACLs, or those that the flags select
    List(Selection),
    /// Remove the ACLs that the flags select
    Remove {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        consent: Consent,
    },
}

pub fn run(Arguments { command, format, target }: Arguments) -> Result<ExitCode, Failure> {
    target.run(async |remote| {
        match command {
            Command::Add(selection) => {
                let rules = add(remote, &selection).await?;
                format.show(&rules, || {
                    say(format!("Added {}:", counted(rules.len(), "ACL")));
                    rule::table(&rules).print();
                });
            }
            Command::List(selection) => {
                let rules = selection.among(rule::read(remote).await?);
                format.show(&rules, || rule::table(&rules).print());
            }
            Command::Remove { selection, consent } => {
                let rules = remove(remote, &selection, consent).await?;
                format.show(&rules, || say(format!("Removed {}.", counted(rules.len(), "ACL"))));
            }
        }
        Ok(())
    })?;
    Ok(ExitCode::SUCCESS)
}

async fn add(remote: &Remote, selection: &Selection) -> Result<BTreeSet<Rule>, Failure> {
    let rules = selection.rules()?;
    for chunk in Vec::from_iter(&rules).chunks(RULES_PER_REQUEST) {
        let request =
            CreateAclsRequest { creations: chunk.iter().map(|it| it.creation()).collect() };
        remote.call(&request, "add the ACLs").await?;
    }
    Ok(rules)
}

/// Each rule is named exactly, so that only what was shown goes, whatever has been added meanwhile.
async fn remove(
    remote: &Remote,
    selection: &Selection,
    consent: Consent,
) -> Result<BTreeSet<Rule>, Failure> {
    selection.check_narrow()?;
    let rules = selection.among(rule::read(remote).await?);
    if rules.is_empty() {
        return Err("no ACL matches\nSee what exists with: ringlog acl list".into());
    }
    let heading = format!("This removes {}:", counted(rules.len(), "ACL"));
    consent.confirm([heading].into_iter().chain(rule::table(&rules).lines()))?;
    for chunk in Vec::from_iter(&rules).chunks(RULES_PER_REQUEST) {
        let request = DeleteAclsRequest { filters: chunk.iter().map(|it| it.filter()).collect() };
        let results = remote.call(&request, "remove the ACLs").await?.filter_results;
        for it in results.iter().flat_map(|result| &result.matching_acls) {
            check(it.error_code, it.error_message.as_deref(), "remove the ACLs")?;
        }
    }
    Ok(rules)
}
