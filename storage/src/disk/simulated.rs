//! A disk that fills up, fails syncs and loses power, for seeded tests. Real files play the page cache, and this module
//! tracks what has reached the platter. A power cut keeps any subset of the unsynced sectors, any length between a
//! file's synced and current ones, and any prefix of each directory's unsynced changes. As on Linux, a failed sync gives
//! up on the sectors it was to write.
//!
//! Its calls take the place of [`system`]'s, to which they pass on whatever is not on a [`Disk`] of the calling thread.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, IoSlice};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tempfile::TempDir;

use super::{SECTOR_BYTES, system};

/// A mistake that the log might have made, planted to show that a test would notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bug {
    /// Of the files with this extension, before which a number may stand.
    SkipsSyncOf(&'static str),
    SkipsRemovalOf(&'static str),
    SkipsDirectorySync,
    IgnoresFailedSync,
}

#[derive(Default)]
pub struct Faults {
    /// The process dies during the operation after this many.
    pub dies_after: Option<u32>,
    pub is_dead: bool,
    pub free_bytes: Option<usize>,
    pub next_sync_fails: bool,
}

/// What a power cut takes of that which was not synced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    All,
    Random,
}

/// A simulated disk, mounted on a temporary directory for the thread that made it. Logs go in directories below that.
pub struct Disk {
    root: TempDir,
    device: Shared<Device>,
}

/// Copies of files, by their paths.
#[derive(Clone, Default)]
pub struct Backup(BTreeMap<PathBuf, Contents>);

type Shared<T> = Rc<RefCell<T>>;

#[derive(Clone)]
struct Contents {
    bytes: Vec<u8>,
    modified: SystemTime,
}

struct Inode {
    extension: String,
    cached: Contents,
    synced: Contents,
    dirty_sectors: BTreeSet<usize>,
    /// Writes up to here need no free space. A power cut undoes that.
    reserved_bytes: usize,
}

/// The files of one directory.
type Entries = BTreeMap<PathBuf, Shared<Inode>>;

/// By the numbers of the real device and inode.
type Files = BTreeMap<(u64, u64), (Shared<Device>, Shared<Inode>)>;

struct Device {
    random: fastrand::Rng,
    bug: Option<Bug>,
    faults: Faults,
    /// Each directory as synced, and after each change since.
    histories: BTreeMap<PathBuf, Vec<Entries>>,
    /// Modification times come from a counter, so that a seed replays exactly.
    clock: SystemTime,
}

thread_local! {
    /// By their roots.
    static DEVICES: RefCell<Vec<(PathBuf, Shared<Device>)>> = const { RefCell::new(Vec::new()) };
    static FILES: RefCell<Files> = const { RefCell::new(Files::new()) };
}

impl Disk {
    /// An empty disk. Its files are kept in memory where the machine allows that.
    pub fn mount(seed: u64, bug: Option<Bug>) -> Self {
        let inside = |parent: PathBuf| TempDir::with_prefix_in("ringlog-", parent.canonicalize()?);
        let root = inside("/dev/shm".into()).or_else(|_| inside(std::env::temp_dir())).unwrap();
        let device = Rc::new(RefCell::new(Device {
            random: fastrand::Rng::with_seed(seed),
            bug,
            faults: Faults::default(),
            histories: BTreeMap::new(),
            clock: UNIX_EPOCH + Duration::from_secs(1),
        }));
        DEVICES.with_borrow_mut(|devices| devices.push((root.path().to_owned(), device.clone())));
        Self { root, device }
    }

    pub fn root(&self) -> &Path {
        self.root.path()
    }

    pub fn faults<T>(&self, work: impl FnOnce(&mut Faults) -> T) -> T {
        work(&mut self.device.borrow_mut().faults)
    }

    /// No log on the disk may be used afterwards without being opened again.
    pub fn cut_power(&self, loss: Loss) {
        let mut survivors = Backup::default();
        {
            let Device { histories, random, .. } = &mut *self.device.borrow_mut();
            for history in histories.values() {
                let changes = if loss == Loss::All { 0 } else { random.usize(..history.len()) };
                for (path, inode) in &history[changes] {
                    survivors.0.insert(path.clone(), inode.borrow().after_power_cut(loss, random));
                }
            }
        }
        self.restore(self.root(), &survivors);
    }

