//! The empty file whose name gives a log's journal id. Removing it voids the log's entries in every journal, which must
//! come before any change to bytes that they cover.

use ringlog_protocol::Offset;

use crate::disk::{Dir, Name, if_found};
use crate::error::Result;
use crate::synced;

#[derive(Clone, Copy)]
pub(crate) struct JournalMark {
    pub(crate) id: u64,
    /// The entries that end at or before this are void.
    pub(crate) void_offset: Offset,
}

impl JournalMark {
    pub(crate) fn find(names: &[Name]) -> Option<Self> {
        names.iter().find_map(|name| match *name {
            Name::Journaled(void_offset, id) => Some(Self { id, void_offset }),
            _ => None,
        })
    }

    pub(crate) fn name(self) -> Name {
        Name::Journaled(self.void_offset, self.id)
    }
}

/// Durably frees a log that is not open from the journals. What they had for it must be in its files, which are synced
/// first. All below `synced_offset` has been durable.
pub(crate) fn retire(dir: &Dir, synced_offset: Offset) -> Result<()> {
    let names = dir.list()?;
    let Some(mark) = JournalMark::find(&names) else { return Ok(()) };
    let marked_offset = sync_segments(dir, &names)?;
    if marked_offset < synced_offset {
        // As after any sync, a full disk may do without it.
        let _ = synced::Writer::default().write(dir, synced_offset, 0);
    }
    dir.remove(mark.name())?;
    dir.sync()
}

/// Syncs those among `names` that may have records beyond the log's last sync, and returns how far that has reached.
pub(super) fn sync_segments(dir: &Dir, names: &[Name]) -> Result<Offset> {
    let marked_offset = synced::read(dir)?.unwrap_or(Offset(0));
    for &name in names.iter().rev() {
        let Name::Log(base_offset) = name else { continue };
        if let Some(file) = if_found(dir.open(name))? {
            dir.sync_or_poison(|| file.sync_data())?;
        }
        if base_offset <= marked_offset {
            break;
        }
    }
    dir.sync()?;
    Ok(marked_offset)
}
