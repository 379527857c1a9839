//! What the names in a partition's directory say: which segments there are, where the log starts,
//! and which files an interrupted deletion or compaction left behind.

use std::ops::Range;

use ringlog_protocol::Offset;

use crate::disk::{Dir, Name};
use crate::error::Result;
use crate::journal::mark::JournalMark;

#[derive(Default)]
pub(crate) struct Listing {
    /// Base offsets, ascending, without the segments that lie wholly before the start.
    pub(crate) segments: Vec<Offset>,
    pub(crate) start_offset: Option<Offset>,
    pub(crate) has_checkpoint: bool,
    pub(crate) sync_failed: bool,
    pub(crate) has_gaps: bool,
    pub(crate) has_synced_mark: bool,
    pub(crate) has_kept_aborts: bool,
    pub(crate) journal_mark: Option<JournalMark>,
    pub(crate) gap_marks: Vec<Range<Offset>>,
    pub(crate) hole_marks: Vec<Range<Offset>>,
    /// The base offsets of the segments that have a `.txnindex`, ascending.
    pub(crate) abort_indexes: Vec<Offset>,
    merge_marks: Vec<Offset>,
    leftovers: Vec<Name>,
}

impl Listing {
    pub(crate) fn read(dir: &Dir) -> Result<Self> {
        let names = dir.list()?;
        let mut listing = Self { journal_mark: JournalMark::find(&names), ..Self::default() };
        for &name in &names {
            match name {
                Name::Log(base_offset) => listing.segments.push(base_offset),
                Name::Start(offset) => {
                    listing.leftovers.extend(listing.start_offset.replace(offset).map(Name::Start));
                }
                Name::Gap(start, end) => listing.gap_marks.push(start..end),
                Name::Hole(start, end) => listing.hole_marks.push(start..end),
                Name::Synced => listing.has_synced_mark = true,
                Name::Merging(offset) => listing.merge_marks.push(offset),
                Name::AbortIndex(base_offset) => listing.abort_indexes.push(base_offset),
                Name::KeptAborts(_) => listing.has_kept_aborts = true,
                Name::SyncFailed => listing.sync_failed = true,
                Name::Gaps => listing.has_gaps = true,
                Name::Checkpoint => listing.has_checkpoint = true,
                Name::NewLog(_)
                | Name::NewIndex(_)
                | Name::NewTimeIndex(_)
                | Name::NewAbortIndex(_)
                | Name::NewCheckpoint => {
                    listing.leftovers.push(name);
                }
                Name::Index(_)
                | Name::TimeIndex(_)
                | Name::PartitionMetadata
                | Name::SetAside(..)
                | Name::Journaled(..)
                | Name::Journal(..)
                | Name::NewJournal(_)
                | Name::DamagedJournal(_) => {}
            }
        }
        let start_offset = listing.start_offset.unwrap_or(Offset(0));
        let deleted = listing.segments.partition_point(|&base| base <= start_offset);
        listing
            .leftovers
            .extend(listing.segments.drain(..deleted.saturating_sub(1)).map(Name::Log));
        listing.leftovers.extend(names.iter().filter(|name| {
            matches!(name, Name::Index(base) | Name::TimeIndex(base) | Name::AbortIndex(base)
                if listing.segments.binary_search(base).is_err())
        }));
        Ok(listing)
    }

    pub(crate) fn remove_leftovers(&self, dir: &Dir) -> Result<()> {
        if !self.leftovers.is_empty() {
            // After a kill, what makes them leftovers may itself not be durable yet.
            dir.sync()?;
        }
        self.leftovers.iter().try_for_each(|&name| dir.remove(name))
    }

    /// Whether compaction was merging this segment into its predecessor.
    pub(crate) fn was_being_merged(&self, base_offset: Offset) -> bool {
        self.merge_marks.last().is_some_and(|&end_offset| base_offset < end_offset)
    }

    /// For when recovery has dealt with what they mark.
    pub(crate) fn remove_marks(&self, dir: &Dir) -> Result<()> {
        if self.sync_failed || !self.merge_marks.is_empty() {
            dir.sync()?;
        }
        if self.sync_failed {
            dir.remove(Name::SyncFailed)?;
        }
        self.merge_marks.iter().try_for_each(|&offset| dir.remove(Name::Merging(offset)))
    }
}