    /// Copies the files at or below `path`, as a program would read them.
    pub fn back_up(&self, path: &Path) -> Backup {
        let device = self.device.borrow();
        let files = device.histories.values().flat_map(|history| &history[history.len() - 1]);
        let wanted = files.filter(|(file, _)| file.starts_with(path));
        Backup(wanted.map(|(file, inode)| (file.clone(), inode.borrow().cached.clone())).collect())
    }

    /// Durably makes `backup` all that there is at or below `path`.
    pub fn restore(&self, path: &Path, backup: &Backup) {
        self.erase(path);
        for (path, contents) in &backup.0 {
            fs::create_dir_all(parent_of(path)).unwrap();
            let file = system::create(path).unwrap();
            contents.write_to(&file);
            let inode = register(&self.device, &file, path, contents.clone()).unwrap();
            let device = &mut *self.device.borrow_mut();
            for entries in device.history(parent_of(path)) {
                entries.insert(path.clone(), inode.clone());
            }
        }
    }

    /// Durably removes the file or the directory at `path`, if there is one.
    pub fn erase(&self, path: &Path) {
        let histories = &mut self.device.borrow_mut().histories;
        histories.retain(|dir, _| !dir.starts_with(path));
        for entries in histories.get_mut(parent_of(path)).into_iter().flatten() {
            entries.remove(path);
        }
        if path.is_dir() {
            fs::remove_dir_all(path).unwrap();
        } else if path.exists() {
            fs::remove_file(path).unwrap();
        }
        fs::create_dir_all(self.root()).unwrap();
    }

    /// Lets `change` alter a file both in the page cache and on the platter. Its modification time stays.
    pub fn damage(&self, path: &Path, change: impl Fn(&mut Vec<u8>)) {
        let inode = self.device.borrow_mut().inode_at(path);
        let Inode { cached, synced, .. } = &mut *inode.borrow_mut();
        change(&mut cached.bytes);
        change(&mut synced.bytes);
        cached.write_to(&system::create(path).unwrap());
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let is_other = |device: &Shared<Device>| !Rc::ptr_eq(device, &self.device);
        DEVICES.with_borrow_mut(|devices| devices.retain(|(_, device)| is_other(device)));
        FILES.with_borrow_mut(|files| files.retain(|_, (device, _)| is_other(device)));
    }
}

impl Contents {
    fn write_to(&self, file: &File) {
        file.write_all_at(&self.bytes, 0).unwrap();
        file.set_len(self.bytes.len() as u64).unwrap();
        file.set_modified(self.modified).unwrap();
    }
}

impl Inode {
    /// The synced bytes, with the dirty sectors that `is_written` picks.
    fn merged(&self, mut is_written: impl FnMut() -> bool) -> Vec<u8> {
        let (mut bytes, cached) = (self.synced.bytes.clone(), &self.cached.bytes);
        bytes.extend(vec![0; cached.len().saturating_sub(bytes.len())]);
        for sector in self.dirty_sectors.iter().filter(|_| is_written()) {
            let [start, end] = [*sector, sector + 1].map(|n| cached.len().min(n * SECTOR_BYTES));
            bytes[start..end].copy_from_slice(&cached[start..end]);
        }
        bytes
    }

    fn after_power_cut(&self, loss: Loss, random: &mut fastrand::Rng) -> Contents {
        let Self { cached, synced, .. } = self;
        if loss == Loss::All {
            return synced.clone();
        }
        let written_percent = random.choice([0, 50, 95, 100, 100]).unwrap();
        let mut bytes = self.merged(|| random.u8(..100) < written_percent);
        let (synced_bytes, cached_bytes) = (synced.bytes.len(), cached.bytes.len());
        let between = random.usize(synced_bytes.min(cached_bytes)..=cached_bytes);
        bytes.truncate(random.choice([synced_bytes, between, cached_bytes]).unwrap());
        Contents { bytes, modified: if random.bool() { synced.modified } else { cached.modified } }
    }
}

impl Device {
    fn check_alive(&mut self) -> io::Result<()> {
        self.faults.is_dead |= self.faults.dies_after == Some(0);
        self.faults.dies_after = self.faults.dies_after.map(|count| count.saturating_sub(1));
        if self.faults.is_dead { Err(io::Error::other("the process is dead")) } else { Ok(()) }
    }

    fn touch(&mut self, file: &File) -> io::Result<SystemTime> {
        self.clock += Duration::from_nanos(1);
        file.set_modified(self.clock).map(|()| self.clock)
    }

    fn history(&mut self, dir: &Path) -> &mut Vec<Entries> {
        self.histories.entry(dir.to_owned()).or_insert_with(|| vec![Entries::new()])
    }

