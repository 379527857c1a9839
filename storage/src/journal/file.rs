//! A journal's files. Each is filled with zeros once and then overwritten, so that a sync writes no metadata.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError};

use super::block::{self, Contents, Draft};
use super::wanted::Wanted;
use crate::disk::{Dir, DiskFile, Name, PAGE_BYTES};
use crate::error::Result;

/// In a data directory. No partition can have this name.
pub(super) const DIRECTORY: &str = "journal";

/// The page cache keeps a file in pieces as large as the writes that have filled it, and a small write into a large piece
/// is slow.
const FILL_BYTES: usize = 128 << 10;

/// A journal takes no more than this share of the free space.
const FREE_SPACE_ONE_IN: u64 = 8;

pub(super) struct JournalFile {
    file: DiskFile,
    name: Name,
    pub(super) size_bytes: u64,
    generation: u32,
}

impl JournalFile {
    fn create(path: &Path, id: u64, size_bytes: u64) -> Result<Self> {
        let (dir, name) = (Dir::new(path.to_owned()), Name::Journal(id, size_bytes));
        dir.make()?;
        let fill = || {
            let draft = dir.create(Name::NewJournal(id))?;
            draft.require_free_bytes(size_bytes * FREE_SPACE_ONE_IN)?;
            let zeros = vec![0; FILL_BYTES.min(size_bytes as usize)];
            (0..size_bytes).step_by(FILL_BYTES).try_for_each(|at| draft.write_at(&zeros, at))?;
            // A client that knew the generation could leave a record that passes for a block of the next.
            let generation = (id >> 33) as u32;
            let cleared = Self { file: draft, name, size_bytes, generation }.clear(true)?;
            dir.rename(Name::NewJournal(id), name)?;
            dir.sync()?;
            dir.sync_parent()?;
            Ok(Self { file: dir.open_writable(name)?, ..cleared })
        };
        fill().inspect_err(|_| drop(dir.remove(Name::NewJournal(id)).and(dir.remove(name))))
    }

    /// If blocks on the disk may say that they were synced, this is synced too. Otherwise a torn first block of the next
    /// generation could look like damage to the last.
    fn clear(self, syncs: bool) -> Result<Self> {
        let generation = self.generation + 1;
        self.file.write_at(Draft::new().finish(generation, (0, 0, 0)), 0)?;
        if syncs {
            self.file.sync_data()?;
        }
        Ok(Self { generation, ..self })
    }
}

/// What the first `length` bytes of a file hold. Pages that cannot be read count as damaged.
pub(super) fn read(file: &DiskFile, length: u64) -> Result<Contents> {
    let mut bytes = vec![0; PAGE_BYTES.min(length as usize)];
    if file.read_around_bad_pages(&mut bytes, 0)? && block::is_blank(&bytes) {
        return Ok(Contents::default());
    }
    let mut bytes = vec![0; length as usize];
    file.read_around_bad_pages(&mut bytes, 0)?;
    Ok(Contents::parse(bytes))
}

/// One generation of a file. Each log that needs its entries holds a reference, so it is cleared only once none does.
pub(crate) struct Lap {
    pub(super) file: JournalFile,
    pub(super) written: AtomicU64,
    /// How far it has to be synced.
    pub(super) required: AtomicU64,
    pub(super) synced: AtomicU64,
    is_syncing: AtomicBool,
    /// Whether a write or a sync has failed. Nothing more is then written or synced.
    has_failed: AtomicBool,
    /// Set if it has failed, or the journal is short of files and needs this one back.
    pub(super) wanted: Wanted,
    /// For logs that are opened again, with the position that it was read up to.
    contents: Mutex<Option<(u64, Arc<Contents>)>>,
}

impl Lap {
    pub(super) fn new(file: JournalFile) -> Arc<Self> {
        let (written, required, synced, is_syncing, has_failed, wanted, contents) =
            Default::default();
        let lap =
            Self { file, written, required, synced, is_syncing, has_failed, wanted, contents };
        Arc::new(lap)
    }

    #[inline]
    pub(crate) fn written(&self) -> u64 {
        self.written.load(Acquire)
    }

