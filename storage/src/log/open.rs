//! Opening a log: claiming its directory, having its segments [recovered](super::recovery), and
//! bringing the rest of its state in line with where they turn out to end.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringlog_protocol::Offset;
use uuid::Uuid;

use super::durability::Durability;
use super::journaled::Journaled;
use super::recovery::{Reach, Recovery};
use super::{Log, isolation, outcomes};
use crate::checkpoint::{Checkpoint, Compacted};
use crate::config::LogConfig;
use crate::disk::{Dir, Name, if_found};
use crate::error::{Error, Result, unless_disk_full};
use crate::journal::Redo;
use crate::listing::Listing;
use crate::segment::{SegmentList, salvage};
use crate::transactions::Transactions;
use crate::{holes, identity, synced};

/// What is known of a log besides what its directory says.
#[derive(Clone, Debug, Default)]
pub struct Expectations {
    /// It has reached this offset.
    pub end_offset: Offset,
    /// A file that is not to be taken on trust.
    pub damaged_file: Option<PathBuf>,
    /// A sync has failed since it was last opened.
    pub is_poisoned: bool,
    /// The journals that may have records which its segments lack.
    pub redo: Redo,
}

impl Log {
    /// Opens the log in `dir`, creating it if there is none. It may block on the disk, but syncs
    /// only after a crash, leaves no file open, and needs free space only for what a journal has.
    pub fn open(
        dir: impl Into<PathBuf>,
        topic_id: Uuid,
        config: Arc<LogConfig>,
        now_ms: i64,
    ) -> Result<Self> {
        Self::open_expecting(dir, topic_id, config, &Expectations::default(), now_ms)
    }

    /// [`open`](Self::open), for a log that has been open before. What it turns out to lack is in its
    /// [`holes`](Self::holes).
    pub fn open_expecting(
        dir: impl Into<PathBuf>,
        topic_id: Uuid,
        config: Arc<LogConfig>,
        expected: &Expectations,
        now_ms: i64,
    ) -> Result<Self> {
        let dir = Dir::new(dir.into());
        dir.make()?;
        if let Some(file) = &expected.damaged_file {
            disown(&dir, file)?;
        }
        let identity_was_stored = claim(&dir, topic_id)?;
        let journaled_offset = expected.redo.replay(&dir)?;
        let mut listing = Listing::read(&dir)?;
        listing.sync_failed |= expected.is_poisoned;
        let checkpoint = if listing.has_checkpoint { Checkpoint::read(&dir)? } else { None };
        let checkpoint = checkpoint.filter(|checkpoint| checkpoint.topic_id == topic_id);

        for record in checkpoint.iter().flat_map(|saved| &saved.segments) {
            if listing.segments.binary_search(&Offset(record.base_offset.get())).is_err() {
                outcomes::keep(&dir, record)?;
            }
        }
        listing.remove_leftovers(&dir)?;
        let marked_offset = if listing.has_synced_mark { synced::read(&dir)? } else { None };
        let synced_offset =
            marked_offset.max(checkpoint.as_ref().map(Checkpoint::end_offset)).unwrap_or(Offset(0));
        let owed_offset = synced_offset.max(journaled_offset).max(expected.end_offset);
        let reach = Reach { synced_offset, journaled_offset, owed_offset };

        let mut recovery =
            Recovery::new(&dir, &config, checkpoint.as_ref(), &listing, reach, now_ms);
        recovery.recover_segments()?;
        if expected.redo.is_borrowed() {
            // Not earlier, since recovery writes again what a failed sync has given up.
            recovery.leave_journals()?;
        }
        listing.remove_marks(&dir)?;
        let Recovery {
            segments,
            mut producers,
            mut transactions,
            mut epochs,
            unchecked_bytes,
            checkpoint_offset,
            hole_marks,
            last_with_gaps,
            transactional_offset,
            journal_mark,
            ..
        } = recovery;

        let segments = SegmentList::new(segments);
        let end_offset = segments.active().next_offset;
        let mut compacted = checkpoint.as_ref().map_or(Compacted::NOTHING, |saved| saved.compacted);
        let synced_mark = Arc::<synced::Writer>::default();
        if end_offset < synced_offset.max(journaled_offset) {
            synced_mark.discard(&dir, end_offset)?;
        }
        if end_offset < checkpoint_offset {
            let mut open = Transactions::default();
            let last = segments.active().stable_offset..end_offset;
            isolation::replay(&dir, &segments, last, &mut open)?;
            transactions.rewind(end_offset, open);
            producers.truncate(end_offset, &transactions);
            compacted.first_dirty_offset = compacted.first_dirty_offset.min(end_offset);
        }
        let start_offset = segments[0].base_offset.max(listing.start_offset.unwrap_or(Offset(0)));
        epochs.truncate(end_offset + 1);
        epochs.forget_before(start_offset);
        let high_watermark = checkpoint.as_ref().and_then(|saved| saved.high_watermark);
        let mut durability = Durability::recovered(
            synced_offset.min(end_offset),
            identity_was_stored && checkpoint.is_some(),
            unchecked_bytes > 0
                || end_offset != checkpoint_offset
                || !listing.has_synced_mark
                    && end_offset > Offset(0)
                    && config.cleanup_policy.compact
                || segments[..segments.len() - 1].iter().any(|closed| closed.sealed_ns.is_none()),
            unchecked_bytes,
        );
        durability.synced_offset = synced_offset.max(journaled_offset).min(end_offset);
        durability.transactional_offset = transactional_offset.min(end_offset);
        let holes = holes::unfilled(&hole_marks, &segments, start_offset);
        if holes.is_empty() && !hole_marks.is_empty() {
            holes::unmark(&dir, Offset(0)..Offset::MAX)?;
        }
        let mut log = Self {
            holes,
            tail: None,
            journaled: Journaled::new(journal_mark, &expected.redo, end_offset),
            listed_offset: checkpoint_offset,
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
            synced_mark,
            dir,
            topic_id,
            start_file: listing.start_offset,
            compacted,
            hold: None,
        };
        // An interrupted truncation can leave a compacted segment last, and the active one must
        // have no gaps.
        let active = log.segments.active();
        if last_with_gaps == Some(active.base_offset) && !active.is_empty() {
            log.roll()?;
        }
        Ok(log)
    }
}

/// Makes recovery read a segment in full, from new blocks if its own are in doubt, or do without a side file.
fn disown(dir: &Dir, file: &Path) -> Result<()> {
    match file.file_name().and_then(|name| Name::parse(name.to_str()?)) {
        Some(Name::Log(base_offset)) => {
            dir.remove(Name::Index(base_offset))?;
            unless_disk_full(if_found(salvage::rewrite(dir, base_offset)).map(drop))
        }
        Some(Name::Index(base) | Name::TimeIndex(base) | Name::AbortIndex(base)) => {
            let indexes = [Name::Index(base), Name::TimeIndex(base), Name::AbortIndex(base)];
            indexes.into_iter().try_for_each(|name| dir.remove(name))
        }
        Some(name @ (Name::Checkpoint | Name::Synced | Name::PartitionMetadata)) => {
            dir.remove(name)
        }
        _ => Ok(()),
    }
}

/// Checks that the directory is this topic's, and says whether it was already marked so.
fn claim(dir: &Dir, expected: Uuid) -> Result<bool> {
    if identity::read(dir)? == Some(expected) {
        return Ok(true);
    }
    match identity::owner(dir)?.filter(|&found| found != expected) {
        Some(found) => Err(Error::OtherTopic { dir: dir.path().to_owned(), expected, found }),
        None => unless_disk_full(identity::write(dir, expected)).map(|()| false),
    }
}
