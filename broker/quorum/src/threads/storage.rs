//! Opens the quorum's storage at start-up: finds the journal, reads the better of its two files, and repairs the other.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringlog_config::BrokerConfig;
use ringlog_datadir::{DataDirError, DataDirs};
use tracing::{error, warn};
use uuid::Uuid;

use super::copies::Copies;
use super::encoding::{encode_stored, encode_write, replay};
use super::event::Event;
use super::journal::{Journal, ReadError, WriteError};
use super::writer::Writer;
use crate::secrets::Secrets;
use crate::{FatalError, JoinError, Stored, Write, forced_recovery};

/// A journal that has been read.
pub struct QuorumStorage {
    copies: Copies,
    stored: Stored,
    secrets: Secrets,
    directory: File,
    /// The data directory that it is in.
    pub(super) path: PathBuf,
}

impl QuorumStorage {
    /// Reads the better copy of the journal, and repairs the other. If there is none, it creates one, provided that the
    /// directories are empty or that other voters have the metadata.
    pub fn open(config: &BrokerConfig, dirs: &DataDirs) -> Result<Self, JoinError> {
        let path = find(dirs)?;
        let mut secrets = Secrets::new(config, &path);
        let [first, second] = Copies::paths(&path).map(|path| read(&path, &mut secrets));
        let mut found = [first?, second?];
        // Format 2 has only the first file. A second one is left from before a backup of that format was put back.
        if dirs.has_format_2() && found[0].as_ref().is_ok_and(|(journal, _)| !journal.has_label()) {
            found[1] = Err(ReadError::Missing);
        }
        let intact = found.iter().flatten();
        let best = intact.max_by_key(|(journal, stored)| (stored.sequence, !journal.is_copy()));
        let stored = match best {
            Some((journal, stored)) => {
                Stored { is_copy: stored.is_copy || journal.is_copy(), ..stored.clone() }
            }
            None => replacement(config, dirs, &path, &found)?,
        };
        if stored.node_id != config.node_id {
            let (found, expected) = (stored.node_id, config.node_id);
            return Err(DataDirError::OtherNode { path, found, expected }.into());
        }
        if has_other_voters(&stored) && config.quorum.voters.is_empty() {
            return Err(JoinError::Severed(stored.voters()));
        }
        if stored.is_copy && !lists_other_voters(config) {
            warn!(
                "the files in {path:?} are a copy. If it is a backup, all that came after it is lost"
            );
        }
        dirs.raise_format()?;
        let copies = repair(config, &path, found, &stored, &mut secrets)?;
        let directory =
            File::open(&path).map_err(|error| DataDirError::Io { path: path.clone(), error })?;
        Ok(Self { copies, stored, secrets, directory, path })
    }

    /// Whether the cluster had voters besides this node when it last ran.
    pub fn has_other_voters(&self) -> bool {
        has_other_voters(&self.stored)
    }

    /// The term and index of the last entry, unless the node has no metadata.
    pub fn end(&self) -> Option<(i64, i64)> {
        let Stored { snapshot, entries, .. } = &self.stored;
        let last = entries.last().map(|last| (last.term, last.index));
        last.or((snapshot.index > 0).then_some((snapshot.term, snapshot.index)))
    }

    /// Makes this node the only voter, so that the cluster goes on from its copy of the metadata.
    pub fn take_over(mut self, config: &Arc<BrokerConfig>) -> Result<(), JoinError> {
        let successor = Some(forced_recovery::as_only_voter(config, &self.stored)?);
        let write = encode_write(Write { successor, ..Write::default() }, &mut self.secrets);
        match self.copies.commit(&write) {
            Ok(()) => Ok(()),
            Err(WriteError::Abandoned(error) | WriteError::Uncertain(error)) => {
                Err(FatalError::Unwritable(error.to_string()).into())
            }
        }
    }

    pub(super) fn start(self, events: flume::Sender<Event>) -> io::Result<(Stored, Writer)> {
        let Self { copies, stored, secrets, directory, .. } = self;
        Ok((stored, Writer::start(copies, secrets, directory, events)?))
    }
}

/// One file of the journal and its contents, or what is wrong with it.
type Found = Result<(Journal, Stored), ReadError>;

fn has_other_voters(stored: &Stored) -> bool {
    stored.voters().iter().any(|&id| id != stored.node_id)
}

fn lists_other_voters(config: &BrokerConfig) -> bool {
    config.quorum.voters.iter().any(|voter| voter.id != config.node_id)
}

