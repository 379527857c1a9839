//! A node's data directories (`log.dirs`): their locks and properties files, their health, and which of them holds each
//! partition. This crate knows where the logs are, and nothing of their contents.

mod durable;
mod error;
mod format;
mod future_directory;
mod log_ends;
mod meta_properties;
mod partition;
mod reconcile;
mod root;
mod space;
mod state;
mod watch;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::{fs, io, thread};

use foldhash::HashMap;
use ringlog_config::BrokerConfig;
use ringlog_protocol::NodeId;
use tracing::warn;
use uuid::Uuid;

use partition::{delete_in_place, directory_name};
use root::{Root, TRASH_SUFFIX};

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
    /// Consulted when a partition is opened or described, never when it is read or written.
    placement: Mutex<Placement>,
    /// The last known end offsets of the logs that were missing at start-up.
    vanished: Mutex<LogEnds>,
    /// The queue of the thread that deletes directories, which can take seconds for a large one.
    trash: flume::Sender<PathBuf>,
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
        let (trash, discarded) = flume::unbounded();
        let deleter = thread::Builder::new().name("ringlog-trash".to_owned());
        deleter
            .spawn(move || discarded.iter().for_each(delete))
            .map_err(error::at(&roots[0].path))?;
        Ok(Self {
            node_id: config.node_id,
            placement: Mutex::new(Placement::new(roots.len())),
            vanished: Mutex::default(),
            roots,
            trash,
            state: Mutex::default(),
        })
    }

    /// The directories as absolute paths, in the order of `log.dirs`.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.roots.iter().map(|root| &*root.path)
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
        self.roots
            .iter()
            .map(|root| DiskSpace::of(&root.handle))
            .reduce(DiskSpace::plus)
            .unwrap_or_default()
    }

    /// The position in [`paths`](Self::paths) of the directory that holds a partition.
    pub fn root_of(&self, topic_id: Uuid, partition: i32) -> Option<usize> {
        self.placement().root_of(topic_id, partition)
    }

    /// The directory of a partition. If it has none yet, one is made in the data directory with the fewest.
    pub fn place(&self, topic: TopicIdentity<'_>, partition: i32) -> io::Result<PathBuf> {
        let mut placement = self.placement();
        if let Some(root) = placement.root_of(topic.id, partition) {
            return Ok(self.path(root, topic.name, partition));
        }
        let mut roots: Vec<_> = (0..self.roots.len()).collect();
        roots.sort_by_key(|&root| placement.counts[root]);
        let mut failure = None;
        // One full disk need not stop new partitions while another has space.
        for root in roots {
            let path = self.path(root, topic.name, partition);
            match create(&path) {
                Ok(()) => {
                    placement.insert(topic.id, partition, root);
                    return Ok(path);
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
        self.roots.iter().try_for_each(|root| root.handle.sync_all())
    }

    /// Deletes a partition of a topic whose deletion is in the metadata log, and whose log is closed. Its name is free
    /// on return; its space follows shortly.
    pub fn remove(&self, topic: TopicIdentity<'_>, partition: i32) -> io::Result<()> {
        let root = self.placement().remove(topic.id, partition);
        root.map_or(Ok(()), |root| self.discard(&self.path(root, topic.name, partition)))
    }

    fn discard(&self, directory: &Path) -> io::Result<()> {
        let aside = directory.with_file_name(format!("{}{TRASH_SUFFIX}", Uuid::new_v4()));
        // On a full disk there may be no space even for the new name.
        fs::rename(directory, &aside)
            .map(|()| self.delete_later(aside))
            .or_else(|_| delete_in_place(directory))
    }

    fn delete_later(&self, directory: PathBuf) {
        self.trash.send(directory).expect("the thread that deletes outlives its sender");
    }

    fn path(&self, root: usize, topic: &str, partition: i32) -> PathBuf {
        self.roots[root].path.join(directory_name(topic, partition))
    }

    fn placement(&self) -> MutexGuard<'_, Placement> {
        self.placement.lock().expect("never poisoned")
    }
}

fn create(path: &Path) -> io::Result<()> {
    set_stray_aside(path)?;
    fs::create_dir(path)
}

fn set_stray_aside(path: &Path) -> io::Result<()> {
    if path.exists() {
        // Its records are not this topic's, and nothing proves that they are unwanted.
        let aside = set_aside(path)?;
        warn!("{path:?} was in the way of a new partition, and is now {aside:?}");
    }
    Ok(())
}

fn set_aside(path: &Path) -> io::Result<PathBuf> {
    let aside = path.with_file_name(format!("{}.stray", Uuid::new_v4()));
    fs::rename(path, &aside).map(|()| aside)
}

fn delete(directory: PathBuf) {
    match fs::remove_dir_all(&directory) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            warn!(
                "cannot delete {directory:?}, which will be tried again at the next start: {error}"
            );
        }
        _ => {}
    }
}

/// Which root holds each partition.
#[derive(Default)]
struct Placement {
    roots: HashMap<(Uuid, i32), usize>,
    counts: Vec<usize>,
}

impl Placement {
    fn new(root_count: usize) -> Self {
        Self { roots: HashMap::default(), counts: vec![0; root_count] }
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
