//! `ringlog.ends`: where every log ended at a clean stop. A log that is emptied, or put back from an older copy, looks
//! whole from inside its own directory; this file lies outside it. It holds only until a log next changes, so a start
//! removes it.

use std::path::PathBuf;
use std::{fs, io};

use bytes::BufMut;
use foldhash::HashMap;
use tracing::warn;
use uuid::Uuid;

use super::{DataDirs, replace_file, sync_parent};

const FILE: &str = "ringlog.ends";

/// A topic id, a partition and an offset. A CRC-32C of all entries follows the last.
const ENTRY_BYTES: usize = 16 + 4 + 8;

/// The end offset of each log, by topic id and partition.
pub type LogEnds = HashMap<(Uuid, i32), i64>;

impl DataDirs {
    /// Logs know their own synced ends too, so a node does without the file if it cannot be written.
    pub fn store_log_ends(&self, ends: &LogEnds) {
        let mut bytes = Vec::with_capacity(ends.len() * ENTRY_BYTES + 4);
        for ((topic_id, partition), end_offset) in ends {
            bytes.put_slice(topic_id.as_bytes());
            bytes.put_i32(*partition);
            bytes.put_i64(*end_offset);
        }
        bytes.put_u32(crc32c::crc32c(&bytes));
        let path = self.log_ends_paths().next().expect("there is at least one data directory");
        if let Err(error) = replace_file(&path, &bytes) {
            warn!("cannot write {path:?}: {error}");
        }
    }

    /// What the last stop has stored, if it was clean.
    pub fn take_log_ends(&self) -> LogEnds {
        let mut ends = LogEnds::default();
        for path in self.log_ends_paths() {
            let taken = fs::read(&path).and_then(|bytes| {
                fs::remove_file(&path)?;
                sync_parent(&path)?;
                decode(&bytes).ok_or(io::ErrorKind::InvalidData.into())
            });
            match taken {
                Ok(found) => ends.extend(found),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => warn!("doing without {path:?}: {error}"),
            }
        }
        ends
    }

    fn log_ends_paths(&self) -> impl Iterator<Item = PathBuf> {
        self.paths().map(|root| root.join(FILE))
    }
}

fn decode(bytes: &[u8]) -> Option<LogEnds> {
    let (entries, checksum) = bytes.split_last_chunk()?;
    let entry = |bytes: &[u8]| {
        let (topic_id, rest) = bytes.split_first_chunk()?;
        let (partition, end_offset) = rest.split_first_chunk()?;
        let key = (Uuid::from_bytes(*topic_id), i32::from_be_bytes(*partition));
        Some((key, i64::from_be_bytes(end_offset.try_into().ok()?)))
    };
    let is_sound = crc32c::crc32c(entries) == u32::from_be_bytes(*checksum);
    is_sound.then(|| entries.chunks(ENTRY_BYTES).map(entry).collect())?
}
