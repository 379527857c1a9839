//! The partitions that have left a data directory, but that a start might still find there. On a disk that hangs, that
//! lasts as long as the hang.

use std::fs::File;
use std::io;
use std::sync::{Mutex, MutexGuard};

use foldhash::HashMap;
use uuid::Uuid;

/// A topic id and a partition.
pub(super) type Key = (Uuid, i32);

#[derive(Default)]
pub(super) struct Removals {
    /// How many are unfinished for each partition. It is never held while waiting for the disk.
    pending: Mutex<HashMap<Key, usize>>,
    /// Those that lack only a sync. It is held during that.
    unsynced: Mutex<Vec<Key>>,
}

impl Removals {
    pub fn begin(&self, key: Key) {
        *lock(&self.pending).entry(key).or_default() += 1;
    }

    /// Takes in the outcome of one that has begun. One that has failed stays pending.
    pub fn finish(&self, key: Key, outcome: io::Result<()>) -> io::Result<()> {
        if outcome.as_ref().err().is_none_or(|error| error.kind() == io::ErrorKind::NotFound) {
            lock(&self.unsynced).push(key);
        }
        outcome
    }

    /// Adds one that lacks only a sync.
    pub fn await_sync(&self, key: Key) {
        self.begin(key);
        lock(&self.unsynced).push(key);
    }

    pub fn is_pending(&self, key: Key) -> bool {
        lock(&self.pending).contains_key(&key)
    }

    pub fn is_empty(&self) -> bool {
        lock(&self.pending).is_empty()
    }

    /// Syncs the data directory, which ends those that have finished.
    pub fn sync(&self, directory: &File) -> io::Result<()> {
        let mut unsynced = lock(&self.unsynced);
        directory.sync_all()?;
        let mut pending = lock(&self.pending);
        for key in std::mem::take(&mut *unsynced) {
            match pending.get_mut(&key) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(pending.remove(&key)),
            }
        }
        Ok(())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("never poisoned")
}
