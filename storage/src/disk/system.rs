//! The system calls that change what is on disk, or tell it from the page cache. Tests put a disk that fails and loses power in
//! front of this module; other builds call straight through.

use std::fs::{self, File};
use std::io::{self, IoSlice};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use nix::fcntl::{FallocateFlags, fallocate};
use nix::libc;

/// Opens the file for reading and writing, creating it if need be.
pub(crate) fn create(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}

pub(crate) fn write_at(file: &File, slices: &[IoSlice<'_>], position: u64) -> io::Result<usize> {
    match slices {
        [only] => file.write_at(only, position),
        _ => Ok(nix::sys::uio::pwritev(file, slices, position as i64)?),
    }
}

pub(crate) fn set_len(file: &File, length: u64) -> io::Result<()> {
    file.set_len(length)
}

pub(crate) fn reserve(file: &File, position: u64, length: u64) -> io::Result<()> {
    Ok(fallocate(file, FallocateFlags::FALLOC_FL_KEEP_SIZE, position as i64, length as i64)?)
}

pub(crate) fn sync_data(file: &File) -> io::Result<()> {
    file.sync_data()
}

pub(crate) fn sync_all(file: &File) -> io::Result<()> {
    file.sync_all()
}

pub(crate) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)
}

pub(crate) fn link(from: &Path, to: &Path) -> io::Result<()> {
    fs::hard_link(from, to)
}

pub(crate) fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
}

/// Opens the file for reads that go past the page cache, where the file system has those.
pub(crate) fn open_uncached(path: &Path) -> io::Result<File> {
    match File::options().read(true).custom_flags(libc::O_DIRECT).open(path) {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => File::open(path),
        opened => opened,
    }
}
