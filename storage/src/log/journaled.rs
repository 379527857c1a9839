//! What a log has in [journals](crate::journal), and what follows for its records. A record is *stored* once the kernel has
//! it, in a journal or in its segment. It is *synced* once either has it on the disk, with all before it. It is *flushed*
//! once its segment has.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Weak};

use ringlog_protocol::Offset;

use super::Log;
use super::durability::Durability;
use crate::error::Result;
use crate::journal::mark::JournalMark;
use crate::journal::replay::Inherited;
use crate::journal::{Journal, Lap, Place, Redo};
use crate::workspace::Workspace;

#[derive(Default)]
pub(super) struct Journaled {
    mark: Option<JournalMark>,
    /// The last entry in each lap that the log still needs, and whether any there counts as durable.
    held: Vec<(Entry, bool)>,
    /// The files that it has had entries from when it was opened.
    inherited: Weak<Inherited>,
    /// The entries from `floor_offset` on whose sync is awaited.
    unsynced: VecDeque<Entry>,
    /// The records from here on are all in entries that are or will be synced. Those before it have to be flushed.
    floor_offset: Offset,
    /// Those entries are synced up to here.
    synced_offset: Offset,
    /// The first record that may be only in this process's memory.
    unstored_offset: Option<Offset>,
    /// How many changes to the directory lie before `floor_offset`. No entry stands in for those.
    directory_changes: u64,
}

#[derive(Clone)]
struct Entry {
    lap: Arc<Lap>,
    /// Where it ends in the lap.
    position: u64,
    end_offset: Offset,
}

impl Journaled {
    /// For a log whose files have all its records.
    pub(super) fn new(mark: Option<JournalMark>, redo: &Redo, end_offset: Offset) -> Self {
        Self { mark, inherited: redo.inherited(), floor_offset: end_offset, ..Self::default() }
    }

    #[inline]
    pub(super) fn note_write(
        &mut self,
        offsets: Range<Offset>,
        entry: Option<(&Arc<Lap>, u64)>,
        (is_gathered, needs_sync): (bool, bool),
        durability: &Durability,
    ) {
        let end_offset = offsets.end;
        let changes = std::mem::replace(&mut self.directory_changes, durability.directory_changes);
        let has_new_names =
            durability.directory_changes > changes.max(durability.synced_directory_changes);
        if is_gathered {
            self.unstored_offset.get_or_insert(offsets.start);
        }
        let Some((lap, position)) = entry else { return self.raise_floor(end_offset) };
        match self.held.last_mut().filter(|(last, _)| Arc::ptr_eq(&last.lap, lap)) {
            Some((last, is_durable)) => {
                (last.position, last.end_offset) = (position, end_offset);
                *is_durable |= needs_sync;
            }
            None => self.held.push((Entry { lap: lap.clone(), position, end_offset }, needs_sync)),
        }
        if needs_sync && !has_new_names {
            self.unsynced.push_back(Entry { lap: lap.clone(), position, end_offset });
        } else {
            self.raise_floor(end_offset);
        }
    }

    /// No journal will sync the records below `offset`.
    #[inline]
    pub(super) fn raise_floor(&mut self, offset: Offset) {
        self.floor_offset = offset;
        self.unsynced.clear();
    }

    /// The segments' files have all below `offset`.
    pub(super) fn note_segment_write(&mut self, offset: Offset) {
        self.unstored_offset = None;
        self.held.retain(|(last, is_durable)| *is_durable || last.end_offset > offset);
    }

    /// The segments have all below `offset` on the disk. Returns how far the log is synced now.
    pub(super) fn note_flush(&mut self, offset: Offset) -> Offset {
        self.held.retain(|(last, _)| last.end_offset > offset);
        self.unsynced.retain(|entry| entry.end_offset > offset);
        if self.held.is_empty() {
            (self.held, self.unsynced) = Default::default();
        }
        if offset >= self.floor_offset { offset.max(self.synced_offset) } else { offset }
    }
}

impl Log {
    /// All below this offset survives the death of the process.
    #[inline]
    pub fn stored_offset(&self) -> Offset {
        self.journaled.unstored_offset.unwrap_or_else(|| self.end_offset())
    }

    /// Whether a journal's sync will take the [synced offset](Self::synced_offset) further.
    #[inline]
    pub fn awaits_journal_sync(&self) -> bool {
        !self.journaled.unsynced.is_empty()
    }

    /// Whether the journal's syncs are enough to sync the whole log. If not, that takes [`begin_sync`](Self::begin_sync).
    #[inline]
    pub fn is_synced_by_journal(&self) -> bool {
        self.flushed_offset() >= self.journaled.floor_offset
    }

