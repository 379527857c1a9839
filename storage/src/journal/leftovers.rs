//! The journal files that an earlier process has left. Each log takes its entries when it is opened, whichever shard or
//! data directory it has by then, and the files go once those logs are synced.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringlog_protocol::Offset;

use super::file::{self, DIRECTORY};
use super::mark::{self, JournalMark};
use super::replay::{Inherited, Redo};
use crate::disk::{Dir, Name, if_found};
use crate::error::{Error, Result};

pub struct Leftovers {
    /// In the order of the contents.
    files: Vec<(Dir, Name)>,
    inherited: Arc<Inherited>,
}

impl Leftovers {
    /// Reads the journals of these data directories, before any is written. `None` if none has an entry or is damaged.
    pub fn read<'a>(data_dirs: impl Iterator<Item = &'a Path>) -> Result<Option<Self>> {
        Self::read_with(data_dirs, Dir::remove)
    }

    /// Like [`read`](Self::read), but leaves the files alone that hold nothing.
    pub fn peek(data_dir: &Path) -> Result<Option<Self>> {
        Self::read_with([data_dir].into_iter(), |_, _| Ok(()))
    }

    fn read_with<'a>(
        data_dirs: impl Iterator<Item = &'a Path>,
        discard: fn(&Dir, Name) -> Result<()>,
    ) -> Result<Option<Self>> {
        let (mut files, mut inherited) = (Vec::new(), Inherited::default());
        for dir in data_dirs.map(|data_dir| Dir::new(data_dir.join(DIRECTORY))) {
            for name in if_found(dir.list())?.unwrap_or_default() {
                let Name::Journal(_, size_bytes) = name else {
                    matches!(name, Name::NewJournal(_)).then(|| discard(&dir, name)).transpose()?;
                    continue;
                };
                let file = dir.open(name)?;
                let length = file.len()?.min(size_bytes);
                let mut contents = file::read(&file, length)?;
                contents.is_damaged |= length < size_bytes;
                if contents.logs.is_empty() && !contents.is_damaged {
                    discard(&dir, name)?;
                } else {
                    files.push((dir.clone(), name));
                    inherited.contents.push(contents);
                }
            }
        }
        Ok((!files.is_empty()).then(|| Self { files, inherited: Arc::new(inherited) }))
    }

    /// The files that lack blocks which had been synced.
    pub fn damaged(&self) -> impl Iterator<Item = PathBuf> {
        let files = self.files.iter().zip(&self.inherited.contents);
        files.filter(|(_, it)| it.is_damaged).map(|((dir, name), _)| dir.path_of(*name))
    }

    /// For the first opening of each log.
    pub fn redo(&self) -> Redo {
        Redo::of_start(self.inherited.clone())
    }

    /// The offset after the last record that the files have for the log in `dir`.
    pub fn end_offset(&self, dir: &Path) -> Result<Option<Offset>> {
        let mark = JournalMark::find(&Dir::new(dir.to_owned()).list()?);
        let logs = self.inherited.contents.iter().filter_map(|file| file.logs.get(&mark?.id));
        Ok(logs.flat_map(|log| &log.entries).map(|(place, _)| place.end_offset).max())
    }

    /// [Flushes](Self::flush_log) every log in a data directory, also after one has failed. It blocks on that disk.
    pub fn flush_logs(&self, data_dir: &Path) -> Result<()> {
        let failed = |source| Error::Io { action: "list", path: data_dir.to_owned(), source };
        let mut outcome = Ok(());
        for entry in fs::read_dir(data_dir).map_err(failed)? {
            let path = entry.map_err(failed)?.path();
            // A log may be deleted or moved meanwhile. Directories such as `lost+found` may not be readable.
            if path.join(Name::PartitionMetadata.to_string()).exists() {
                outcome = outcome.and(if_found(self.flush_log(&path)).map(drop));
            }
        }
        outcome
    }

    /// Removes the files in a data directory, or sets them aside if they are damaged. The logs in all must be flushed.
    pub fn remove_files(&self, data_dir: &Path) -> Result<()> {
        for ((dir, name), contents) in self.files.iter().zip(&self.inherited.contents) {
            match *name {
                _ if dir.path().parent() != Some(data_dir) => {}
                Name::Journal(id, _) if contents.is_damaged => {
                    if_found(dir.rename(*name, Name::DamagedJournal(id)))?;
                }
                _ => dir.remove(*name)?,
            }
        }
        Ok(())
    }

    /// Both of those, for a node with one data directory.
    #[cfg(any(test, feature = "simulated-disk"))]
    pub fn retire(&self, data_dir: &Path) -> Result<()> {
        self.flush_logs(data_dir).and_then(|()| self.remove_files(data_dir))
    }

    /// Gives the log in `dir` its entries unless it has had them, and syncs its segments.
    pub fn flush_log(&self, dir: &Path) -> Result<()> {
        let dir = &Dir::new(dir.to_owned());
        let names = dir.list()?;
        let Some(JournalMark { id, .. }) = JournalMark::find(&names) else { return Ok(()) };
        if !self.inherited.contents.iter().any(|file| file.logs.contains_key(&id)) {
            return Ok(());
        }
        let opened = self.inherited.replay_unless_opened(dir)?;
        // Only one sync hears of a lost write, so this one shares its turns and its failure with the log's own.
        let shared = opened.as_ref().unwrap_or(dir);
        shared.check_poison()?;
        match mark::sync_segments(shared, &names) {
            Err(Error::Cancelled) => mark::sync_segments(dir, &names),
            synced => synced,
        }?;
        self.inherited.read_back(dir)
    }
}

/// For a clean stop, when every log in `data_dir` is synced and closed. Files that are damaged stay.
pub fn remove_journals(data_dir: &Path) -> Result<()> {
    let dir = Dir::new(data_dir.join(DIRECTORY));
    for name in if_found(dir.list())?.unwrap_or_default() {
        if matches!(name, Name::Journal(..) | Name::NewJournal(_)) {
            dir.remove(name)?;
        }
    }
    let _has_other_files = fs::remove_dir(dir.path());
    Ok(())
}