    #[inline]
    pub(crate) fn synced(&self) -> u64 {
        self.synced.load(Acquire)
    }

    #[inline]
    pub(crate) fn has_failed(&self) -> bool {
        self.has_failed.load(Acquire)
    }

    pub(crate) fn is_wanted(&self) -> bool {
        self.wanted.is_set()
    }

    fn fail(&self, error: impl std::fmt::Display) {
        tracing::error!("{error}. Its records go to their segments instead");
        self.has_failed.store(true, Release);
        self.wanted.set();
    }

    /// A new page is written whole, or the kernel might read it from the disk first.
    pub(super) fn write(&self, draft: &mut Draft) {
        let (position, page_bytes) = (self.written(), PAGE_BYTES as u64);
        let end = position + draft.size_bytes();
        let has_new_page = end > position.next_multiple_of(page_bytes);
        let padded_end = if has_new_page { end.next_multiple_of(page_bytes) } else { end };
        let positions = (self.synced(), position, padded_end.min(self.file.size_bytes));
        match self.file.file.write_at(draft.finish(self.file.generation, positions), position) {
            Ok(()) => self.written.store(end, Release),
            Err(error) => self.fail(error),
        }
    }

    pub(super) fn begin_sync(self: &Arc<Self>) -> Option<JournalSync> {
        let position = self.written();
        let is_due = self.synced() < position.min(self.required.load(Relaxed));
        (is_due && !self.has_failed() && !self.is_syncing.swap(true, Relaxed))
            .then(|| JournalSync { lap: self.clone(), position })
    }

    /// All that has been written up to `position`, and perhaps more.
    pub(super) fn contents(&self, position: u64) -> Result<Arc<Contents>> {
        let mut known = self.contents.lock().unwrap_or_else(PoisonError::into_inner);
        let written = self.written();
        known.take_if(|(read_up_to, _)| *read_up_to < position.min(written));
        match &*known {
            Some((_, contents)) => Ok(contents.clone()),
            None => Ok(known.insert((written, read(&self.file.file, written)?.into())).1.clone()),
        }
    }
}

/// A sync of a journal's file, which all the logs that have entries there share.
#[must_use]
pub struct JournalSync {
    lap: Arc<Lap>,
    position: u64,
}

impl JournalSync {
    /// For a caller that makes the `fdatasync` itself, and passes its outcome to [`finish`](Self::finish).
    pub fn file(&self) -> &File {
        self.lap.file.file.as_std()
    }

    pub fn finish(self, outcome: io::Result<()>) {
        let path = || self.lap.file.file.path();
        self.end(outcome.map_err(|error| format!("cannot sync {:?}: {error}", path())));
    }

    /// Blocks on the disk.
    pub fn run(self) {
        self.end(self.lap.file.file.sync_data());
    }

    fn end(&self, outcome: Result<(), impl std::fmt::Display>) {
        match outcome {
            Ok(()) => self.lap.synced.store(self.position, Release),
            Err(error) => self.lap.fail(error),
        }
        self.lap.is_syncing.store(false, Relaxed);
    }
}

/// Creates, clears or removes a file. Its outcome goes to [`Journal::finish_job`](super::Journal::finish_job).
#[must_use]
pub struct JournalJob {
    pub(super) dir: PathBuf,
    pub(super) work: Work,
}

pub(super) enum Work {
    Create { id: u64, size_bytes: u64 },
    Clear { file: JournalFile, was_synced: bool },
    Remove(JournalFile),
}

/// A file that is ready for use, if the job has left one.
#[must_use]
pub struct JournalOutcome(pub(super) Result<Option<JournalFile>>);

impl JournalJob {
    /// Blocks on the disk.
    pub fn run(self) -> JournalOutcome {
        let remove = |name| Dir::new(self.dir.clone()).remove(name);
        JournalOutcome(match self.work {
            Work::Create { id, size_bytes } => {
                JournalFile::create(&self.dir, id, size_bytes).map(Some)
            }
            Work::Clear { file, was_synced } => {
                let name = file.name;
                file.clear(was_synced).map(Some).inspect_err(|_| drop(remove(name)))
            }
            Work::Remove(file) => remove(file.name).map(|()| None),
        })
    }
}
