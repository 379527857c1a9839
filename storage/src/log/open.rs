//! Opening a log: claiming its directory, having its segments [recovered](super::recovery), and
//! bringing the rest of its state in line with where they turn out to end.

use std::path::PathBuf;
use std::sync::Arc;

use uuid::Uuid;

use super::recovery::Recovery;
use super::sync::Durability;
use super::{Log, isolation};
use crate::checkpoint::{Checkpoint, Compacted};
use crate::config::LogConfig;
use crate::disk::Dir;
use crate::error::{Error, Result, unless_disk_full};
use crate::identity;
use crate::listing::Listing;
use crate::segment::SegmentList;
use crate::transactions::Transactions;

impl Log {
    /// Opens the log in `dir`, creating it if there is none. It may block on the disk, but syncs
    /// only after a crash, leaves no file open, and needs no free space for a log that exists.
    pub fn open(
        dir: impl Into<PathBuf>,
        topic_id: Uuid,
        config: Arc<LogConfig>,
        now_ms: i64,
    ) -> Result<Self> {
        let dir = Dir::new(dir.into());
        dir.make()?;
        let identity_was_stored = claim(&dir, topic_id)?;
        let listing = Listing::read(&dir)?;
        listing.remove_leftovers(&dir)?;
        let checkpoint = if listing.has_checkpoint { Checkpoint::read(&dir)? } else { None };
        let checkpoint = checkpoint.filter(|checkpoint| checkpoint.topic_id == topic_id);

        let mut recovery = Recovery::new(&dir, &config, checkpoint.as_ref(), &listing, now_ms);
        recovery.recover_segments()?;
        recovery.ensure_active_segment()?;
        listing.remove_marks(&dir)?;
        let Recovery {
            segments,
            mut producers,
            mut transactions,
            mut epochs,
            unchecked_bytes,
            synced_offset,
            last_with_gaps,
            ..
        } = recovery;

        let segments = SegmentList::new(segments);
        let end_offset = segments.active().next_offset;
        let mut compacted = checkpoint.as_ref().map_or(Compacted::NOTHING, |saved| saved.compacted);
        if end_offset < synced_offset {
            tracing::error!(
                "{:?} ends at offset {end_offset}, although it was synced up to {synced_offset}",
                dir.path()
            );
            Checkpoint::discard(&dir)?;
            let mut open = Transactions::default();
            let last = segments.active().stable_offset..end_offset;
            isolation::replay(&dir, &segments, last, &mut open)?;
            transactions.rewind(end_offset, open);
            producers.truncate(end_offset, &transactions);
            compacted.first_dirty_offset = compacted.first_dirty_offset.min(end_offset);
        }
        let start_offset = segments[0].base_offset.max(listing.start_offset.unwrap_or(0));
        epochs.truncate(end_offset + 1);
        epochs.forget_before(start_offset);
        let high_watermark = checkpoint.as_ref().and_then(|saved| saved.high_watermark);
        let durability = Durability::recovered(
            synced_offset.min(end_offset),
            identity_was_stored && checkpoint.is_some(),
            unchecked_bytes > 0
                || end_offset != synced_offset
                || segments[..segments.len() - 1].iter().any(|closed| closed.sealed_ns.is_none()),
            unchecked_bytes,
        );
        let mut log = Self {
            start_offset,
            segments,
            config,
            producers,
            transactions,
            epochs,
            high_watermark: high_watermark.map(|offset| offset.min(end_offset)),
            kept_offset: None,
            has_gaps: listing.has_gaps,
            durability,
            dir,
            topic_id,
            start_file: listing.start_offset,
            compacted,
            hold: None,
        };
        // An interrupted truncation can leave a compacted segment last, and the active one must
        // have no gaps.
        if last_with_gaps == Some(log.segments.active().base_offset) {
            log.roll()?;
        }
        Ok(log)
    }
}

/// Checks that the directory is this topic's, and says whether it was already marked so.
fn claim(dir: &Dir, expected: Uuid) -> Result<bool> {
    match identity::read(dir)? {
        Some(found) if found == expected => Ok(true),
        Some(found) => Err(Error::OtherTopic { dir: dir.path().to_owned(), expected, found }),
        None => unless_disk_full(identity::write(dir, expected)).map(|()| false),
    }
}
