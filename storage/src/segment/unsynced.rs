//! Whether a sync can be believed. The kernel remembers that a write failed in the background only while it remembers
//! the file, which is sure only while the file is open. So bytes that were written through a descriptor that has since
//! been closed, or by an earlier process, are read back from the disk after their sync.

use std::ops::Range;
use std::sync::{Arc, Weak};

use crate::disk::{DiskFile, Name, OpenFile};

#[derive(Default)]
pub(crate) struct Unsynced {
    /// The bytes before this are synced.
    start: u64,
    /// Those from here on were written through `writer`.
    watched_from: u64,
    writer: Weak<OpenFile>,
}

/// What a sync of one segment needs to be sure of itself.
pub(crate) struct UnsyncedRange {
    /// A job that waits for its turn does not keep it open, since thousands may.
    writer: Weak<OpenFile>,
    start: u64,
    watched_from: u64,
    pub(crate) size_bytes: u64,
}

impl UnsyncedRange {
    /// The descriptor to keep until the sync is over, and the bytes that it does not vouch for.
    pub(crate) fn hold(&self) -> (Option<Arc<OpenFile>>, Range<u64>) {
        let writer = self.writer.upgrade();
        let end = if writer.is_some() { self.watched_from } else { self.size_bytes };
        (writer, self.start..end)
    }
}

impl Unsynced {
    /// Notes that `file` is about to be written, and gets all of the batches from `position` on.
    #[inline]
    pub(crate) fn write(&mut self, file: &DiskFile, position: u64) {
        if !file.is(&self.writer) {
            (self.watched_from, self.writer) = (position, Arc::downgrade(&file.shared()));
        }
    }

    /// The segment's file, which has this name, if the descriptor of the last write is still open.
    pub(crate) fn writer(&self, name: Name) -> Option<DiskFile> {
        DiskFile::revive(&self.writer, name)
    }

    pub(crate) fn synced_up_to(&mut self, position: u64) {
        self.start = self.start.max(position);
    }

    pub(crate) fn watch(&self, size_bytes: u64) -> UnsyncedRange {
        let Self { start, watched_from, .. } = *self;
        UnsyncedRange { writer: self.writer.clone(), start, watched_from, size_bytes }
    }
}
