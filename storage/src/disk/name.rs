//! The names of the files in a partition's directory, and in a journal's.

use std::fmt;

use ringlog_protocol::Offset;

/// Each number is an offset, written with 20 digits so that names sort in the log's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Name {
    Log(Offset),
    Index(Offset),
    TimeIndex(Offset),
    /// Only a segment with aborted transactions has one.
    AbortIndex(Offset),
    /// The abort index of a segment that has been rebuilt, as the checkpoint knows it.
    KeptAborts(Offset),
    /// A file whose name is the log's start offset. Only the name matters, so it can be moved on
    /// a full disk, which is when records most need deleting.
    Start(Offset),
    /// An empty file saying that compaction is merging segments below this offset, so that any
    /// there that overlap their predecessor are leftovers.
    Merging(Offset),
    /// Replacements that are still being written. Start-up removes them.
    NewLog(Offset),
    NewIndex(Offset),
    NewTimeIndex(Offset),
    NewAbortIndex(Offset),
    NewCheckpoint,
    Checkpoint,
    PartitionMetadata,
    /// An empty file saying that a sync failed. The page cache may since hold bytes that the disk
    /// lacks and that no later sync would write.
    SyncFailed,
    /// An empty file saying that batches were copied from a compacted log, so that any segment may
    /// have gaps between its offsets.
    Gaps,
    /// An empty file saying that no segment needs to have the offsets from the first to before the second.
    Gap(Offset, Offset),
    /// An empty file saying that the offsets from the first to before the second are lost.
    Hole(Offset, Offset),
    /// How far the last sync reached.
    Synced,
    /// Bytes cut out of the segment with this base offset, from this position.
    SetAside(Offset, u64),
    /// An empty file saying that the entries of journals that have this id, and end after this offset, are the log's.
    Journaled(Offset, u64),
    /// A journal's file, with a random number and its size.
    Journal(u64, u64),
    NewJournal(u64),
    DamagedJournal(u64),
}

impl Name {
    /// The files that every segment has, here the one at `base_offset`. The log comes last because the
    /// others mean nothing without it: whatever is done to all three takes effect with it.
    pub(crate) fn of_segment(base_offset: Offset) -> [Self; 3] {
        [Self::Index(base_offset), Self::TimeIndex(base_offset), Self::Log(base_offset)]
    }

    pub(crate) fn of_new_segment(base_offset: Offset) -> [Self; 3] {
        [Self::NewIndex(base_offset), Self::NewTimeIndex(base_offset), Self::NewLog(base_offset)]
    }

    /// `None` for a file that a log does not manage.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        match text {
            "ringlog.checkpoint" => return Some(Self::Checkpoint),
            "ringlog.checkpoint.new" => return Some(Self::NewCheckpoint),
            "ringlog.sync-failed" => return Some(Self::SyncFailed),
            "ringlog.synced" => return Some(Self::Synced),
            "ringlog.gaps" => return Some(Self::Gaps),
            "partition.metadata" => return Some(Self::PartitionMetadata),
            _ => {}
        }
        let (digits, suffix) = text.split_once('.')?;
        if digits.len() != 20 || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        match suffix.split_once('.') {
            Some(("journal", "new")) => return Some(Self::NewJournal(digits.parse().ok()?)),
            Some((size, "journal")) => {
                return Some(Self::Journal(digits.parse().ok()?, size.parse().ok()?));
            }
            _ => {}
        }
        let offset = digits.parse().ok()?;
        Some(match suffix {
            "log" => Self::Log(offset),
            "index" => Self::Index(offset),
            "timeindex" => Self::TimeIndex(offset),
            "txnindex" => Self::AbortIndex(offset),
            "txnindex.kept" => Self::KeptAborts(offset),
            "start" => Self::Start(offset),
            "merging" => Self::Merging(offset),
            "log.new" => Self::NewLog(offset),
            "index.new" => Self::NewIndex(offset),
            "timeindex.new" => Self::NewTimeIndex(offset),
            "txnindex.new" => Self::NewAbortIndex(offset),
            _ => match suffix.split_once('.')? {
                (position, "damaged") => Self::SetAside(offset, position.parse().ok()?),
                (id, "journaled") => Self::Journaled(offset, id.parse().ok()?),
                (end_offset, "gap") => Self::Gap(offset, end_offset.parse().ok()?),
                (end_offset, "hole") => Self::Hole(offset, end_offset.parse().ok()?),
                _ => return None,
            },
        })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Log(offset) => write!(formatter, "{offset:020}.log"),
            Self::Index(offset) => write!(formatter, "{offset:020}.index"),
            Self::TimeIndex(offset) => write!(formatter, "{offset:020}.timeindex"),
            Self::AbortIndex(offset) => write!(formatter, "{offset:020}.txnindex"),
            Self::KeptAborts(offset) => write!(formatter, "{offset:020}.txnindex.kept"),
            Self::Start(offset) => write!(formatter, "{offset:020}.start"),
            Self::Merging(offset) => write!(formatter, "{offset:020}.merging"),
            Self::NewLog(offset) => write!(formatter, "{offset:020}.log.new"),
            Self::NewIndex(offset) => write!(formatter, "{offset:020}.index.new"),
            Self::NewTimeIndex(offset) => write!(formatter, "{offset:020}.timeindex.new"),
            Self::NewAbortIndex(offset) => write!(formatter, "{offset:020}.txnindex.new"),
            Self::NewCheckpoint => formatter.write_str("ringlog.checkpoint.new"),
            Self::Checkpoint => formatter.write_str("ringlog.checkpoint"),
            Self::SyncFailed => formatter.write_str("ringlog.sync-failed"),
            Self::Gap(start, end) => write!(formatter, "{start:020}.{end}.gap"),
            Self::Hole(start, end) => write!(formatter, "{start:020}.{end}.hole"),
            Self::Journaled(offset, id) => write!(formatter, "{offset:020}.{id}.journaled"),
            Self::Journal(id, size) => write!(formatter, "{id:020}.{size}.journal"),
            Self::NewJournal(id) => write!(formatter, "{id:020}.journal.new"),
            Self::DamagedJournal(id) => write!(formatter, "{id:020}.journal.damaged"),
            Self::Synced => formatter.write_str("ringlog.synced"),
            Self::Gaps => formatter.write_str("ringlog.gaps"),
            Self::PartitionMetadata => formatter.write_str("partition.metadata"),
            Self::SetAside(offset, position) => {
                write!(formatter, "{offset:020}.{position}.damaged")
            }
        }
    }
}
