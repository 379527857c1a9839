//! A partition's directory and the files in it. Every access to the disk passes through here, so
//! that each error names its file, a failed sync is remembered in one place, and a thread that must
//! not hang has its [`proxy`] make the call.

mod fault;
mod mapping;
mod name;
mod open_file;
pub(crate) mod proxy;
#[cfg(any(test, feature = "simulated-disk"))]
pub mod simulated;
mod system;

use std::fs::{self, File, Metadata};
use std::io::{self, IoSlice};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock, Weak};

use nix::sys::statvfs::fstatvfs;
use ringlog_protocol::Offset;

use crate::error::{Damage, Error, Result};

pub(crate) use self::mapping::Mapping;
pub(crate) use self::name::Name;
pub use self::open_file::OpenFile;
use self::proxy::{Proxy, Stalled};
#[cfg(any(test, feature = "simulated-disk"))]
use self::simulated as calls;
#[cfg(not(any(test, feature = "simulated-disk")))]
use self::system as calls;

/// Large enough to make the system calls cheap, small enough to stay in the processor's cache.
pub(crate) const CHUNK_BYTES: usize = 256 << 10;

/// The least that a disk writes or fails to write. The model test's is smaller than a batch, so that batches are torn
/// in the middle too.
pub(crate) const SECTOR_BYTES: usize = if cfg!(test) { 48 } else { 512 };

/// The least that is read or written through the page cache. Reads that go past that have their buffer, position and
/// length at multiples of this.
pub(crate) const PAGE_BYTES: usize = 4096;

/// A directory, shared by its log and that log's jobs.
#[derive(Clone)]
pub(crate) struct Dir(Arc<Shared>);

struct Shared {
    path: PathBuf,
    /// Set when the log is dropped. A topic of the same name may then take the path, and a job
    /// that is still running must not touch that topic's files.
    retired: AtomicBool,
    /// Held for reading during each call by name, so that retiring can wait for those.
    calls_by_name: RwLock<()>,
    /// The kernel reports a lost write to one sync only. Syncs therefore take turns, and the one
    /// that hears of it sets `poisoned` before the next can claim success.
    sync_turn: Mutex<()>,
    poisoned: AtomicBool,
}

