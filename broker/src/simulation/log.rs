//! A partition's log in memory, with the real list of epochs and a tail that a power cut can take.

use std::collections::VecDeque;

use ringlog_storage::Epochs;

use crate::replica::{Extent, Repair};

/// A record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// No two writes have the same.
    pub id: u32,
    pub leader_epoch: i32,
}

#[derive(Clone, Default)]
pub struct Log {
    start_offset: i64,
    entries: VecDeque<Entry>,
    epochs: Epochs,
    synced_offset: i64,
    /// The high watermark that a restart begins with.
    stored_watermark: i64,
}

impl Log {
    pub fn start_offset(&self) -> i64 {
        self.start_offset
    }

    pub fn end_offset(&self) -> i64 {
        self.start_offset + self.entries.len() as i64
    }

    pub fn extent(&self) -> Extent<'_> {
        Extent {
            start_offset: self.start_offset,
            end_offset: self.end_offset(),
            epochs: &self.epochs,
        }
    }

    pub fn stored_watermark(&self) -> i64 {
        self.stored_watermark.clamp(self.start_offset, self.end_offset())
    }

    pub fn get(&self, offset: i64) -> Option<Entry> {
        self.entries.get(usize::try_from(offset - self.start_offset).ok()?).copied()
    }

    pub fn begin_epoch(&mut self, leader_epoch: i32) {
        self.epochs.begin(leader_epoch, self.end_offset());
    }

    pub fn append(&mut self, entry: Entry) {
        self.begin_epoch(entry.leader_epoch);
        self.entries.push_back(entry);
    }

    pub fn repair(&mut self, repair: Repair) {
        match repair {
            Repair::Truncate(offset) => self.truncate(offset),
            Repair::Restart(offset) => {
                *self = Self { start_offset: offset, synced_offset: offset, ..Self::default() };
            }
        }
    }

    /// What retention does.
    pub fn forget_before(&mut self, offset: i64) {
        self.entries.drain(..(offset - self.start_offset) as usize);
        self.start_offset = offset;
        self.synced_offset = self.synced_offset.max(offset);
        self.epochs.forget_before(offset);
    }

    pub fn sync(&mut self, high_watermark: i64) {
        (self.synced_offset, self.stored_watermark) = (self.end_offset(), high_watermark);
    }

    pub fn lose_unsynced(&mut self) {
        self.truncate(self.synced_offset);
    }

    fn truncate(&mut self, offset: i64) {
        self.entries.truncate((offset - self.start_offset) as usize);
        self.epochs.truncate(offset);
        self.synced_offset = self.synced_offset.min(offset);
        self.stored_watermark = self.stored_watermark.min(offset);
    }
}
