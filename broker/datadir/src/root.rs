//! One directory of `log.dirs`: its lock, its properties file and its contents.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use foldhash::HashMap;
use nix::sys::stat::{major, minor};
use ringlog_common::log_limited;
use ringlog_protocol::NodeId;
use ringlog_storage::{Proxy, Stalls};

use super::error::{DataDirError, at};
use super::format::META_PROPERTIES_FILE;
use super::meta_properties::MetaProperties;
use super::names::{Names, TRASH_SUFFIX};
use super::partition::parse_directory_name;
use super::removals::{Key, Removals};
use super::{DiskSpace, sync_parent};

pub(super) struct Root {
    /// Absolute, as the settings spell it.
    pub path: PathBuf,
    /// The properties found at start-up. They are `None` in a new directory, or if the file was damaged.
    pub properties: Option<MetaProperties>,
    /// What the file should hold, once the node knows its cluster.
    expected_properties: Mutex<Option<MetaProperties>>,
    /// The directory itself, locked. That needs no file, so it works on a full disk and no user can delete it.
    pub handle: Arc<File>,
    pub device: Device,
    pub names: Arc<Names>,
    pub removals: Arc<Removals>,
    /// The directories in it that have a [marker](super::marker).
    marked: Mutex<HashMap<Key, PathBuf>>,
    probed_space: Mutex<DiskSpace>,
    /// Only where the node has other devices to go on with if this one hangs.
    pub proxy: Option<Proxy>,
}

/// What a file system lies on.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Device(u64);

impl Device {
    /// The kernel counts them for block devices, which some file systems do not have.
    pub fn finished_writes(self) -> Option<u64> {
        let path = format!("/sys/dev/block/{}:{}/stat", major(self.0), minor(self.0));
        fs::read_to_string(path).ok()?.split_whitespace().nth(4)?.parse().ok()
    }
}

/// What a root holds, apart from things that Ringlog did not put there.
#[derive(Default)]
pub(super) struct Contents {
    /// Topic name, partition and path.
    pub partitions: Vec<(String, i32, PathBuf)>,
    pub trash: Vec<PathBuf>,
}

