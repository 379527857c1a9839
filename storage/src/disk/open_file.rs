//! A descriptor that a log shares with the responses that are being sent from it.

use std::fs::File;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use nix::errno::Errno;
use nix::libc;

use super::Dir;

pub struct OpenFile {
    /// `None` only while it is being dropped.
    file: Option<File>,
    pub(super) dir: Dir,
}

impl OpenFile {
    pub(super) fn new(file: File, dir: Dir) -> Self {
        Self { file: Some(file), dir }
    }

    /// The directory of the log that opened it.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Fills `buffer` from `position`, unless that would wait for the disk.
    pub fn read_if_cached(&self, buffer: &mut [u8], position: u64) -> bool {
        let slice = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        // SAFETY: `slice` describes `buffer`, which is writable and outlives the call.
        let count = unsafe {
            libc::preadv2(self.as_raw_fd(), &slice, 1, position as i64, libc::RWF_NOWAIT)
        };
        match Errno::result(count) {
            Ok(count) => count as usize == buffer.len(),
            // A file system that cannot tell, such as tmpfs, overlayfs or NFS, has to be trusted.
            Err(Errno::EOPNOTSUPP) => self.read_exact_at(buffer, position).is_ok(),
            Err(_) => false,
        }
    }
}

impl Deref for OpenFile {
    type Target = File;

    #[inline]
    fn deref(&self) -> &File {
        self.file.as_ref().expect("it has not been dropped")
    }
}

impl Drop for OpenFile {
    /// Closing the last descriptor of a deleted file writes to the disk.
    fn drop(&mut self) {
        let file = self.file.take();
        self.dir.insist(|| drop(file));
    }
}

impl std::fmt::Debug for OpenFile {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.file.fmt(formatter)
    }
}
