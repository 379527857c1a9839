//! The node's journals between two processes: what the last has left, and what this one leaves.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use ringlog_common::error_counters::ErrorCounter;
use ringlog_datadir::DataDirs;
use ringlog_storage::{Leftovers, Redo, remove_journals};

pub struct LeftoverJournals {
    dirs: Arc<DataDirs>,
    /// `None` once the segments have all their records on disk.
    found: Mutex<Option<Arc<Leftovers>>>,
}

impl LeftoverJournals {
    /// Must come before any shard starts.
    pub fn read(dirs: Arc<DataDirs>) -> io::Result<Self> {
        let found = Leftovers::read(dirs.paths()).map_err(io::Error::other)?;
        for path in found.iter().flat_map(Leftovers::damaged) {
            ErrorCounter::Damage.increment();
            tracing::error!(
                "{path:?} is damaged. Partitions that have no other replica may lack their last records from before this start, even if none is named as lost"
            );
        }
        Ok(Self { dirs, found: Mutex::new(found.map(Arc::new)) })
    }

    fn found(&self) -> MutexGuard<'_, Option<Arc<Leftovers>>> {
        self.found.lock().expect("never poisoned")
    }

    /// For the first opening of a log.
    pub(super) fn redo(&self) -> Redo {
        self.found().as_ref().map(|found| found.redo()).unwrap_or_default()
    }

    /// For when the logs have been opened. It waits for the disks.
    pub fn retire(&self) {
        let Some(found) = self.found().clone() else { return };
        match found.retire() {
            Ok(()) => *self.found() = None,
            Err(error) => tracing::error!("the old journals stay until the next start: {error}"),
        }
    }

    /// For when every log has been flushed and closed.
    pub fn remove_all(&self) {
        for path in self.dirs.paths().filter(|_| self.found().is_none()) {
            if let Err(error) = remove_journals(path) {
                tracing::warn!("the next start will have to read a journal: {error}");
            }
        }
    }
}
