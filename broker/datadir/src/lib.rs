//! A node's data directories (`log.dirs`): their locks and properties files, their health, and which of them holds each
//! partition. This crate knows where the logs are, and nothing of their contents.

mod durable;
mod error;
mod format;
mod future_directory;
mod log_ends;
mod marker;
mod meta_properties;
mod names;
mod partition;
mod reconcile;
mod removals;
mod root;
mod space;
mod state;
#[cfg(test)]
mod tests;
mod watch;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use foldhash::{HashMap, HashSet};
use ringlog_config::BrokerConfig;
use ringlog_protocol::NodeId;
use ringlog_storage::Stalls;
use uuid::Uuid;

use partition::directory_name;
use removals::Key;
use root::Root;

pub use durable::sync_parent;
pub use error::DataDirError;
pub use future_directory::FutureDirectory;
pub use log_ends::LogEnds;
pub use partition::{TopicIdentity, parse_directory_name};
pub use reconcile::ExpectedPartitions;
pub use space::DiskSpace;
pub use state::DiskState;
pub use watch::DiskWatch;

/// All of `log.dirs`, locked for as long as this value lives.
pub struct DataDirs {
    node_id: NodeId,
    roots: Vec<Root>,
    /// Consulted when a partition is opened or described, never when it is read or written. It is never held while
    /// waiting for a disk.
    placement: Mutex<Placement>,
    /// Held while a partition gets a directory, so that none gets two.
    placing: Mutex<()>,
    /// The last known end offsets of the logs that were missing at start-up.
    vanished: Mutex<LogEnds>,
    /// As the [`DiskWatch`] last found them.
    state: Mutex<DiskState>,
}

impl DataDirs {
    /// Creates and locks the directories. They are ready for use after [`reconcile`](Self::reconcile).
    pub fn open(config: &BrokerConfig) -> Result<Self, DataDirError> {
        let mut roots = Vec::new();
        for path in &config.log_dirs {
            roots.push(Root::open(path, config.node_id, &roots)?);
        }
        if roots.iter().any(|root| root.device != roots[0].device) {
            roots.iter_mut().for_each(Root::use_proxy);
        }
        Ok(Self {
            node_id: config.node_id,
            placement: Mutex::new(Placement::new(roots.len())),
            vanished: Mutex::default(),
            roots,
            placing: Mutex::default(),
            state: Mutex::default(),
        })
    }

