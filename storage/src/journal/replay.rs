//! Putting a log's entries into its segments before it is opened. That only writes bytes where they belong, and leaves it
//! to recovery to judge the result.

use std::fmt;
use std::io::IoSlice;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use foldhash::HashMap;
use ringlog_protocol::Offset;
use ringlog_protocol::batch::BatchHeader;

use super::block::{Contents, Place};
use super::file::Lap;
use super::mark::{self, JournalMark};
use crate::checkpoint::Checkpoint;
use crate::disk::{Dir, Name, if_found};
use crate::error::Result;
use crate::segment::scan::{Cursor, damage};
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
pub(crate) struct Inherited {
    pub(super) contents: Vec<Contents>,
    /// For each directory, locked while it gets its entries: its log's handle on it, if the log has done that.
    openings: Mutex<HashMap<PathBuf, Arc<Mutex<Option<Dir>>>>>,
}

/// What a log has left that was closed for a fault.
struct Closed {
    journal_id: u64,
    /// Each with the position after the log's last entry.
    laps: Vec<(Arc<Lap>, u64)>,
    /// Unless every log has flushed what it got at the start.
    inherited: Option<Arc<Inherited>>,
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
        inherited: Option<Arc<Inherited>>,
        tail: Option<(Place, Vec<u8>)>,
    ) -> Self {
        Self(Some(Source::Closed(Arc::new(Closed { journal_id, laps, inherited, tail }))))
    }

    /// The earlier process's files, for as long as any log may need them.
    pub(crate) fn inherited(&self) -> Weak<Inherited> {
        match &self.0 {
            Some(Source::Start(inherited)) => Arc::downgrade(inherited),
            _ => Weak::new(),
        }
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
                let opening = inherited.opening(dir);
                let mut opened = opening.lock().unwrap_or_else(PoisonError::into_inner);
                inherited.replay(dir).inspect(|_| *opened = Some(dir.clone()))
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
    fn opening(&self, dir: &Dir) -> Arc<Mutex<Option<Dir>>> {
        let mut openings = self.openings.lock().unwrap_or_else(PoisonError::into_inner);
        openings.entry(dir.path().to_owned()).or_default().clone()
    }

    /// Gives `dir` its entries, unless its log has taken them. Returns that log's handle on it.
    pub(super) fn replay_unless_opened(&self, dir: &Dir) -> Result<Option<Dir>> {
        let opening = self.opening(dir);
        let opened = opening.lock().unwrap_or_else(PoisonError::into_inner);
        if opened.is_none() {
            self.replay(dir)?;
        }
        Ok(opened.clone())
    }

    /// Fails unless the disk itself has the entries. They were written through files that have been closed since, so a
    /// sync [cannot be believed](crate::segment::Unsynced).
    pub(super) fn read_back(&self, dir: &Dir) -> Result<()> {
        let Some(mark) = JournalMark::find(&dir.list()?) else { return Ok(()) };
        let mut entries = Entries::gather(mark.id, self.contents.iter());
        entries.keep_unflushed(dir, mark)?;
        for run in runs(&entries.list) {
            let (Place { segment, position, .. }, _) = run[0];
            let Some(file) = if_found(dir.open_uncached(Name::Log(segment)))? else { continue };
            let expected = Vec::from_iter(run.iter().map(|(_, bytes)| *bytes)).concat();
            let mut found = vec![0; expected.len()];
            file.read_at(&mut found, position)?;
            if found != expected {
                let at = Cursor { position, offset: segment };
                return Err(damage(&file, at, "the disk lacks what was replayed"));
            }
        }
        Ok(())
    }

    /// If the log has all its entries afterwards, it keeps its journal id, and nothing has to be synced yet.
    fn replay(&self, dir: &Dir) -> Result<Offset> {
        let Some(mark) = JournalMark::find(&dir.list()?) else { return Ok(Offset(0)) };
        let entries = Entries::gather(mark.id, self.contents.iter());
        let synced_offset = entries.synced_offset;
        if !entries.write(dir, mark)? {
            mark::retire(dir, synced_offset)?;
        }
        Ok(synced_offset)
    }
}

impl Closed {
    fn replay(&self, dir: &Dir) -> Result<Offset> {
        let mark = JournalMark::find(&dir.list()?).filter(|mark| mark.id == self.journal_id);
        let Some(mark) = mark else { return Ok(Offset(0)) };
        let contents = self.laps.iter().map(|(lap, position)| lap.contents(*position));
        let contents = contents.collect::<Result<Vec<_>>>()?;
        let inherited = self.inherited.iter().flat_map(|inherited| &inherited.contents);
        let mut entries =
            Entries::gather(mark.id, contents.iter().map(|it| &**it).chain(inherited));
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

    /// Drops those that are void or flushed, and sorts the rest.
    fn keep_unflushed(&mut self, dir: &Dir, mark: JournalMark) -> Result<()> {
        if self.list.is_empty() {
            return Ok(());
        }
        let checked_offset = Checkpoint::read(dir)?.map(|checkpoint| checkpoint.end_offset());
        let flushed_offset = synced::read(dir)?.max(checked_offset).unwrap_or(Offset(0));
        let void_offset = mark.void_offset.max(flushed_offset);
        self.list.retain(|(place, _)| place.end_offset > void_offset);
        self.list.sort_unstable_by_key(|(place, _)| *place);
        Ok(())
    }

    /// Says whether they have all found their places. An entry after a gap waited for a write that was never synced, and
    /// is left out, unless damage may have made the gap: a file shows some, or a receipt covers the gap.
    fn write(mut self, dir: &Dir, mark: JournalMark) -> Result<bool> {
        self.keep_unflushed(dir, mark)?;
        let mut is_whole = !self.may_lack_some;
        for entries in self.list.chunk_by(|(first, _), (second, _)| first.segment == second.segment)
        {
            let Some(file) = if_found(dir.open_writable(Name::Log(entries[0].0.segment)))? else {
                is_whole = false;
                continue;
            };
            for run in runs(entries) {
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

/// Sorted entries, in runs that one write can take.
fn runs<'a, 'b>(entries: &'a [(Place, &'b [u8])]) -> impl Iterator<Item = &'a [(Place, &'b [u8])]> {
    let follows = |(first, bytes): &(Place, &[u8]), (second, _): &(Place, &[u8])| {
        (first.segment, first.position + bytes.len() as u64) == (second.segment, second.position)
    };
    entries.chunk_by(follows).flat_map(|run| run.chunks(SLICES_MAX))
}