impl Dir {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self(Arc::new(Shared {
            path,
            retired: AtomicBool::new(false),
            calls_by_name: RwLock::new(()),
            sync_turn: Mutex::new(()),
            poisoned: AtomicBool::new(false),
        }))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0.path
    }

    pub(crate) fn path_of(&self, name: Name) -> PathBuf {
        self.0.path.join(name.to_string())
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn retire(&self) {
        self.0.retired.store(true, Ordering::SeqCst);
        if self.0.calls_by_name.try_write().is_err() {
            let dir = self.clone();
            self.insist(move || drop(dir.0.calls_by_name.write()));
        }
    }

    #[inline]
    fn proxy(&self) -> Option<Arc<Proxy>> {
        proxy::of(&self.0.path)
    }

    /// Fails if this thread's calls would be refused, because the disk does not answer.
    #[inline]
    pub(crate) fn check_stall(&self) -> Result<()> {
        match self.proxy().is_some_and(|proxy| proxy.stalls().is_stalled()) {
            true => Err(Error::stalled(&self.0.path)),
            false => Ok(()),
        }
    }

    /// Makes a call that may wait for the disk. After one that was abandoned, the state of the files is unknown.
    fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let Some(proxy) = self.proxy() else { return call() };
        let outcome = proxy.call(call);
        if matches!(outcome, Err(Stalled::Abandoned)) {
            self.poison();
        }
        outcome?
    }

    /// Does what may wait for the disk and cannot be left out, now or once the disk answers again.
    fn insist(&self, work: impl FnOnce() + Send + 'static) {
        match self.proxy() {
            Some(proxy) => drop(proxy.insist(work)),
            None => work(),
        }
    }

    pub(crate) fn poison(&self) {
        self.0.poisoned.store(true, Ordering::Relaxed);
    }

    pub(crate) fn check_poison(&self) -> Result<()> {
        if self.0.poisoned.load(Ordering::Relaxed) {
            return Err(Error::Poisoned { dir: self.0.path.clone() });
        }
        Ok(())
    }

    fn by_path<T: Send + 'static>(
        &self,
        action: &'static str,
        path: PathBuf,
        call: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (dir, own_path) = (self.clone(), path.clone());
        let unless_retired = self.call(move || {
            let _calling = dir.0.calls_by_name.read().unwrap_or_else(PoisonError::into_inner);
            (!dir.0.retired.load(Ordering::SeqCst)).then(|| call(&own_path)).transpose()
        });
        unless_retired.map_err(|source| Error::Io { action, path, source })?.ok_or(Error::Cancelled)
    }

    /// Creates the directory unless it exists.
    pub(crate) fn make(&self) -> Result<()> {
        self.by_path("create", self.0.path.clone(), |path| fs::create_dir_all(path))
    }

    /// The files that a log manages, sorted by kind and then by offset.
    pub(crate) fn list(&self) -> Result<Vec<Name>> {
        self.by_path("list", self.0.path.clone(), |path| {
            let mut names = Vec::new();
            for entry in fs::read_dir(path)? {
                names.extend(entry?.file_name().to_str().and_then(Name::parse));
            }
            names.sort_unstable();
            Ok(names)
        })
    }

    fn file(&self, name: Name, file: File) -> DiskFile {
        DiskFile { file: Arc::new(OpenFile::new(file, self.clone())), name, is_uncached: false }
    }

    /// Opens a file for reading.
    pub(crate) fn open(&self, name: Name) -> Result<DiskFile> {
        let file = self.by_path("open", self.path_of(name), |path| File::open(path))?;
        Ok(self.file(name, file))
    }

    /// Opens a file for reading what the disk itself holds.
    pub(crate) fn open_uncached(&self, name: Name) -> Result<DiskFile> {
        let file = self.by_path("open", self.path_of(name), calls::open_uncached)?;
        Ok(DiskFile { is_uncached: true, ..self.file(name, file) })
    }

    pub(crate) fn open_writable(&self, name: Name) -> Result<DiskFile> {
        let open = |path: &Path| File::options().read(true).write(true).open(path);
        Ok(self.file(name, self.by_path("open", self.path_of(name), open)?))
    }

    pub(crate) fn open_or_create(&self, name: Name) -> Result<DiskFile> {
        Ok(self.file(name, self.by_path("create", self.path_of(name), calls::create)?))
    }

    /// Creates an empty file, discarding the contents of any with that name.
    pub(crate) fn create(&self, name: Name) -> Result<DiskFile> {
        let file = self.open_or_create(name)?;
        if file.len()? > 0 {
            file.set_len(0)?;
        }
        Ok(file)
    }

    /// The whole of a small file, or `None` if there is none or it has more than `max_bytes`.
    pub(crate) fn read(&self, name: Name, max_bytes: u64) -> Result<Option<Vec<u8>>> {
        let Some(file) = if_found(self.open(name))? else { return Ok(None) };
        let length = file.len()?;
        if length > max_bytes {
            return Ok(None);
        }
        let mut contents = vec![0; length as usize];
        file.read_at(&mut contents, 0)?;
        Ok(Some(contents))
    }

    pub(crate) fn rename(&self, from: Name, to: Name) -> Result<()> {
        let to = self.path_of(to);
        self.by_path("rename", self.path_of(from), move |from| calls::rename(from, &to))
    }

    /// Gives a file a second name, in the place of any that has it.
    pub(crate) fn link(&self, from: Name, to: Name) -> Result<()> {
        self.remove(to)?;
        let to = self.path_of(to);
        self.by_path("link", self.path_of(from), move |from| calls::link(from, &to))
    }

    /// Removes the file if it exists.
    pub(crate) fn remove(&self, name: Name) -> Result<()> {
        // Freeing a large file's blocks is slow. Holding it open puts that off until the lock in
        // `by_path` has been released.
        let _held = self.open(name);
        if_found(self.by_path("remove", self.path_of(name), calls::remove)).map(drop)
    }

    pub(crate) fn remove_segment(&self, base_offset: Offset) -> Result<()> {
        self.remove(Name::AbortIndex(base_offset))?;
        Name::of_segment(base_offset).into_iter().try_for_each(|name| self.remove(name))
    }

    /// Makes the creations, renames and removals so far durable.
    pub(crate) fn sync(&self) -> Result<()> {
        self.sync_directory(self.0.path.clone())
    }

    /// Makes the directory's own existence durable.
    pub(crate) fn sync_parent(&self) -> Result<()> {
        self.sync_directory(self.0.path.join(".."))
    }

    fn sync_directory(&self, path: PathBuf) -> Result<()> {
        let directory = self.by_path("open", path.clone(), |path| File::open(path))?;
        let failed = move |source| Error::Io { action: "sync", path, source };
        let (dir, failed_there) = (self.clone(), failed.clone());
        // Waiting for the turn is waiting for the disk too.
        let sync =
            move || Ok(dir.sync_or_poison(|| calls::sync_all(&directory).map_err(failed_there)));
        self.call(sync).map_err(failed)?
    }

    /// Runs a sync of something that cannot be written again if the kernel has lost it.
    pub(crate) fn sync_or_poison(&self, sync: impl FnOnce() -> Result<()>) -> Result<()> {
        let _turn = self.0.sync_turn.lock().unwrap_or_else(PoisonError::into_inner);
        self.check_poison()?;
        sync().inspect_err(|_| {
            self.poison();
            let _ = self.open_or_create(Name::SyncFailed);
        })
    }
}