    /// The directories as absolute paths, in the order of `log.dirs`.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.roots.iter().map(|root| &*root.path)
    }

    /// Whether each directory's disk answers, in the order of `log.dirs`. If they all lie on one device, there is nothing
    /// to go on with when it hangs, so calls simply wait and these are `None`.
    pub fn stalls(&self) -> impl Iterator<Item = Option<&Arc<Stalls>>> {
        self.roots.iter().map(|root| Some(root.proxy.as_ref()?.stalls()))
    }

    /// A directory that has been used before, if there is one.
    pub fn first_used(&self) -> Result<Option<&Path>, DataDirError> {
        for root in &self.roots {
            if root.is_used()? {
                return Ok(Some(&root.path));
            }
        }
        Ok(None)
    }

    /// The cluster id in the properties files, if any of them can be read.
    pub fn cluster_id(&self) -> Option<Uuid> {
        self.roots.iter().find_map(|root| Some(root.properties.as_ref()?.cluster_id))
    }

    pub fn state(&self) -> DiskState {
        *self.state.lock().expect("never poisoned")
    }

    /// The total over all the directories.
    pub fn space(&self) -> DiskSpace {
        self.roots.iter().map(Root::space).reduce(DiskSpace::plus).unwrap_or_default()
    }

    /// The position in [`paths`](Self::paths) of the directory that holds a partition.
    pub fn root_of(&self, topic_id: Uuid, partition: i32) -> Option<usize> {
        self.placement().root_of(topic_id, partition)
    }

    /// The directory of a partition. If it has none yet, one is made in the data directory with the fewest. This
    /// fails while the partition is [changing directories](FutureDirectory::begin_switch).
    pub fn place(&self, topic: TopicIdentity<'_>, partition: i32) -> io::Result<PathBuf> {
        let key = (topic.id, partition);
        if self.placement().switching.contains(&key) {
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, "its move has yet to end"));
        }
        let placed = || Some(self.path(self.root_of(topic.id, partition)?, topic.name, partition));
        if let Some(path) = placed() {
            return Ok(path);
        }
        let _placing = self.placing.lock().expect("never poisoned");
        if let Some(path) = placed() {
            return Ok(path);
        }
        let (mut roots, counts) =
            (Vec::from_iter(0..self.roots.len()), self.placement().counts.clone());
        roots.sort_by_key(|&root| counts[root]);
        let mut failure = None;
        // One disk that is full or hangs need not stop new partitions while another works.
        for root in roots {
            let path = self.path(root, topic.name, partition);
            let (own_path, takes_over) = (path.clone(), self.has_leftover(key));
            match self.roots[root].call(move |names| names.create(own_path, takes_over)) {
                Ok(created) => {
                    self.roots[root].marked().extend(takes_over.then_some((key, path)));
                    self.placement().insert(topic.id, partition, root);
                    return Ok(created.keep());
                }
                Err(error) => {
                    failure = Some(io::Error::new(
                        error.kind(),
                        format!("cannot create {path:?}: {error}"),
                    ))
                }
            }
        }
        Err(failure.expect("there is at least one data directory"))
    }

    /// Makes what [`place`](Self::place) and [`remove`](Self::remove) have done survive a power failure.
    pub fn sync(&self) -> io::Result<()> {
        self.roots.iter().try_for_each(Root::sync)
    }

    /// Whether a disk that hangs has yet to carry out a removal. The metadata must not forget deleted topics meanwhile.
    pub fn has_deferred_removals(&self) -> bool {
        self.roots.iter().any(|root| root.is_stalled() && !root.removals.is_empty())
    }

    /// Deletes a partition of a topic whose deletion is in the metadata log, and whose log is closed. Its name is free
    /// on return, or else its disk is stalled; its space follows shortly.
    pub fn remove(&self, topic: TopicIdentity<'_>, partition: i32) -> io::Result<()> {
        let (key, mut placement) = ((topic.id, partition), self.placement());
        let Some(root) = placement.remove(topic.id, partition) else { return Ok(()) };
        self.roots[root].removals.begin(key);
        drop(placement);
        let path = self.path(root, topic.name, partition);
        self.roots[root].remove(key, move |names| names.discard(&path))
    }

    /// Whether a start might find a directory that the partition has left.
    fn has_leftover(&self, key: Key) -> bool {
        self.roots.iter().any(|root| root.removals.is_pending(key))
    }

    /// Syncs a root's removals, and removes the markers there that are no longer needed, since a later directory could not
    /// take over from one that has a marker. This waits for that root's disk alone. What fails is left for the next call.
    fn tidy(&self, root: &Root) {
        if !root.removals.is_empty() {
            let _ = root.removals.sync(&root.handle);
        }
        let marked = root.marked().clone();
        for (key, path) in marked {
            let _changing = root.names.lock();
            let is_spare = root.marked().contains_key(&key) && !self.has_leftover(key);
            if is_spare && marker::remove_from(&path).is_ok() {
                root.marked().remove(&key);
            }
        }
    }

    /// What changes the names beside `directory`, which lies in one of the data directories.
    fn names_beside(&self, directory: &Path) -> &names::Names {
        let root = self.roots.iter().find(|root| directory.parent() == Some(&root.path));
        &root.expect("it lies in a data directory").names
    }

    fn path(&self, root: usize, topic: &str, partition: i32) -> PathBuf {
        self.roots[root].path.join(directory_name(topic, partition))
    }

    fn placement(&self) -> MutexGuard<'_, Placement> {
        self.placement.lock().expect("never poisoned")
    }
}

/// Which root holds each partition.
#[derive(Default)]
struct Placement {
    roots: HashMap<(Uuid, i32), usize>,
    counts: Vec<usize>,
    /// The partitions that a move may be taking to another root at any moment.
    switching: HashSet<Key>,
}

impl Placement {
    fn new(root_count: usize) -> Self {
        Self { counts: vec![0; root_count], ..Self::default() }
    }

    fn root_of(&self, topic_id: Uuid, partition: i32) -> Option<usize> {
        self.roots.get(&(topic_id, partition)).copied()
    }

    /// Returns the root that held the partition before.
    fn insert(&mut self, topic_id: Uuid, partition: i32, root: usize) -> Option<usize> {
        let before = self.remove(topic_id, partition);
        self.roots.insert((topic_id, partition), root);
        self.counts[root] += 1;
        before
    }

    fn remove(&mut self, topic_id: Uuid, partition: i32) -> Option<usize> {
        self.roots.remove(&(topic_id, partition)).inspect(|&root| self.counts[root] -= 1)
    }
}
