//! Checkpoint files of the logs' end offsets. They are kept outside the logs, because a log that was emptied or
//! restored from an older copy looks complete from inside its own directory.

use std::path::{Path, PathBuf};
use std::{fs, io};

use bytes::BufMut;
use foldhash::{HashMap, HashSet};
use ringlog_protocol::Offset;
use tracing::warn;
use uuid::Uuid;

use super::durable::replace_file;
use super::{DataDirs, sync_parent};

/// Written at a clean shutdown. It is only valid until a log next changes, so start-up removes it.
const FINAL_FILE: &str = "ringlog.ends";

/// Written periodically. A log may have been truncated since, so this is used only for logs that are wholly missing.
const RECENT_FILE: &str = "ringlog.reached";

/// A topic id, a partition and an offset. A CRC-32C of all entries follows the last.
const ENTRY_BYTES: usize = 16 + 4 + 8;

/// The end offset of each log, by topic id and partition.
pub type LogEnds = HashMap<(Uuid, i32), Offset>;

impl DataDirs {
    /// Logs know their own synced ends too, so a node does without the file if it cannot be written.
    pub fn store_log_ends(&self, ends: &LogEnds) {
        if let Err(error) = self.store(FINAL_FILE, ends) {
            warn!("cannot write {FINAL_FILE}: {error}");
        }
    }

    pub fn store_recent_log_ends(&self, ends: &LogEnds) -> io::Result<()> {
        self.store(RECENT_FILE, ends)
    }

    /// The end offsets stored by the last shutdown, if it was clean, and the last known ones of missing logs.
    pub fn take_log_ends(&self) -> LogEnds {
        let mut ends = std::mem::take(&mut *self.vanished.lock().expect("never poisoned"));
        ends.extend(self.load(FINAL_FILE, |path| {
            fs::remove_file(path)?;
            sync_parent(path)
        }));
        ends
    }

    pub(super) fn note_vanished_logs(&self, vanished: &HashSet<(Uuid, i32)>) {
        let mut ends = self.load(RECENT_FILE, |_| Ok(()));
        ends.retain(|key, _| vanished.contains(key));
        *self.vanished.lock().expect("never poisoned") = ends;
    }

    /// Removes the files after the first release has run, since it changed the logs without updating them.
    pub(super) fn forget_log_ends(&self) {
        for path in self.in_each_root(FINAL_FILE).chain(self.in_each_root(RECENT_FILE)) {
            let _ = fs::remove_file(path);
        }
    }

    fn store(&self, name: &str, ends: &LogEnds) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(ends.len() * ENTRY_BYTES + 4);
        for ((topic_id, partition), end_offset) in ends {
            bytes.put_slice(topic_id.as_bytes());
            bytes.put_i32(*partition);
            bytes.put_i64(end_offset.0);
        }
        bytes.put_u32(crc32c::crc32c(&bytes));
        let path = self.in_each_root(name).next().expect("there is at least one data directory");
        replace_file(&path, &bytes)
    }

    fn load(&self, name: &str, once_read: impl Fn(&Path) -> io::Result<()>) -> LogEnds {
        let mut ends = LogEnds::default();
        for path in self.in_each_root(name) {
            let loaded = fs::read(&path).and_then(|bytes| {
                once_read(&path)?;
                decode(&bytes).ok_or(io::ErrorKind::InvalidData.into())
            });
            match loaded {
                Ok(found) => ends.extend(found),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => warn!("doing without {path:?}: {error}"),
            }
        }
        ends
    }

    fn in_each_root(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        self.paths().map(move |root| root.join(name))
    }
}

fn decode(bytes: &[u8]) -> Option<LogEnds> {
    let (entries, checksum) = bytes.split_last_chunk()?;
    let entry = |bytes: &[u8]| {
        let (topic_id, rest) = bytes.split_first_chunk()?;
        let (partition, end_offset) = rest.split_first_chunk()?;
        let key = (Uuid::from_bytes(*topic_id), i32::from_be_bytes(*partition));
        Some((key, Offset(i64::from_be_bytes(end_offset.try_into().ok()?))))
    };
    let is_valid = crc32c::crc32c(entries) == u32::from_be_bytes(*checksum);
    is_valid.then(|| entries.chunks(ENTRY_BYTES).map(entry).collect())?
}