    fn inode_at(&mut self, path: &Path) -> Shared<Inode> {
        self.history(parent_of(path)).last().unwrap()[path].clone()
    }

    /// Changes the directory that has `path`.
    fn change_entries(&mut self, path: &Path, change: impl FnOnce(&mut Entries)) {
        let history = self.history(parent_of(path));
        let mut entries = history.last().unwrap().clone();
        change(&mut entries);
        history.push(entries);
    }

    /// `store` is told whether the sync succeeds.
    fn sync(&mut self, store: impl FnOnce(&mut Self, bool)) -> io::Result<()> {
        self.check_alive()?;
        let fails = std::mem::take(&mut self.faults.next_sync_fails);
        if fails {
            // A process that dies before it can tell anybody of the failure is beyond help.
            self.faults.dies_after = self.faults.dies_after.map(|count| count + 1);
        }
        store(self, !fails);
        if fails && self.bug != Some(Bug::IgnoresFailedSync) {
            return Err(io::Error::other("the sync failed"));
        }
        Ok(())
    }

    fn sync_file(&mut self, inode: &mut Inode, with_time: bool) -> io::Result<()> {
        if matches!(self.bug, Some(Bug::SkipsSyncOf(skipped)) if skipped == inode.extension) {
            return self.check_alive();
        }
        self.sync(|_, succeeds| {
            if succeeds {
                inode.synced.bytes = inode.merged(|| true);
                inode.synced.bytes.truncate(inode.cached.bytes.len());
            }
            if succeeds && with_time {
                inode.synced.modified = inode.cached.modified;
            }
            inode.dirty_sectors.clear();
        })
    }

    fn sync_directory(&mut self, dir: &Path) -> io::Result<()> {
        self.sync(|device, succeeds| {
            if succeeds && device.bug != Some(Bug::SkipsDirectorySync) {
                let history = device.history(dir);
                history.drain(..history.len() - 1);
            }
        })
    }
}

fn parent_of(path: &Path) -> &Path {
    path.parent().expect("it is below the root")
}

fn extension_of(path: &Path) -> String {
    let name = path.file_name().unwrap().to_string_lossy();
    let extension = name.split_once('.').map_or("", |(_, extension)| extension);
    extension.trim_start_matches(|it: char| it.is_ascii_digit() || it == '.').to_owned()
}

