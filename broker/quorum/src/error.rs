//! The errors that keep a node out of its cluster. Each message gives the cause and how to fix it.

use std::io;
use std::path::PathBuf;

use ringlog_datadir::DataDirError;
use ringlog_protocol::NodeId;

/// The journal's files are in one of the data directories. New ones go in the first.
pub(super) const JOURNAL_FILE: &str = "metadata.journal";
pub(super) const JOURNAL_FILES: [&str; 2] = [JOURNAL_FILE, "metadata.twin"];

/// Ends a node, whether it is starting or running.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FatalError {
    #[error(
        "the data directories belong to cluster {ours}, but the nodes in controller.quorum.voters belong to another \
         cluster, {theirs}. Correct controller.quorum.voters, or to join that cluster set log.dirs to empty directories"
    )]
    OtherCluster { ours: String, theirs: String },
    #[error(
        "another node of the cluster is already running with node.id={0}. Give this one an id of its own, or to \
         replace the other, stop it first"
    )]
    DuplicateId(NodeId),
    #[error(
        "this node's files have turned out to be older than what others have heard from it. Start it again, and it \
         will catch up"
    )]
    Stale,
    #[error(
        "the active controller's metadata log lacks changes that this node knows to be committed, as if other voters \
         had been restored from snapshots while it was down. To accept that loss, move {JOURNAL_FILES:?} out of the \
         data directory and start this node again"
    )]
    Diverged,
    #[error("cannot read the metadata: {0}. If a newer Ringlog wrote it, run that version")]
    Unreadable(String),
    #[error("cannot write the metadata log: {0}. Check the disk, and start the node again")]
    Unwritable(String),
}

impl FatalError {
    pub(super) fn unreadable(reason: impl ToString) -> Self {
        Self::Unreadable(reason.to_string())
    }
}

/// Why a node did not start.
#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error(transparent)]
    Fatal(#[from] FatalError),
    #[error(
        "{0:?} has been used before, but none of log.dirs holds {JOURNAL_FILE}, which says what its topics are. List \
         the directory that holds it in log.dirs, or restore it. To start afresh, use empty directories"
    )]
    Missing(PathBuf),
    #[error(
        "cannot create the metadata log {path:?}: {error}. Check log.dirs, its free space and its permissions"
    )]
    Unwritable { path: PathBuf, error: io::Error },
    #[error(
        "cannot read the metadata log {path:?}: {reason}. Nothing was changed. Check its permissions, and if a newer \
         Ringlog wrote it, run that version"
    )]
    Unreadable { path: PathBuf, reason: String },
    #[error(
        "neither copy of the metadata log can be read, and no other voter has one ({0}). It holds the list of topics \
         with their settings, and the users, ACLs, quotas and links. The partitions' records are untouched, and nothing \
         was changed. Put back either file from a backup, and what was changed since then is lost; or start on empty \
         directories, and read the old records with `ringlog inspect --records`"
    )]
    Lost(String),
    #[error(
        "the data directories belong to a cluster whose controllers are the nodes {0:?}, and this node cannot run \
         without them. Set controller.quorum.voters and the controller listener as they were"
    )]
    Severed(Vec<NodeId>),
    #[error(
        "no active controller admitted this node within initial.broker.registration.timeout.ms. Check that a majority \
         of controller.quorum.voters is running, and can be reached"
    )]
    TimedOut,
    #[error("stopped before the node had joined its cluster")]
    Interrupted,
    #[error("cannot start a thread: {0}. Check the limit `ulimit -u`")]
    Thread(#[from] io::Error),
}