impl Root {
    pub fn open(path: &Path, node_id: NodeId, others: &[Root]) -> Result<Self, DataDirError> {
        let path = std::path::absolute(path).map_err(at(path))?.components().collect::<PathBuf>();
        create_durably(&path).map_err(at(&path))?;
        let real = path.canonicalize().map_err(at(&path))?;
        for other in others {
            let other = other.path.canonicalize().map_err(at(&other.path))?;
            if real.starts_with(&other) || other.starts_with(&real) {
                return Err(DataDirError::Overlap(path));
            }
        }
        if path.join("meta.properties").exists() {
            return Err(DataDirError::Kafka(path));
        }
        let handle = File::open(&path).map_err(at(&path))?;
        handle.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => DataDirError::InUse(path.clone()),
            TryLockError::Error(error) => at(&path)(error),
        })?;
        match MetaProperties::read(&path)? {
            Some(properties) if properties.node_id != node_id => {
                Err(DataDirError::OtherNode { path, found: properties.node_id, expected: node_id })
            }
            properties => {
                close_to_others(&handle, &path);
                let device = Device(handle.metadata().map_err(at(&path))?.dev());
                let names = Arc::new(Names::start().map_err(at(&path))?);
                let (expected_properties, handle) = (Mutex::default(), Arc::new(handle));
                Ok(Self {
                    path,
                    properties,
                    expected_properties,
                    removals: Arc::default(),
                    marked: Mutex::default(),
                    probed_space: Mutex::new(DiskSpace::of(&handle)),
                    handle,
                    device,
                    names,
                    proxy: None,
                })
            }
        }
    }

    pub fn use_proxy(&mut self) {
        let device = self.device;
        let stalls = Stalls::new(move || device.finished_writes());
        self.proxy = Some(Proxy::new(self.path.clone(), stalls));
    }

    /// Makes a call that fails rather than wait for a disk that hangs, unless the node has no other.
    pub fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Names) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let names = self.names.clone();
        match &self.proxy {
            Some(proxy) => proxy.call(move || call(&names))?,
            None => call(&names),
        }
    }

    /// Like [`call`](Self::call), but a disk that hangs gets the call when it answers again.
    fn insist(
        &self,
        call: impl FnOnce(&Names) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let names = self.names.clone();
        match &self.proxy {
            Some(proxy) => proxy.insist(move || call(&names)).unwrap_or(Ok(())),
            None => call(&names),
        }
    }

    /// Ends a removal that has [begun](Removals::begin), now or once the disk answers again.
    pub fn remove(
        &self,
        key: Key,
        discard: impl FnOnce(&Names) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        self.marked().remove(&key);
        let removals = self.removals.clone();
        self.insist(move |names| removals.finish(key, discard(names)))
    }

    /// Syncs the directory, now or once the disk answers again.
    pub fn sync(&self) -> io::Result<()> {
        let (removals, handle) = (self.removals.clone(), self.handle.clone());
        self.insist(move |_| removals.sync(&handle))
    }

    pub fn is_stalled(&self) -> bool {
        self.proxy.as_ref().is_some_and(|proxy| proxy.stalls().is_stalled())
    }

    pub fn marked(&self) -> MutexGuard<'_, HashMap<Key, PathBuf>> {
        self.marked.lock().expect("never poisoned")
    }

    /// Even asking for it can hang, so a caller that must not wait gets what the last probe found.
    pub fn space(&self) -> DiskSpace {
        match self.proxy {
            Some(_) => self.probed_space.lock().expect("never poisoned").clone(),
            None => DiskSpace::of(&self.handle),
        }
    }

    pub fn probe_space(&self) -> DiskSpace {
        let space = DiskSpace::of(&self.handle);
        *self.probed_space.lock().expect("never poisoned") = space.clone();
        space
    }

    pub fn is_used(&self) -> Result<bool, DataDirError> {
        Ok(self.properties.is_some() || !self.contents()?.partitions.is_empty())
    }

    /// Writes the file only if it changes. On a full disk, `repair_properties` writes it later.
    pub fn set_properties(&self, properties: MetaProperties) -> Result<(), DataDirError> {
        let expected = &mut *self.expected_properties.lock().expect("never poisoned");
        let properties = expected.insert(properties);
        match if properties.is_in(&self.path) { Ok(()) } else { properties.write(&self.path) } {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => Ok(()),
            outcome => outcome.map_err(at(&self.path)),
        }
    }

    pub fn repair_properties(&self) {
        let (expected, path) =
            (self.expected_properties.lock().expect("never poisoned"), &self.path);
        match expected
            .as_ref()
            .filter(|properties| !properties.is_in(path))
            .map(|properties| properties.write(path))
        {
            Some(Ok(())) => {
                tracing::warn!(
                    "{META_PROPERTIES_FILE} in {path:?} was damaged or missing, and is mended"
                )
            }
            Some(Err(error)) => {
                log_limited!(warn, "cannot write {META_PROPERTIES_FILE} in {path:?}: {error}")
            }
            None => {}
        }
    }

    pub fn contents(&self) -> Result<Contents, DataDirError> {
        let mut contents = Contents::default();
        for entry in fs::read_dir(&self.path).map_err(at(&self.path))? {
            let path = entry.map_err(at(&self.path))?.path();
            let Some(name) = path.file_name().and_then(|name| name.to_str()) else { continue };
            if name.strip_suffix(TRASH_SUFFIX).is_some_and(|id| uuid::Uuid::try_parse(id).is_ok()) {
                contents.trash.push(path);
            } else if let Some((topic, partition)) =
                parse_directory_name(name).filter(|_| path.is_dir())
            {
                contents.partitions.push((topic.to_owned(), partition, path));
            }
        }
        Ok(contents)
    }
}

/// Creates whatever is missing of `path`, which is absolute. Syncing a file does not store the names that lead to it.
fn create_durably(path: &Path) -> io::Result<()> {
    let missing: Vec<_> = path.ancestors().take_while(|it| !it.exists()).collect();
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    missing.into_iter().try_for_each(sync_parent)
}

/// Only the owner and the directory's group may read the records. A shared directory such as /tmp is left alone.
fn close_to_others(handle: &File, path: &Path) {
    let Ok(mode) = handle.metadata().map(|it| it.permissions().mode()) else { return };
    if mode & 0o007 != 0 && mode & 0o1000 == 0 {
        match handle.set_permissions(fs::Permissions::from_mode(mode & !0o007)) {
            Ok(()) => {
                tracing::info!("{path:?} was open to all users of this machine, and no longer is")
            }
            Err(error) => tracing::warn!("{path:?} is open to all users of this machine: {error}"),
        }
    }
}

impl Drop for Root {
    /// Closing would not be enough: a child that this process is just starting shares the lock until it has started.
    fn drop(&mut self) {
        let _ = self.handle.unlock();
    }
}
