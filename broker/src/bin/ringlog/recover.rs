//! `ringlog recover`: makes one stopped controller the only voter of a cluster that has lost its majority for good.

use std::process::ExitCode;

use ringlog_cli::Failure;
use ringlog_cli::output::{Confirmation, print_line};
use ringlog_datadir::DataDirs;
use ringlog_quorum::QuorumStorage;

use super::serve::Settings;

#[derive(clap::Args)]
#[command(after_help = "\
Use it only if most of the voters have lost their metadata, or were restored from old copies. Stop every node. Run it \
without --yes on each remaining controller, and go ahead on the one whose log ends in the highest term, and then at the \
highest index. Then start all nodes.")]
pub(super) struct Arguments {
    #[command(flatten)]
    settings: Settings,

    #[command(flatten)]
    confirmation: Confirmation,
}

pub(super) fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    let config = arguments.settings.load()?.broker;
    let id = config.node_id;
    if !config.quorum.is_controller() || config.quorum.voters.len() < 2 {
        return Err(format!("node {id} is not one of several controller.quorum.voters").into());
    }
    let dirs = DataDirs::open(&config)?;
    let disk = QuorumStorage::open(&config, &dirs)?;
    let (term, index) =
        disk.end().ok_or_else(|| format!("node {id} has no metadata to go on from"))?;
    arguments.confirmation.confirm([
        format!("The metadata log of node {id} ends in term {term}, at index {index}."),
        "It is to become the cluster's. Later changes to topics, settings, users and ACLs are lost.".to_owned(),
    ])?;
    disk.take_over(&config)?;
    print_line(format!(
        "Node {id} is the only voter until the others have caught up. Start all nodes."
    ));
    Ok(ExitCode::SUCCESS)
}