/// The data directory that has the journal, or is to get it.
fn find(dirs: &DataDirs) -> Result<PathBuf, DataDirError> {
    let file_in = |directory| Copies::paths(directory).into_iter().find(|path| path.exists());
    let mut files = dirs.paths().filter_map(file_in);
    match (files.next(), files.next()) {
        (Some(first), Some(second)) => Err(DataDirError::Duplicate(first, second)),
        (Some(file), None) => Ok(file.parent().expect("it is in a data directory").to_owned()),
        (None, _) => Ok(dirs.paths().next().expect("there is at least one").to_owned()),
    }
}

/// The state to start from when neither file can be read: a new member, which inherits no vote.
fn replacement(
    config: &BrokerConfig,
    dirs: &DataDirs,
    directory: &Path,
    found: &[Found; 2],
) -> Result<Stored, JoinError> {
    let blank = Stored::new(config.node_id, Uuid::new_v4());
    if found.iter().all(|found| matches!(found, Err(ReadError::Missing))) {
        let Some(used) = dirs.first_used()? else { return Ok(blank) };
        // It may lie on a disk that is not mounted.
        if !lists_other_voters(config) || dirs.absent_directory()?.is_some() {
            return Err(JoinError::Missing(used.to_owned()));
        }
    }
    let errors = found.iter().filter_map(|found| found.as_ref().err());
    let paths = Copies::paths(directory).into_iter();
    let reasons: Vec<_> =
        paths.zip(errors).map(|(path, error)| format!("{path:?}: {error}")).collect();
    let reasons = reasons.join("; ");
    if !lists_other_voters(config) {
        return Err(JoinError::Lost(reasons));
    }
    error!(
        "neither copy of the metadata log can be read ({reasons}). This node keeps its partitions, and neither votes \
         nor leads until it has the metadata from the others"
    );
    Ok(Stored { has_kept_logs: true, cluster_id: dirs.cluster_id().unwrap_or_default(), ..blank })
}

/// Makes both files hold `stored`, as far as the disk has space.
fn repair(
    config: &BrokerConfig,
    directory: &Path,
    found: [Found; 2],
    stored: &Stored,
    secrets: &mut Secrets,
) -> Result<Copies, JoinError> {
    let paths = Copies::paths(directory);
    let is_labelled = found.iter().flatten().any(|(journal, _)| journal.has_label());
    for (path, found) in paths.iter().zip(&found) {
        if let (Err(error), true) = (found, is_labelled) {
            warn!("{path:?} is written again from its twin, because {error}");
        }
    }
    let is_copy = found.iter().flatten().any(|(journal, _)| journal.is_copy());
    let is_current = |(_, held): &(Journal, Stored)| {
        (held.sequence, held.disk) == (stored.sequence, stored.disk)
    };
    let journals = found.map(|found| found.ok().filter(is_current).map(|(journal, _)| journal));
    let mut copies = Copies::new(directory, journals);
    let unwritable = |error| JoinError::Unwritable { path: paths[0].clone(), error };
    if copies.is_empty() {
        copies.set_aside().map_err(unwritable)?;
    }
    // In a cluster each start makes new files, so that an older copy is detected even if it is written over them.
    let mut is_due = !copies.is_whole() || is_copy || lists_other_voters(config);
    let mut rewrite = |secrets: &mut Secrets| {
        let snapshot = encode_stored(stored.clone(), secrets);
        let mut outcome = copies.rewrite(&snapshot);
        if copies.is_empty() {
            copies.delete_what_was_set_aside();
            outcome = copies.rewrite(&snapshot);
        }
        match outcome {
            Ok(()) => Ok(true),
            Err(WriteError::Abandoned(_)) if !copies.is_empty() => Ok(false),
            Err(WriteError::Abandoned(error) | WriteError::Uncertain(error)) => {
                Err(unwritable(error))
            }
        }
    };
    secrets.renew(|secrets| {
        is_due = false;
        rewrite(secrets)
    })?;
    if is_due {
        rewrite(secrets)?;
    }
    copies.note_entries(stored.entries.iter().map(|entry| entry.data.len() as u64).sum());
    Ok(copies)
}

/// The outer error is for a file that is not known to be damaged, but cannot be used.
fn read(path: &Path, secrets: &mut Secrets) -> Result<Found, JoinError> {
    let unreadable = |reason: String| JoinError::Unreadable { path: path.to_owned(), reason };
    let (journal, committed) = match Journal::open(path) {
        Ok(opened) => opened,
        Err(error) if error.is_damage() => return Ok(Err(error)),
        Err(error) => return Err(unreadable(error.to_string())),
    };
    let stored = replay(&committed, secrets).map_err(|error| unreadable(error.to_string()))?;
    Ok(Ok((journal, stored)))
}
