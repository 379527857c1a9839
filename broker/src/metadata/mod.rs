//! What exists in the cluster: topics, their partitions and settings, and the producer ids given out. The
//! [`Controller`] decides, the journal makes its records durable, and shards read the immutable [`Image`] that results.
//! Nothing here knows of shards or sockets.

mod changes;
mod controller;
mod driver;
mod id;
mod image;
mod journal;
mod records;
mod refusal;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashSet;
use uuid::Uuid;

pub use changes::Changes;
pub use controller::{Controller, Edit, Layout, NewTopic, Resource, check_topic_name};
pub use driver::{ControllerHandle, ControllerThread, Driver};
pub use image::{Image, OFFSETS_TOPIC, Topic};
pub use records::Scope;
pub use refusal::Refusal;

use crate::config::BrokerConfig;
use crate::datadir::{DataDirError, DataDirs, Expected};
use journal::{Journal, WriteError};
use records::{ClusterRecord, Record};

/// Lies in one of the data directories: the first, when the cluster was new.
const JOURNAL_FILE: &str = "metadata.journal";

/// Why a node cannot start on its data directories.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    DataDir(#[from] DataDirError),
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
        "cannot read the metadata log {path:?}: {reason}. Nothing was changed; restore the file from a copy"
    )]
    Unreadable { path: PathBuf, reason: String },
}

/// Reads the metadata, or founds a new cluster if the directories are empty, and brings them in line with it.
pub fn open(config: &Arc<BrokerConfig>, dirs: &Arc<DataDirs>) -> Result<Driver, OpenError> {
    let mut image = Image::empty(Arc::clone(config));
    let paths = || dirs.paths().map(|directory| directory.join(JOURNAL_FILE));
    let mut found = paths().filter(|path| path.exists());
    let mut deleted = HashSet::default();
    let journal = match (found.next(), found.next()) {
        (Some(first), Some(second)) => return Err(DataDirError::Duplicate(first, second).into()),
        (Some(path), None) => replay(&path, &mut image, &mut deleted)
            .map_err(|error| OpenError::Unreadable { path, reason: error.to_string() })?,
        (None, _) => match dirs.first_used()? {
            Some(used) => return Err(OpenError::Missing(used.to_owned())),
            None => found_cluster(
                paths().next().expect("there is at least one data directory"),
                &mut image,
            )?,
        },
    };
    dirs.reconcile(&Expected {
        cluster_id: image.cluster_id(),
        topics: image.topics().map(|topic| (topic.identity(), topic.partitions.len())).collect(),
        deleted,
    })?;
    Ok(Driver::new(image, journal, Arc::clone(dirs)))
}

fn replay(
    path: &Path,
    image: &mut Image,
    deleted: &mut HashSet<Uuid>,
) -> Result<Journal, Box<dyn std::error::Error>> {
    let (journal, committed) = Journal::open(path)?;
    for record in records::decode(&committed)? {
        image.apply(&record)?;
        if let Record::RemoveTopic(topic) = record {
            deleted.insert(topic.id);
        }
    }
    Ok(journal)
}

fn found_cluster(path: PathBuf, image: &mut Image) -> Result<Journal, OpenError> {
    let record = Record::Cluster(ClusterRecord { id: id::new_id(), next_ordinal: 0 });
    image.apply(&record).expect("it names no topic");
    Journal::create(&path, &records::encode(&[record])).map_err(
        |(WriteError::Abandoned(error) | WriteError::Uncertain(error))| OpenError::Unwritable {
            path,
            error,
        },
    )
}
