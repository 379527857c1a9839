//! Where the node's logs end, kept apart from the logs, so that one that has become shorter or has
//! vanished is known to have lost records.

use std::sync::{Arc, Mutex, MutexGuard};

use ringlog_datadir::{DataDirs, LogEnds};
use ringlog_metadata::{Image, PartitionKey};
use ringlog_protocol::{NodeId, Offset};

/// The log end offsets of all of a node's shards.
pub struct LogEndCheckpoint {
    node_id: NodeId,
    dirs: Arc<DataDirs>,
    /// Of the logs that are not open: before they are first opened, and once they are closed for good.
    closed: Mutex<LogEnds>,
    /// Of the logs that are in service, as of a few seconds ago.
    recent: Mutex<LogEnds>,
}

impl LogEndCheckpoint {
    /// Begins with what the last stop has stored.
    pub(super) fn load(node_id: NodeId, dirs: Arc<DataDirs>) -> Self {
        Self { node_id, closed: Mutex::new(dirs.take_log_ends()), recent: Mutex::default(), dirs }
    }

    /// Where a log ended at the last stop, or zero if that is not known.
    pub(super) fn take(&self, key: PartitionKey) -> Offset {
        lock(&self.closed).remove(&(key.topic_id, key.index)).unwrap_or(Offset(0))
    }

    pub(super) fn note_closed(&self, ends: Vec<(PartitionKey, Offset)>) {
        note(&self.closed, ends.into_iter());
    }

    /// For when every shard has closed its logs.
    pub fn store_closed(&self) {
        self.dirs.store_log_ends(&lock(&self.closed));
    }

    pub fn note_recent(&self, ends: impl Iterator<Item = (PartitionKey, Offset)>) {
        note(&self.recent, ends);
    }

    /// Writes them unless they equal `stored`, and returns what the disk has then. A full disk keeps the older ones.
    pub fn store_recent(&self, image: &Image, stored: Option<LogEnds>) -> Option<LogEnds> {
        let is_here = |(topic_id, index)| {
            let partition = image.partition(PartitionKey { topic_id, index });
            partition.is_some_and(|partition| partition.replicas.contains(&self.node_id))
        };
        let ends = {
            let mut recent = lock(&self.recent);
            recent.retain(|&key, _| is_here(key));
            recent.clone()
        };
        let is_written =
            Some(&ends) != stored.as_ref() && self.dirs.store_recent_log_ends(&ends).is_ok();
        if is_written { Some(ends) } else { stored }
    }
}

fn note(known: &Mutex<LogEnds>, ends: impl Iterator<Item = (PartitionKey, Offset)>) {
    lock(known).extend(ends.map(|(key, end)| ((key.topic_id, key.index), end)));
}

fn lock(ends: &Mutex<LogEnds>) -> MutexGuard<'_, LogEnds> {
    ends.lock().expect("never poisoned")
}
