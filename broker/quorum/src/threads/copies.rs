//! The two copies of the journal. Each commit is synced to both files, so either has everything that was acknowledged.
//! One can repair the other, and on a full disk one can be rewritten in place while the other stays intact.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use tracing::warn;

use super::journal::{Journal, WriteError};
use crate::error::JOURNAL_FILES;

/// Ends the name of a file that cannot be read, until the node has the metadata again.
const DAMAGED_SUFFIX: &str = ".damaged";

/// The better one comes first.
pub(super) struct Copies([JournalCopy; 2]);

struct JournalCopy {
    path: PathBuf,
    /// Absent while the file lacks a commit.
    journal: Option<Journal>,
    /// It is still written to, since that costs nothing and the other may be no better.
    is_damaged: bool,
}

impl Copies {
    pub fn paths(directory: &Path) -> [PathBuf; 2] {
        JOURNAL_FILES.map(|name| directory.join(name))
    }

    /// The journals must hold the same.
    pub fn new(directory: &Path, mut journals: [Option<Journal>; 2]) -> Self {
        let mut journals = journals.iter_mut().map(Option::take);
        let copy =
            |path| JournalCopy { path, journal: journals.next().flatten(), is_damaged: false };
        let mut copies = Self(Self::paths(directory).map(copy));
        copies.put_intact_first();
        copies
    }

    pub fn is_whole(&self) -> bool {
        self.0.iter().all(JournalCopy::is_intact)
    }

    pub fn is_empty(&self) -> bool {
        self.journals().next().is_none()
    }

    pub fn held_bytes(&self) -> u64 {
        self.journals().map(Journal::held_bytes).min().unwrap_or(0)
    }

    pub fn size_bytes(&self) -> u64 {
        self.journals().map(Journal::size_bytes).sum()
    }

    pub fn is_due_for_rewrite(&self) -> bool {
        self.journals().any(Journal::is_due_for_rewrite)
    }

    /// See [`Journal::note_entries`].
    pub fn note_entries(&mut self, entry_bytes: u64) {
        let journals = self.0.iter_mut().filter_map(|copy| copy.journal.as_mut());
        journals.for_each(|journal| journal.note_entries(entry_bytes));
    }

    /// If the second file has no space for a commit, it is discarded until the next rewrite.
    pub fn commit(&mut self, bytes: &[u8]) -> Result<(), WriteError> {
        let [first, second] = &mut self.0;
        first.journal.as_mut().expect("there is a file, and it comes first").commit(bytes)?;
        match second.journal.as_mut().map_or(Ok(()), |journal| journal.commit(bytes)) {
            Err(WriteError::Abandoned(error)) => {
                warn!("cannot write {:?}, and going on with one copy: {error}", second.path);
                second.discard();
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Reads both files back from the disk.
    pub fn scrub(&mut self) {
        for copy in self.0.iter_mut().filter(|copy| !copy.is_damaged) {
            if let Some(Err(error)) = copy.journal.as_ref().map(Journal::verify)
                && error.is_damage()
            {
                warn!("{:?} is written again, because {error}", copy.path);
                copy.is_damaged = true;
            }
        }
        self.put_intact_first();
    }

    /// Replaces both files by `snapshot`, which must hold the same state as they do. One stays intact throughout.
    pub fn rewrite(&mut self, snapshot: &[u8]) -> Result<(), WriteError> {
        self.scrub();
        let mut outcome = Ok(());
        for index in [1, 0] {
            let is_other_intact = self.0[1 - index].is_intact();
            match self.0[index].rewrite(snapshot, is_other_intact) {
                Err(WriteError::Abandoned(error)) => outcome = Err(WriteError::Abandoned(error)),
                other => other?,
            }
        }
        self.put_intact_first();
        outcome
    }

    /// Keeps files that cannot be read, in case the cluster turns out to have nothing better.
    pub fn set_aside(&self) -> io::Result<()> {
        self.0.iter().try_for_each(|copy| match fs::rename(&copy.path, aside(&copy.path)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other,
        })
    }

    pub fn delete_what_was_set_aside(&self) {
        self.0.iter().for_each(|copy| drop(fs::remove_file(aside(&copy.path))));
    }

    fn put_intact_first(&mut self) {
        self.0.sort_by_key(|copy| (copy.journal.is_none(), copy.is_damaged));
    }

    fn journals(&self) -> impl Iterator<Item = &Journal> {
        self.0.iter().filter_map(|copy| copy.journal.as_ref())
    }
}

impl JournalCopy {
    fn is_intact(&self) -> bool {
        self.journal.is_some() && !self.is_damaged
    }

    fn discard(&mut self) {
        self.journal = None;
        let _ = fs::remove_file(&self.path);
    }

    fn rewrite(&mut self, snapshot: &[u8], is_other_intact: bool) -> Result<(), WriteError> {
        // The damaged file's space may be the only space for the new one.
        if is_other_intact && !self.is_intact() {
            self.discard();
        }
        // Even a failed attempt takes the last free space for a moment, and so fails the partitions' writes.
        let lacks_space = is_other_intact
            && self.journal.as_ref().is_some_and(|it| !it.can_afford(snapshot.len() as u64));
        let created = match lacks_space {
            true => Err(WriteError::Abandoned(ErrorKind::StorageFull.into())),
            false => Journal::create(&self.path, snapshot),
        };
        match (created, &mut self.journal) {
            (Ok(journal), _) => (self.journal, self.is_damaged) = (Some(journal), false),
            (Err(WriteError::Abandoned(_)), Some(journal)) if is_other_intact => {
                if let Err(error) = journal.overwrite(snapshot) {
                    self.discard();
                    return Err(WriteError::Abandoned(error));
                }
            }
            (Err(error), journal) => {
                journal.iter_mut().for_each(Journal::postpone_rewrite);
                return Err(error);
            }
        }
        Ok(())
    }
}

fn aside(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(DAMAGED_SUFFIX);
    name.into()
}
