//! An in-memory stand-in for a partition's log, with the real leader epoch cache. A power failure drops its unsynced
//! tail, and its records can be corrupted or lost.

use std::collections::VecDeque;
use std::ops::Range;

use ringlog_protocol::{LeaderEpoch, Offset};
use ringlog_replica::{LogView, Truncation};
use ringlog_storage::Epochs;

use crate::offsets::{counting_from, each};

/// A record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// No two writes have the same.
    pub id: u32,
    pub leader_epoch: LeaderEpoch,
}

/// The id at an offset whose record is lost.
pub const NO_RECORD: u32 = 0;

#[derive(Clone, Copy, PartialEq)]
enum Slot {
    Intact(Entry),
    /// The record is corrupt, and no read has found that yet.
    Corrupt(Entry),
    Hole,
}

/// A read has come across a corrupt record.
pub struct Unreadable;

#[derive(Clone, Default)]
pub struct Log {
    start_offset: Offset,
    slots: VecDeque<Slot>,
    epochs: Epochs,
    synced_offset: Offset,
    /// The high watermark that a restart begins with.
    stored_watermark: Offset,
    /// The highest end offset that the log is known to have had before it lost records.
    former_end_offset: Offset,
    holes: Vec<Range<Offset>>,
}

impl Log {
    pub fn start_offset(&self) -> Offset {
        self.start_offset
    }

    pub fn end_offset(&self) -> Offset {
        self.start_offset + self.slots.len() as i64
    }

    pub fn synced_offset(&self) -> Offset {
        self.synced_offset
    }

    pub fn log_view(&self) -> LogView<'_> {
        let Self { start_offset, synced_offset, ref epochs, ref holes, .. } = *self;
        LogView { start_offset, end_offset: self.end_offset(), synced_offset, epochs, holes }
    }

    pub fn stored_watermark(&self) -> Offset {
        self.stored_watermark.clamp(self.start_offset, self.end_offset())
    }

    /// The record that the log believes itself to have.
    pub fn get(&self, offset: Offset) -> Option<Entry> {
        match self.slot(offset)? {
            Slot::Intact(entry) | Slot::Corrupt(entry) => Some(entry),
            Slot::Hole => None,
        }
    }

    pub fn read(&self, offsets: Range<Offset>) -> Result<Vec<Entry>, Unreadable> {
        let read = |slot| if let Slot::Intact(entry) = slot { Ok(entry) } else { Err(Unreadable) };
        each(offsets).map_while(|offset| self.slot(offset)).map(read).collect()
    }

    fn slot(&self, offset: Offset) -> Option<Slot> {
        self.slots.get(usize::try_from(offset - self.start_offset).ok()?).copied()
    }

    pub fn has_corruption(&self) -> bool {
        self.slots.iter().any(|slot| matches!(slot, Slot::Corrupt(_)))
    }

    pub fn is_intact(&self) -> bool {
        self.holes.is_empty() && !self.has_corruption()
    }

    pub fn begin_epoch(&mut self, leader_epoch: LeaderEpoch) {
        self.epochs.begin(leader_epoch, self.end_offset());
    }

    pub fn append(&mut self, entry: Entry) {
        self.begin_epoch(entry.leader_epoch);
        self.slots.push_back(Slot::Intact(entry));
        self.update_holes();
    }

    pub fn apply_truncation(&mut self, truncation: Truncation) {
        match truncation {
            Truncation::Truncate(offset) => self.truncate(offset),
            Truncation::Restart(offset) => {
                let former_end_offset = self.former_end_offset;
                *self = Self { start_offset: offset, former_end_offset, ..Self::default() };
                self.list_holes();
            }
        }
        self.synced_offset = self.end_offset();
    }

    /// Deletes records as retention does.
    pub fn forget_before(&mut self, offset: Offset) {
        self.slots.drain(..(offset - self.start_offset) as usize);
        self.start_offset = offset;
        self.synced_offset = self.synced_offset.max(offset);
        self.epochs.forget_before(offset);
        self.update_holes();
    }

    pub fn sync(&mut self, high_watermark: Offset) {
        (self.synced_offset, self.stored_watermark) = (self.end_offset(), high_watermark);
    }

    pub fn lose_unsynced(&mut self) {
        self.truncate(self.synced_offset);
    }

    /// Flips a byte in each of these records, or removes the segments that have them.
    pub fn corrupt(&mut self, offsets: Range<Offset>) {
        for (offset, slot) in counting_from(self.start_offset).zip(&mut self.slots) {
            if let (true, Slot::Intact(entry)) = (offsets.contains(&offset), *slot) {
                *slot = Slot::Corrupt(entry);
            }
        }
    }

    /// Finds the corrupt records, as a full read does. The log is known to have reached `end_offset`.
    pub fn scan(&mut self, end_offset: Offset) {
        self.slots
            .iter_mut()
            .filter(|it| matches!(it, Slot::Corrupt(_)))
            .for_each(|it| *it = Slot::Hole);
        self.expect(end_offset.max(self.synced_offset));
    }

    /// The log is known to have reached `end_offset`.
    pub fn expect(&mut self, end_offset: Offset) {
        self.former_end_offset = self.former_end_offset.max(end_offset);
        self.truncate(self.end_offset());
    }

    pub fn patch(&mut self, first_offset: Offset, entries: &[Entry]) {
        for (offset, &entry) in counting_from(first_offset).zip(entries) {
            self.slots[(offset - self.start_offset) as usize] = Slot::Intact(entry);
        }
        self.list_holes();
    }

    pub fn forget_holes(&mut self) {
        for (offset, slot) in counting_from(self.start_offset)
            .zip(&mut self.slots)
            .filter(|(_, it)| **it == Slot::Hole)
        {
            *slot = Slot::Intact(Entry { id: NO_RECORD, leader_epoch: self.epochs.at(offset) });
        }
        (self.former_end_offset, self.holes) = (Offset(0), Vec::new());
    }

    /// A log that has nothing after a hole ends before it.
    fn truncate(&mut self, offset: Offset) {
        let last_hole_end = self.holes.last().map_or(Offset(0), |hole| hole.end);
        self.former_end_offset = self.former_end_offset.max(last_hole_end);
        self.slots.truncate((offset - self.start_offset) as usize);
        while self.slots.back() == Some(&Slot::Hole) {
            self.former_end_offset = self.former_end_offset.max(self.end_offset());
            self.slots.pop_back();
        }
        let offset = self.end_offset();
        self.epochs.truncate(offset);
        self.synced_offset = self.synced_offset.min(offset);
        self.stored_watermark = self.stored_watermark.min(offset);
        self.list_holes();
    }

    fn update_holes(&mut self) {
        if !self.holes.is_empty() {
            self.list_holes();
        }
    }

    fn list_holes(&mut self) {
        self.holes.clear();
        for (offset, _) in
            counting_from(self.start_offset).zip(&self.slots).filter(|(_, it)| **it == Slot::Hole)
        {
            match self.holes.last_mut().filter(|last| last.end == offset) {
                Some(last) => last.end += 1,
                None => self.holes.push(offset..offset + 1),
            }
        }
        match self.end_offset()..self.former_end_offset {
            tail if tail.is_empty() => self.former_end_offset = Offset(0),
            tail => self.holes.push(tail),
        }
    }
}
