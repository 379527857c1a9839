//! The disk of the model test, in the place of [`crate::disk::system`]. Real files play the page
//! cache, and this module tracks what has reached the platter. A power cut keeps any subset of the
//! unsynced sectors, any length between a file's synced and current ones, and any prefix of the
//! directory's unsynced changes. As on Linux, a failed sync gives up on the sectors it was to write.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, IoSlice};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::disk::{SECTOR_BYTES, system};

/// A mistake that the log might have made, planted to show that the model would notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Bug {
    SkipsSyncOf(&'static str),
    SkipsDirectorySync,
    IgnoresFailedSync,
}

#[derive(Default)]
pub(super) struct Faults {
    /// The process dies during the operation after this many.
    pub(super) dies_after: Option<u32>,
    pub(super) is_dead: bool,
    pub(super) free_bytes: Option<usize>,
    pub(super) next_sync_fails: bool,
}

struct Inode {
    /// Keeps the inode's number from being used again.
    handle: File,
    name: String,
    synced: Vec<u8>,
    synced_time: SystemTime,
    dirty_sectors: BTreeSet<usize>,
}

/// Names and the inodes, numbered in order of creation, that they stand for.
type Entries = BTreeMap<String, usize>;

struct Disk {
    dir: PathBuf,
    random: fastrand::Rng,
    bug: Option<Bug>,
    faults: Faults,
    inodes: Vec<Inode>,
    /// The directory as synced, and after each change since.
    history: Vec<Entries>,
    /// Modification times come from a counter, so that a seed replays exactly.
    clock: SystemTime,
}

thread_local!(static DISK: RefCell<Option<Disk>> = const { RefCell::new(None) });

fn with<T>(work: impl FnOnce(&mut Disk) -> T) -> T {
    DISK.with_borrow_mut(|disk| work(disk.as_mut().expect("the test has mounted a disk")))
}

/// Puts the empty directory `dir` on a simulated disk, for this thread.
pub(super) fn mount(dir: &Path, seed: u64, bug: Option<Bug>) {
    DISK.set(Some(Disk {
        dir: dir.to_owned(),
        random: fastrand::Rng::with_seed(seed),
        bug,
        faults: Faults::default(),
        inodes: Vec::new(),
        history: vec![Entries::new()],
        clock: UNIX_EPOCH + Duration::from_secs(1),
    }));
}

pub(super) fn faults<T>(work: impl FnOnce(&mut Faults) -> T) -> T {
    with(|disk| work(&mut disk.faults))
}

pub(super) fn cut_power() {
    with(|disk| {
        let entries = disk.history.swap_remove(disk.random.usize(..disk.history.len()));
        for entry in fs::read_dir(&disk.dir).unwrap() {
            fs::remove_file(entry.unwrap().path()).unwrap();
        }
        let (inodes, mut survivors) = (std::mem::take(&mut disk.inodes), Entries::new());
        for (name, number) in entries {
            let (synced, synced_time) = inodes[number].after_power_cut(&mut disk.random);
            let handle = system::create(&disk.dir.join(&name)).unwrap();
            handle.write_all_at(&synced, 0).unwrap();
            handle.set_modified(synced_time).unwrap();
            survivors.insert(name.clone(), disk.inodes.len());
            let dirty_sectors = BTreeSet::new();
            disk.inodes.push(Inode { handle, name, synced, synced_time, dirty_sectors });
        }
        disk.history = vec![survivors];
    });
}

impl Inode {
    fn cached(&self) -> (Vec<u8>, SystemTime) {
        let metadata = self.handle.metadata().unwrap();
        let mut bytes = vec![0; metadata.len() as usize];
        self.handle.read_exact_at(&mut bytes, 0).unwrap();
        (bytes, metadata.modified().unwrap())
    }

    /// The synced bytes, with the dirty sectors that `is_written` picks.
    fn merged(&self, cached: &[u8], mut is_written: impl FnMut() -> bool) -> Vec<u8> {
        let mut bytes = self.synced.clone();
        bytes.resize(bytes.len().max(cached.len()), 0);
        for sector in self.dirty_sectors.iter().filter(|_| is_written()) {
            let [start, end] = [*sector, sector + 1].map(|n| cached.len().min(n * SECTOR_BYTES));
            bytes[start..end].copy_from_slice(&cached[start..end]);
        }
        bytes
    }

    fn after_power_cut(&self, random: &mut fastrand::Rng) -> (Vec<u8>, SystemTime) {
        let (cached, cached_time) = self.cached();
        let written_percent = random.choice([0, 50, 95, 100, 100]).unwrap();
        let mut bytes = self.merged(&cached, || random.u8(..100) < written_percent);
        let between = random.usize(self.synced.len().min(cached.len())..=cached.len());
        bytes.truncate(random.choice([self.synced.len(), between, cached.len()]).unwrap());
        (bytes, if random.bool() { self.synced_time } else { cached_time })
    }
}