fn id_of(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// Begins to track a file, all of which is synced.
fn register(
    device: &Shared<Device>,
    file: &File,
    path: &Path,
    synced: Contents,
) -> io::Result<Shared<Inode>> {
    let (extension, cached, dirty_sectors) = (extension_of(path), synced.clone(), BTreeSet::new());
    let inode = Inode { extension, cached, synced, dirty_sectors, reserved_bytes: 0 };
    let inode = Rc::new(RefCell::new(inode));
    let id = id_of(file)?;
    FILES.with_borrow_mut(|files| files.insert(id, (device.clone(), inode.clone())));
    Ok(inode)
}

fn has_disks() -> bool {
    DEVICES.with_borrow(|devices| !devices.is_empty())
}

fn device_at(path: &Path) -> Option<Shared<Device>> {
    DEVICES.with_borrow(|devices| {
        devices.iter().find(|(root, _)| path.starts_with(root)).map(|(_, device)| device.clone())
    })
}

/// Calls `simulated` if the file is on a simulated disk, and `real` if not.
fn with_file<T>(
    file: &File,
    real: impl FnOnce() -> io::Result<T>,
    simulated: impl FnOnce(&mut Device, &mut Inode) -> io::Result<T>,
) -> io::Result<T> {
    if !has_disks() {
        return real();
    }
    let id = id_of(file)?;
    match FILES.with_borrow(|files| files.get(&id).cloned()) {
        Some((device, inode)) => simulated(&mut device.borrow_mut(), &mut inode.borrow_mut()),
        None => real(),
    }
}

/// Makes a `call` that changes the directory of `path`, and on a simulated disk does `change` to its entries.
fn change_directory(
    path: &Path,
    call: impl FnOnce() -> io::Result<()>,
    change: impl FnOnce(&mut Entries),
) -> io::Result<()> {
    let Some(device) = device_at(path) else { return call() };
    let device = &mut *device.borrow_mut();
    device.check_alive()?;
    call().map(|()| device.change_entries(path, change))
}

pub(crate) fn create(path: &Path) -> io::Result<File> {
    let Some(device) = device_at(path).filter(|_| !path.exists()) else {
        return system::create(path);
    };
    device.borrow_mut().check_alive()?;
    let file = system::create(path)?;
    let modified = device.borrow_mut().touch(&file)?;
    let inode = register(&device, &file, path, Contents { bytes: Vec::new(), modified })?;
    device.borrow_mut().change_entries(path, |entries| _ = entries.insert(path.into(), inode));
    Ok(file)
}

pub(crate) fn write_at(file: &File, slices: &[IoSlice<'_>], position: u64) -> io::Result<usize> {
    let real = || system::write_at(file, slices, position);
    with_file(file, real, |device, Inode { cached, dirty_sectors, reserved_bytes, .. }| {
        device.check_alive()?;
        let (mut bytes, start) = (Vec::new(), position as usize);
        slices.iter().for_each(|slice| bytes.extend_from_slice(slice));
        if device.faults.dies_after == Some(0) {
            let end = start + device.random.usize(1..=bytes.len());
            // No sector is left with a mix of old and new bytes.
            let is_overwrite = end < cached.bytes.len();
            bytes.truncate(
                if is_overwrite { end.next_multiple_of(SECTOR_BYTES) } else { end } - start,
            );
        }
        if let Some(free_bytes) = &mut device.faults.free_bytes {
            let allocated_bytes = cached.bytes.len().max(*reserved_bytes);
            let overwritten = allocated_bytes.saturating_sub(start).min(bytes.len());
            bytes.truncate(overwritten + *free_bytes);
            *free_bytes -= bytes.len() - overwritten;
        }
        if bytes.is_empty() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        file.write_all_at(&bytes, position)?;
        let end = start + bytes.len();
        cached.bytes.resize(cached.bytes.len().max(end), 0);
        cached.bytes[start..end].copy_from_slice(&bytes);
        dirty_sectors.extend(start / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES));
        cached.modified = device.touch(file)?;
        Ok(bytes.len())
    })
}

pub(crate) fn set_len(file: &File, length: u64) -> io::Result<()> {
    let real = || system::set_len(file, length);
    with_file(file, real, |device, inode| {
        device.check_alive()?;
        real()?;
        inode.cached.bytes.resize(length as usize, 0);
        inode.reserved_bytes = 0;
        device.touch(file).map(|now| inode.cached.modified = now)
    })
}

pub(crate) fn reserve(file: &File, position: u64, length: u64) -> io::Result<()> {
    let real = || system::reserve(file, position, length);
    with_file(file, real, |device, Inode { cached, reserved_bytes, .. }| {
        device.check_alive()?;
        let end = (position + length) as usize;
        if let Some(free_bytes) = &mut device.faults.free_bytes {
            let needed_bytes = end.saturating_sub(cached.bytes.len().max(*reserved_bytes));
            *free_bytes = free_bytes.checked_sub(needed_bytes).ok_or(io::ErrorKind::StorageFull)?;
        }
        *reserved_bytes = end.max(*reserved_bytes);
        Ok(())
    })
}

pub(crate) fn sync_data(file: &File) -> io::Result<()> {
    with_file(file, || system::sync_data(file), |device, inode| device.sync_file(inode, false))
}

pub(crate) fn sync_all(file: &File) -> io::Result<()> {
    if has_disks()
        && file.metadata()?.is_dir()
        && let dir = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?
        && let Some(device) = device_at(&dir)
    {
        return device.borrow_mut().sync_directory(&dir);
    }
    with_file(file, || system::sync_all(file), |device, inode| device.sync_file(inode, true))
}

pub(crate) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    let change = |entries: &mut Entries| {
        let inode = entries.remove(from).expect("every file is tracked");
        inode.borrow_mut().extension = extension_of(to);
        entries.insert(to.into(), inode);
    };
    change_directory(from, || system::rename(from, to), change)
}

pub(crate) fn link(from: &Path, to: &Path) -> io::Result<()> {
    let change = |entries: &mut Entries| _ = entries.insert(to.into(), entries[from].clone());
    change_directory(from, || system::link(from, to), change)
}

pub(crate) fn remove(path: &Path) -> io::Result<()> {
    let bug = device_at(path).and_then(|device| device.borrow().bug);
    if matches!(bug, Some(Bug::SkipsRemovalOf(skipped)) if skipped == extension_of(path)) {
        return Ok(());
    }
    change_directory(path, || system::remove(path), |entries| _ = entries.remove(path))
}

pub(crate) fn open_uncached(path: &Path) -> io::Result<File> {
    if device_at(path).is_some() { File::open(path) } else { system::open_uncached(path) }
}
