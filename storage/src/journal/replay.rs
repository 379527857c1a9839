//! Putting a log's entries into its segments before it is opened. That only writes bytes where they belong, and leaves it
//! to recovery to judge the result.

use std::fmt;
use std::io::IoSlice;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use foldhash::HashMap;
use ringlog_protocol::Offset;
use ringlog_protocol::batch::BatchHeader;

use super::block::{Contents, Place};
use super::file::Lap;
use super::mark::{self, JournalMark};
use crate::checkpoint::Checkpoint;
use crate::disk::{Dir, Name, if_found};
use crate::error::Result;
use crate::synced;

/// The most that one system call takes.
const SLICES_MAX: usize = 1024;

/// Where to find what a log's segments may lack. It keeps those journal files from being used again.
#[derive(Clone, Default)]
pub struct Redo(Option<Source>);

#[derive(Clone)]
enum Source {
    Start(Arc<Inherited>),
    Closed(Arc<Closed>),
}

/// The files of an earlier process.
#[derive(Default)]
pub(super) struct Inherited {
    pub(super) contents: Vec<Contents>,
    /// The logs' directories that have had their entries, each as its log has it.
    pub(super) replayed: Mutex<HashMap<PathBuf, Dir>>,
    /// Held for reading by each log that is being opened, and for writing by anybody else who replays.
    pub(super) replaying: RwLock<()>,
}

/// What a log has left that was closed for a fault.
struct Closed {
    journal_id: u64,
    /// Each with the position after the log's last entry.
    laps: Vec<(Arc<Lap>, u64)>,
    /// It may have records that no journal has taken.
    tail: Option<(Place, Vec<u8>)>,
}

impl Redo {
    pub(super) fn of_start(inherited: Arc<Inherited>) -> Self {
        Self(Some(Source::Start(inherited)))
    }

    pub(crate) fn of_log(
        journal_id: u64,
        laps: Vec<(Arc<Lap>, u64)>,
        tail: Option<(Place, Vec<u8>)>,
    ) -> Self {
        Self(Some(Source::Closed(Arc::new(Closed { journal_id, laps, tail }))))
    }

    /// Whether its files are used again once it is dropped, so that the log has to [do without](mark::retire) them.
    pub(crate) fn is_borrowed(&self) -> bool {
        matches!(self.0, Some(Source::Closed(_)))
    }

    /// Returns an offset below which the log has been durable.
    pub(crate) fn replay(&self, dir: &Dir) -> Result<Offset> {
        match &self.0 {
            None => Ok(Offset(0)),
            Some(Source::Start(inherited)) => {
                let _opening = inherited.replaying.read().unwrap_or_else(PoisonError::into_inner);
                inherited.replay(dir)
            }
            Some(Source::Closed(closed)) => closed.replay(dir),
        }
    }
}

impl fmt::Debug for Redo {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Redo").finish_non_exhaustive()
    }
}

impl Inherited {
    /// If the log has all its entries afterwards, it keeps its journal id, and nothing has to be synced yet.
    pub(super) fn replay(&self, dir: &Dir) -> Result<Offset> {
        let Some(mark) = JournalMark::find(&dir.list()?) else { return Ok(Offset(0)) };
        let entries = Entries::gather(mark.id, self.contents.iter());
        let synced_offset = entries.synced_offset;
        if !entries.write(dir, mark)? {
            mark::retire(dir, synced_offset)?;
        }
        let mut replayed = self.replayed.lock().unwrap_or_else(PoisonError::into_inner);
        replayed.insert(dir.path().to_owned(), dir.clone());
        Ok(synced_offset)
    }
}

impl Closed {
    fn replay(&self, dir: &Dir) -> Result<Offset> {
        let mark = JournalMark::find(&dir.list()?).filter(|mark| mark.id == self.journal_id);
        let Some(mark) = mark else { return Ok(Offset(0)) };
        let contents = self.laps.iter().map(|(lap, position)| lap.contents(*position));
        let contents = contents.collect::<Result<Vec<_>>>()?;
        let mut entries = Entries::gather(mark.id, contents.iter().map(|it| &**it));
        entries.list.extend(self.tail.iter().map(|(place, bytes)| (*place, &bytes[..])));
        let synced_offset = entries.synced_offset;
        entries.write(dir, mark).map(|_| synced_offset)
    }
}

/// What some files have for one log.
#[derive(Default)]
struct Entries<'a> {
    list: Vec<(Place, &'a [u8])>,
    synced_offset: Offset,
    /// Whether any of the files is damaged.
    may_lack_some: bool,
}

impl<'a> Entries<'a> {
    fn gather(journal_id: u64, files: impl Iterator<Item = &'a Contents>) -> Self {
        let mut entries = Self::default();
        for contents in files {
            entries.may_lack_some |= contents.is_damaged;
            let Some(log) = contents.logs.get(&journal_id) else { continue };
            let with_bytes = log.entries.iter().map(|(it, at)| (*it, &contents.bytes[at.clone()]));
            entries.list.extend(with_bytes);
            entries.synced_offset = entries.synced_offset.max(log.synced_offset);
        }
        entries
    }

    /// Says whether they have all found their places. An entry after a gap waited for a write that was never synced, and
    /// is left out, unless damage may have made the gap: a file shows some, or a receipt covers the gap.
    fn write(mut self, dir: &Dir, mark: JournalMark) -> Result<bool> {
        if self.list.is_empty() {
            return Ok(!self.may_lack_some);
        }
        let checked_offset = Checkpoint::read(dir)?.map(|checkpoint| checkpoint.end_offset());
        let flushed_offset = synced::read(dir)?.max(checked_offset).unwrap_or(Offset(0));
        let void_offset = mark.void_offset.max(flushed_offset);
        self.list.retain(|(place, _)| place.end_offset > void_offset);
        self.list.sort_unstable_by_key(|(place, _)| *place);
        let mut is_whole = !self.may_lack_some;
        let follows = |(first, bytes): &(Place, &[u8]), (second, _): &(Place, &[u8])| {
            first.position + bytes.len() as u64 == second.position
        };
        for entries in self.list.chunk_by(|(first, _), (second, _)| first.segment == second.segment)
        {
            let Some(file) = if_found(dir.open_writable(Name::Log(entries[0].0.segment)))? else {
                is_whole = false;
                continue;
            };
            for run in entries.chunk_by(follows).flat_map(|run| run.chunks(SLICES_MAX)) {
                let (Place { position, .. }, bytes) = run[0];
                if position > file.len()? {
                    is_whole = false;
                    let first = BatchHeader::parse(bytes).map(BatchHeader::base_offset);
                    if !self.may_lack_some && !first.is_ok_and(|it| it <= self.synced_offset) {
                        break;
                    }
                }
                let mut slices = Vec::from_iter(run.iter().map(|(_, bytes)| IoSlice::new(bytes)));
                file.write_slices_at(&mut slices, position)?;
            }
        }
        Ok(is_whole)
    }
}
