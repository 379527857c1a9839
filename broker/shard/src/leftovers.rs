//! The node's journals between two processes: what the last has left, and what this one leaves.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use ringlog_common::error_counters::ErrorCounter;
use ringlog_datadir::DataDirs;
use ringlog_storage::{Error, Leftovers, Redo, remove_journals};

use super::disk::Disk;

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

    /// Flushes the logs that have had entries, and removes the files. It is for when the logs have been opened, and can be
    /// tried again.
    pub async fn retire(&self, disks: &[Arc<Disk>]) -> Result<(), Error> {
        let Some(found) = self.found().clone() else { return Ok(()) };
        for step in [Leftovers::flush_logs, Leftovers::remove_files] {
            let mut outcome = Ok(());
            for disk in disks {
                let (found, path) = (found.clone(), disk.path().to_owned());
                outcome = outcome.and(disk.background(move || step(&found, &path)).await.flatten());
            }
            outcome?;
        }
        *self.found() = None;
        Ok(())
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