pub(crate) fn if_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}

/// An open file that knows its name.
#[derive(Clone)]
pub(crate) struct DiskFile {
    file: Arc<OpenFile>,
    name: Name,
    is_uncached: bool,
}

impl DiskFile {
    /// A file that is still open, and has this name.
    pub(crate) fn revive(file: &Weak<OpenFile>, name: Name) -> Option<Self> {
        Some(Self { file: file.upgrade()?, name, is_uncached: false })
    }

    pub(crate) fn as_std(&self) -> &File {
        &self.file
    }

    pub(crate) fn shared(&self) -> Arc<OpenFile> {
        Arc::clone(&self.file)
    }

    #[inline]
    pub(crate) fn is(&self, other: &Weak<OpenFile>) -> bool {
        Arc::as_ptr(&self.file) == other.as_ptr()
    }

    pub(crate) fn is_uncached(&self) -> bool {
        self.is_uncached
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.file.dir.path_of(self.name)
    }

    #[cold]
    fn error(&self, action: &'static str, source: io::Error) -> Error {
        Error::Io { action, path: self.path(), source }
    }

    fn call<T: Send + 'static>(
        &self,
        action: &'static str,
        call: impl FnOnce(&File) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let file = self.shared();
        self.file.dir.call(move || call(&file)).map_err(|source| self.error(action, source))
    }

    fn metadata(&self) -> Result<Metadata> {
        self.call("examine", File::metadata)
    }

    pub(crate) fn len(&self) -> Result<u64> {
        Ok(self.metadata()?.len())
    }

    /// When the file was last written, in nanoseconds since the Unix epoch.
    pub(crate) fn modified_ns(&self) -> Result<i64> {
        let metadata = self.metadata()?;
        Ok(metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec()))
    }

    pub(crate) fn read_at(&self, buffer: &mut [u8], position: u64) -> Result<()> {
        if self.file.dir.proxy().is_some() {
            if self.is_uncached || !self.file.read_if_cached(buffer, position) {
                let (file, mut bytes) = (self.clone(), vec![0; buffer.len()]);
                let read = move |_: &File| Ok(file.read_at(&mut bytes, position).map(|()| bytes));
                buffer.copy_from_slice(&self.call("read", read)??);
            }
            return Ok(());
        }
        let read = match self.is_uncached {
            true => self.read_aligned(buffer, position),
            false => self.file.read_exact_at(buffer, position),
        };
        read.map_err(|source| self.error("read", source))
    }

    /// Like [`read_at`](Self::read_at) from the start of a page, with zeros for the pages that cannot be read. Says whether
    /// there are none.
    pub(crate) fn read_around_bad_pages(&self, buffer: &mut [u8], position: u64) -> Result<bool> {
        match self.read_at(buffer, position) {
            Err(error) if error.is_unreadable() && buffer.len() <= PAGE_BYTES => buffer.fill(0),
            Err(error) if error.is_unreadable() => {
                let mut pages = buffer.chunks_mut(PAGE_BYTES).zip((position..).step_by(PAGE_BYTES));
                return pages.try_fold(true, |is_whole, (page, position)| {
                    Ok(self.read_around_bad_pages(page, position)? && is_whole)
                });
            }
            read => return read.map(|()| true),
        }
        Ok(false)
    }

    fn read_aligned(&self, buffer: &mut [u8], position: u64) -> io::Result<()> {
        let skipped = position as usize % PAGE_BYTES;
        let wanted = skipped..skipped + buffer.len();
        let length = wanted.end.next_multiple_of(PAGE_BYTES);
        let mut space = vec![0_u8; length + PAGE_BYTES];
        let start = space.as_ptr().align_offset(PAGE_BYTES);
        let aligned = &mut space[start..start + length];
        let count = self.file.read_at(aligned, position - skipped as u64)?;
        buffer.copy_from_slice(aligned[..count].get(wanted).ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    /// Fails unless the first `length` bytes of this index of the segment at `base_offset` have `checksum`.
    pub(crate) fn verify(&self, length: u64, checksum: u32, base_offset: Offset) -> Result<()> {
        let (mut buffer, mut found) = (vec![0; CHUNK_BYTES.min(length as usize)], 0);
        for start in (0..length).step_by(CHUNK_BYTES) {
            let chunk = &mut buffer[..CHUNK_BYTES.min((length - start) as usize)];
            self.read_at(chunk, start)?;
            found = crc32c::crc32c_append(found, chunk);
        }
        if found == checksum {
            return Ok(());
        }
        let reason = "the index is not as it was written".to_owned();
        Err(Error::Damaged(Damage { file: self.path(), position: 0, offset: base_offset, reason }))
    }

    pub(crate) fn write_at(&self, bytes: &[u8], position: u64) -> Result<()> {
        self.write_slices_at(&mut [IoSlice::new(bytes)], position)
    }

    pub(crate) fn write_slices_at(
        &self,
        mut slices: &mut [IoSlice<'_>],
        mut position: u64,
    ) -> Result<()> {
        if self.file.dir.proxy().is_some() {
            // An abandoned write outlives what it borrows, so it gets a copy.
            let mut bytes = Vec::with_capacity(slices.iter().map(|slice| slice.len()).sum());
            slices.iter().for_each(|slice| bytes.extend_from_slice(slice));
            return self.call("write", move |file| file.write_all_at(&bytes, position));
        }
        IoSlice::advance_slices(&mut slices, 0);
        while !slices.is_empty() {
            match calls::write_at(&self.file, slices, position) {
                Ok(0) => return Err(self.error("write", io::ErrorKind::WriteZero.into())),
                Ok(written) => {
                    position += written as u64;
                    IoSlice::advance_slices(&mut slices, written);
                }
                Err(source) if source.kind() == io::ErrorKind::Interrupted => {}
                Err(source) => return Err(self.error("write", source)),
            }
        }
        Ok(())
    }

    /// Copies a range of `source` to `position` in this file.
    pub(crate) fn copy_from(
        &self,
        source: &Self,
        range: std::ops::Range<u64>,
        position: u64,
    ) -> Result<()> {
        let mut buffer = vec![0; CHUNK_BYTES.min((range.end - range.start) as usize)];
        for start in range.clone().step_by(CHUNK_BYTES) {
            let chunk = &mut buffer[..CHUNK_BYTES.min((range.end - start) as usize)];
            source.read_at(chunk, start)?;
            self.write_at(chunk, position + (start - range.start))?;
        }
        Ok(())
    }

    /// Also gives back any space reserved beyond `length`.
    pub(crate) fn set_len(&self, length: u64) -> Result<()> {
        self.call("truncate", move |file| calls::set_len(file, length))
    }

    /// Reserves blocks without changing the file's length, and says whether writes there can count on space. On a file
    /// system that reserves nothing they have to.
    pub(crate) fn reserve(&self, position: u64, length: u64) -> bool {
        match self.call("extend", move |file| calls::reserve(file, position, length)) {
            Err(Error::Io { source, .. }) => source.kind() == io::ErrorKind::Unsupported,
            reserved => reserved.is_ok(),
        }
    }

    /// Fails as a full disk does, unless the file system has this much space.
    pub(crate) fn require_free_bytes(&self, bytes: u64) -> Result<()> {
        self.call("extend", move |file| {
            let found = fstatvfs(file)?;
            let free_bytes = found.blocks_available().saturating_mul(found.fragment_size());
            let is_short = found.blocks() > 0 && free_bytes < bytes;
            if is_short { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
        })
    }

    pub(crate) fn sync_data(&self) -> Result<()> {
        self.call("sync", calls::sync_data)
    }

    /// Syncs the modification time too.
    pub(crate) fn sync_all(&self) -> Result<()> {
        self.call("sync", calls::sync_all)
    }

    pub(crate) fn map(&self, length: usize) -> Result<Mapping> {
        self.call("map", move |file| Mapping::new(file, length))
    }
}
