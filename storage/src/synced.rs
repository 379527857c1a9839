//! `ringlog.synced`: the offset up to which the last sync reached. Checkpoints are too dear to follow every sync, so
//! this is what lets a start tell damage from writes that never reached the disk. It is written after the sync and is
//! not synced itself, so it may be behind, and is never ahead.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use ringlog_protocol::Offset;

use crate::disk::{Dir, DiskFile, Name};
use crate::error::Result;

/// The offset, and its CRC-32C.
const FILE_BYTES: u64 = 12;

/// `None` if the file is missing or garbled.
pub(crate) fn read(dir: &Dir) -> Result<Option<Offset>> {
    let bytes = dir.read(Name::Synced, FILE_BYTES)?.unwrap_or_default();
    let offset = bytes.first_chunk().map(|offset| Offset(i64::from_le_bytes(*offset)));
    Ok(offset.filter(|&offset| encode(offset) == bytes))
}

/// Keeps a log's jobs from moving the mark back, and from writing it for records that have been cut off since.
#[derive(Default)]
pub(crate) struct Writer {
    /// How often the mark has been moved back.
    generation: AtomicU64,
    offset: Mutex<Offset>,
}

impl Writer {
    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(Ordering::Relaxed)
    }

    /// For a sync that began in `generation`.
    pub(crate) fn write(&self, dir: &Dir, offset: Offset, generation: u64) -> Result<()> {
        let mut written = self.offset.lock().unwrap_or_else(PoisonError::into_inner);
        if generation != self.generation() || offset < *written {
            return Ok(());
        }
        *written = offset;
        dir.open_or_create(Name::Synced)?.write_at(&encode(offset), 0)
    }

    /// Durably removes the checkpoint, and moves the mark back to `offset`, which is synced. It must come before any
    /// change to the bytes from there on.
    pub(crate) fn discard(&self, dir: &Dir, offset: Offset) -> Result<()> {
        let mut written = self.offset.lock().unwrap_or_else(PoisonError::into_inner);
        *written = offset;
        self.generation.fetch_add(1, Ordering::Relaxed);
        let lower =
            |file: DiskFile| file.write_at(&encode(offset), 0).and_then(|()| file.sync_data());
        dir.open_writable(Name::Synced).and_then(lower).or_else(|_| dir.remove(Name::Synced))?;
        dir.remove(Name::Checkpoint)?;
        dir.sync()
    }
}

fn encode(offset: Offset) -> Vec<u8> {
    let offset = offset.0.to_le_bytes();
    [&offset[..], &crc32c::crc32c(&offset).to_le_bytes()].concat()
}
