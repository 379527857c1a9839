//! A descriptor that a log shares with the responses that are being sent from it.

use std::fs::File;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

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
    pub fn read_if_cached(self: &Arc<Self>, buffer: &mut [u8], position: u64) -> bool {
        let slice = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        // SAFETY: `slice` describes `buffer`, which is writable and outlives the call.
        let count = unsafe {
            libc::preadv2(self.as_raw_fd(), &slice, 1, position as i64, libc::RWF_NOWAIT)
        };
        match Errno::result(count) {
            Ok(count) => count as usize == buffer.len(),
            Err(Errno::EOPNOTSUPP) => self.read_unless_stalled(buffer, position),
            Err(_) => false,
        }
    }

    /// For a file system that cannot tell what is cached, such as tmpfs, overlayfs or NFS.
    fn read_unless_stalled(self: &Arc<Self>, buffer: &mut [u8], position: u64) -> bool {
        if self.dir.proxy().is_none() {
            return self.read_exact_at(buffer, position).is_ok();
        }
        let (file, mut bytes) = (self.clone(), vec![0; buffer.len()]);
        let read = self.dir.call(move || file.read_exact_at(&mut bytes, position).map(|()| bytes));
        read.map(|bytes| buffer.copy_from_slice(&bytes)).is_ok()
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::proxy::{Proxy, Stalls, use_proxies};

    #[test]
    fn a_file_system_that_cannot_tell_what_is_cached_is_not_read_while_it_hangs() {
        let stalls = Stalls::new(|| None);
        use_proxies([Proxy::new("/disk".into(), stalls.clone())].into_iter());
        // Procfs is one of those.
        let file = File::open("/proc/version").unwrap();
        let (file, mut bytes) = (Arc::new(OpenFile::new(file, Dir::new("/disk/t".into()))), [0; 5]);
        assert!(file.read_if_cached(&mut bytes, 0));
        assert_eq!(&bytes, b"Linux");
        stalls.set_hung(true);
        assert!(!file.read_if_cached(&mut bytes, 0));
    }
}