impl Disk {
    fn check_alive(&mut self) -> io::Result<()> {
        self.faults.is_dead |= self.faults.dies_after == Some(0);
        self.faults.dies_after = self.faults.dies_after.map(|count| count.saturating_sub(1));
        if self.faults.is_dead { Err(io::Error::other("the process is dead")) } else { Ok(()) }
    }

    fn inode(&mut self, file: &File) -> &mut Inode {
        let number = |file: &File| file.metadata().unwrap().ino();
        let wanted = number(file);
        self.inodes.iter_mut().rfind(|inode| number(&inode.handle) == wanted).unwrap()
    }

    fn touch(&mut self, file: &File) -> io::Result<()> {
        self.clock += Duration::from_nanos(1);
        file.set_modified(self.clock)
    }

    fn change_entries(&mut self, change: impl FnOnce(&mut Entries)) {
        let mut entries = self.history.last().unwrap().clone();
        change(&mut entries);
        self.history.push(entries);
    }

    fn sync(&mut self, file: &File, with_time: bool) -> io::Result<()> {
        self.check_alive()?;
        let (bug, fails) = (self.bug, std::mem::take(&mut self.faults.next_sync_fails));
        if fails {
            // A process that dies before it can tell anybody of the failure is beyond help.
            self.faults.dies_after = self.faults.dies_after.map(|count| count + 1);
        }
        let metadata = file.metadata()?;
        if metadata.is_file() {
            let inode = self.inode(file);
            let extension = inode.name.split_once('.').unwrap().1;
            if matches!(bug, Some(Bug::SkipsSyncOf(skipped)) if skipped == extension) {
                return Ok(());
            }
            if !fails {
                let (cached, time) = inode.cached();
                inode.synced = inode.merged(&cached, || true);
                inode.synced.truncate(cached.len());
                inode.synced_time = if with_time { time } else { inode.synced_time };
            }
            inode.dirty_sectors.clear();
        } else if metadata.ino() == self.dir.metadata()?.ino()
            && !fails
            && bug != Some(Bug::SkipsDirectorySync)
        {
            self.history.drain(..self.history.len() - 1);
        }
        if fails && bug != Some(Bug::IgnoresFailedSync) {
            return Err(io::Error::other("the sync failed"));
        }
        Ok(())
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap().to_str().unwrap().to_owned()
}

pub(crate) fn create(path: &Path) -> io::Result<File> {
    with(|disk| {
        if path.exists() {
            return system::create(path);
        }
        disk.check_alive()?;
        let (file, number) = (system::create(path)?, disk.inodes.len());
        disk.touch(&file)?;
        disk.inodes.push(Inode {
            handle: file.try_clone()?,
            name: name_of(path),
            synced: Vec::new(),
            synced_time: disk.clock,
            dirty_sectors: BTreeSet::new(),
        });
        disk.change_entries(|entries| _ = entries.insert(name_of(path), number));
        Ok(file)
    })
}

pub(crate) fn write_at(file: &File, slices: &[IoSlice<'_>], position: u64) -> io::Result<usize> {
    with(|disk| {
        disk.check_alive()?;
        let mut length = slices.iter().map(|slice| slice.len()).sum();
        if disk.faults.dies_after == Some(0) {
            length = disk.random.usize(1..=length);
        }
        let overwritten = (file.metadata()?.len().saturating_sub(position) as usize).min(length);
        if let Some(free_bytes) = &mut disk.faults.free_bytes {
            length = length.min(overwritten + *free_bytes);
            *free_bytes -= length - overwritten;
        }
        if length == 0 {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let mut allowed = length;
        let shortened = slices.iter().map(|slice| {
            let taken = slice.len().min(allowed);
            allowed -= taken;
            IoSlice::new(&slice[..taken])
        });
        let written = system::write_at(file, &shortened.collect::<Vec<_>>(), position)?;
        let (start, end) = (position as usize, position as usize + written);
        disk.inode(file).dirty_sectors.extend(start / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES));
        disk.touch(file).map(|()| written)
    })
}

pub(crate) fn set_len(file: &File, length: u64) -> io::Result<()> {
    with(|disk| {
        disk.check_alive()?;
        system::set_len(file, length)?;
        disk.touch(file)
    })
}

pub(crate) fn sync_data(file: &File) -> io::Result<()> {
    with(|disk| disk.sync(file, false))
}

pub(crate) fn sync_all(file: &File) -> io::Result<()> {
    with(|disk| disk.sync(file, true))
}

pub(crate) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    with(|disk| {
        disk.check_alive()?;
        system::rename(from, to)?;
        let number = disk.history.last().unwrap()[&name_of(from)];
        disk.inodes[number].name = name_of(to);
        disk.change_entries(|entries| {
            entries.remove(&name_of(from));
            entries.insert(name_of(to), number);
        });
        Ok(())
    })
}

pub(crate) fn remove(path: &Path) -> io::Result<()> {
    with(|disk| {
        disk.check_alive()?;
        system::remove(path)?;
        disk.change_entries(|entries| _ = entries.remove(&name_of(path)));
        Ok(())
    })
}

pub(crate) fn open_uncached(path: &Path) -> io::Result<File> {
    File::open(path)
}
