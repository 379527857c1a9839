//! `ringlog.synced`: the offset up to which the last sync reached. Checkpoints are too dear to follow every sync, so
//! this is what lets a start tell damage from writes that never reached the disk. It is written after the sync and is
//! not synced itself, so it may be behind, and is never ahead.

use crate::disk::{Dir, Name};
use crate::error::Result;

/// The offset, and its CRC-32C.
const FILE_BYTES: u64 = 12;

/// `None` if the file is missing or garbled.
pub(crate) fn read(dir: &Dir) -> Result<Option<i64>> {
    let bytes = dir.read(Name::Synced, FILE_BYTES)?.unwrap_or_default();
    let offset = bytes.first_chunk().map(|offset| i64::from_le_bytes(*offset));
    Ok(offset.filter(|&offset| encode(offset) == bytes))
}

pub(crate) fn write(dir: &Dir, offset: i64) -> Result<()> {
    dir.open_or_create(Name::Synced)?.write_at(&encode(offset), 0)
}

fn encode(offset: i64) -> Vec<u8> {
    let offset = offset.to_le_bytes();
    [&offset[..], &crc32c::crc32c(&offset).to_le_bytes()].concat()
}
