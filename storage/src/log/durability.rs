//! What a log has yet to make durable.

use ringlog_protocol::Offset;

/// What has changed since the last sync and the last checkpoint.
pub(super) struct Durability {
    /// In the segments or in a journal.
    pub(super) synced_offset: Offset,
    /// In the segments.
    pub(super) flushed_offset: Offset,
    /// The offset after the last batch of a transaction, unless that is known to be synced.
    pub(super) transactional_offset: Offset,
    /// When the oldest record that is not synced was appended, or a little earlier.
    pub(super) unsynced_since_ms: i64,
    pub(super) directory_changes: u64,
    pub(super) synced_directory_changes: u64,
    /// Whether `partition.metadata`, and the directory's entry in its parent, are durable.
    pub(super) identity_synced: bool,
    pub(super) checkpoint_outdated: bool,
    pub(super) checkpoint_running: bool,
    pub(super) unchecked_bytes: u64,
    /// What a sync that began before a truncation has covered is no longer in the log.
    pub(super) truncations: u64,
}

impl Durability {
    /// After a start. Whatever the checkpoint does not cover may still be only in the page cache.
    pub(super) fn recovered(
        flushed_offset: Offset,
        identity_synced: bool,
        checkpoint_outdated: bool,
        unchecked_bytes: u64,
    ) -> Self {
        Self {
            synced_offset: flushed_offset,
            flushed_offset,
            transactional_offset: Offset(0),
            unsynced_since_ms: 0,
            directory_changes: 1,
            synced_directory_changes: 0,
            identity_synced,
            checkpoint_outdated,
            checkpoint_running: false,
            unchecked_bytes,
            truncations: 0,
        }
    }

    #[inline]
    pub(super) fn appended(&mut self, base_offset: Offset, size_bytes: u64, now_ms: i64) {
        if self.synced_offset == base_offset {
            self.unsynced_since_ms = now_ms;
        }
        self.unchecked_bytes += size_bytes;
        self.checkpoint_outdated = true;
    }

    pub(super) fn directory_changed(&mut self) {
        self.directory_changes += 1;
        self.checkpoint_outdated = true;
    }

    pub(super) fn moved(&mut self, end_offset: Offset, size_bytes: u64) {
        *self = Self::recovered(end_offset, false, true, size_bytes);
    }

    pub(super) fn truncated(&mut self, end_offset: Offset) {
        self.synced_offset = self.synced_offset.min(end_offset);
        self.flushed_offset = self.flushed_offset.min(end_offset);
        self.transactional_offset = Offset(0);
        self.truncations += 1;
    }

    pub(super) fn outdate_side_files(&mut self) {
        (self.identity_synced, self.checkpoint_outdated) = (false, true);
    }

    pub(super) fn outdate_checkpoint(&mut self) {
        self.checkpoint_outdated = true;
    }
}
