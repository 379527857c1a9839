//! The errors for a data directory that cannot be used. Each message says how to fix it.

use std::io;
use std::path::{Path, PathBuf};

use ringlog_protocol::NodeId;

use super::format::{FORMAT_VERSION, META_PROPERTIES_FILE};

#[derive(Debug, thiserror::Error)]
pub enum DataDirError {
    #[error("cannot use {path:?}: {error}. Check log.dirs, and that this user may write there")]
    Io { path: PathBuf, error: io::Error },
    #[error(
        "the data directory {0:?} is in use by another process. Stop that one, or set log.dirs to another directory"
    )]
    InUse(PathBuf),
    #[error("log.dirs names the directory {0:?} twice, or inside another of its directories")]
    Overlap(PathBuf),
    #[error(
        "{0:?} is a data directory of Apache Kafka, which Ringlog cannot take over. Set log.dirs to an empty directory"
    )]
    Kafka(PathBuf),
    #[error(
        "the data directory {path:?} has format version {version}, but this Ringlog knows only version \
         {FORMAT_VERSION}. Run the newer Ringlog that wrote it"
    )]
    NewerFormat { path: PathBuf, version: u32 },
    #[error(
        "the data directory {0:?} has format version 1, which no release of Ringlog has written. Set log.dirs to an \
         empty directory"
    )]
    UnreleasedFormat(PathBuf),
    #[error(
        "the data directory {path:?} belongs to node {found}, but node.id is {expected}. Set node.id={found}, or set \
         log.dirs to another directory"
    )]
    OtherNode { path: PathBuf, found: NodeId, expected: NodeId },
    #[error(
        "the data directory {0:?} belongs to another cluster than the metadata does. Remove it from log.dirs"
    )]
    OtherCluster(PathBuf),
    #[error(
        "{0:?} and {1:?} are the same partition, or the same metadata. Move the wrong one out of log.dirs"
    )]
    Duplicate(PathBuf, PathBuf),
    #[error(
        "partition {partition} is in none of log.dirs, and the data directory that was at {last_path} is absent. Mount \
         it and list it in log.dirs. If it is lost, delete the line directory.{id} from {META_PROPERTIES_FILE} in the other \
         directories, and its partitions will start again empty"
    )]
    Absent { partition: String, last_path: String, id: String },
    #[error("{0}. Check the disk, and that this user may read there")]
    Unreadable(#[from] ringlog_storage::Error),
}

/// For `map_err`: says which path an operation failed on.
pub(super) fn at(path: &Path) -> impl FnOnce(io::Error) -> DataDirError {
    move |error| DataDirError::Io { path: path.to_owned(), error }
}