    /// Takes in what the journals have written and synced. If one has failed, the segment takes its place, and if that
    /// fails too, the log is poisoned.
    #[inline]
    pub fn poll_journal(&mut self, workspace: &mut Workspace) -> Result<()> {
        let (end_offset, flushed_offset) = (self.end_offset(), self.flushed_offset());
        let journaled = &mut self.journaled;
        while let Some(first) = journaled.unsynced.front() {
            if first.lap.synced() >= first.position {
                journaled.synced_offset = first.end_offset;
                journaled.unsynced.pop_front();
            } else if first.lap.has_failed() {
                journaled.raise_floor(end_offset);
            } else {
                break;
            }
        }
        if flushed_offset >= journaled.floor_offset
            && journaled.synced_offset > self.durability.synced_offset
        {
            self.durability.synced_offset = journaled.synced_offset;
            let journal = workspace.journals().iter_mut().find(|it| it.serves(self.dir.path()));
            if let (Some(journal), Some(mark)) = (journal, journaled.mark) {
                journal.add_receipt(mark.id, journaled.synced_offset);
            }
            self.settle_transactions();
        }

        let Some(unstored_offset) = self.journaled.unstored_offset else { return Ok(()) };
        let held = self.journaled.held.iter().map(|(last, _)| last);
        let mut unstored = held.filter(|last| last.end_offset > unstored_offset);
        if unstored.clone().any(|last| last.lap.has_failed()) {
            self.write_tail(Some(&mut workspace.shared.files)).inspect_err(|_| self.poison())?;
            self.journaled.unstored_offset = None;
        } else if unstored.all(|last| last.lap.written() >= last.position) {
            self.journaled.unstored_offset = None;
        } else {
            self.journaled.unstored_offset = Some(unstored_offset.max(self.synced_offset()));
        }
        Ok(())
    }

    /// Lets go of the files that their journal needs back, if a write is enough for that. Otherwise it returns true, and a
    /// [sync](Self::begin_sync) will.
    pub fn release_journal(&mut self, workspace: &mut Workspace) -> Result<bool> {
        let holds_wanted = |log: &Self| log.journaled.held.iter().any(|(it, _)| it.lap.is_wanted());
        if holds_wanted(self) {
            self.write_tail(Some(&mut workspace.shared.files))?;
        }
        Ok(holds_wanted(self))
    }

    /// What its segments may lack, for [opening it again](super::Expectations).
    pub fn redo(&self) -> Redo {
        let Some(mark) = self.journaled.mark else { return Redo::default() };
        let laps = self.journaled.held.iter().map(|(last, _)| (last.lap.clone(), last.position));
        let (segment, end_offset) = (self.segments.active().base_offset, self.end_offset());
        let tail = self.tail.as_ref().and_then(|tail| {
            let place = Place { segment, position: tail.positions().start, end_offset };
            Some((place, tail.get(tail.positions())?.to_vec()))
        });
        Redo::of_log(mark.id, laps.collect(), self.journaled.inherited.upgrade(), tail)
    }

    /// Gives the log an id if it has none, and the disk allows that.
    #[inline]
    pub(super) fn journal_id(&mut self, journal: &mut Journal) -> Option<u64> {
        if self.journaled.mark.is_none() {
            let mark = JournalMark { id: journal.new_id(), void_offset: Offset(0) };
            self.dir.open_or_create(mark.name()).ok()?;
            self.journaled.mark = Some(mark);
            self.durability.directory_changed();
        }
        self.journaled.mark.map(|mark| mark.id)
    }

    /// Must come before the bytes below `offset`, which are flushed, are rewritten.
    pub(super) fn void_entries_before(&mut self, offset: Offset) -> Result<()> {
        if let Some(mark) = self.journaled.mark.filter(|mark| mark.void_offset < offset) {
            let raised = JournalMark { void_offset: offset, ..mark };
            self.dir.rename(mark.name(), raised.name())?;
            self.journaled.mark = Some(raised);
        }
        Ok(())
    }

    /// Must come, with a sync of the directory, before any records are cut off. They must all be flushed or unwanted.
    pub(super) fn void_entries(&mut self) -> Result<()> {
        self.journaled.mark.map_or(Ok(()), |mark| self.dir.remove(mark.name()))?;
        self.leave_journals();
        Ok(())
    }

    pub(super) fn leave_journals(&mut self) {
        (self.journaled, self.tail) = (Journaled::default(), None);
    }
}
