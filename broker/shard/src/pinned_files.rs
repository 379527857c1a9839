//! The files that a shard's unsent responses refer to. Such a file stays open after the cache has let go of it, so they
//! are counted, each once however many ranges lie in it. One that has been deleted is closed under its readers in the
//! end, since a client that has stopped reading would otherwise keep its space for good.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use nix::errno::Errno;
use nix::libc;
use ringlog_storage::OpenFile;

use super::shared_limit::Share;

/// Each range holds one.
pub(super) type Pin = Arc<()>;

pub(super) struct PinnedFiles {
    /// By the file's address, which its entry keeps from being used again. Some may have no ranges any more.
    files: HashMap<usize, Pinned>,
    share: Share,
}

struct Pinned {
    file: Weak<OpenFile>,
    pin: Pin,
    /// Since when nothing but ranges has kept it open.
    left_at: Option<Instant>,
}

impl PinnedFiles {
    pub(super) fn new(share: Share) -> Self {
        Self { files: HashMap::default(), share }
    }

    /// `None` if that would be one file too many.
    #[inline]
    pub(super) fn try_pin(&mut self, file: &Arc<OpenFile>) -> Option<Pin> {
        match self.files.get(&Arc::as_ptr(file).addr()) {
            Some(pinned) => Some(pinned.pin.clone()),
            None => self.share.resize(self.files.len() + 1).then(|| self.pin(file)),
        }
    }

    /// Pins the file whatever the limit.
    pub(super) fn pin(&mut self, file: &Arc<OpenFile>) -> Pin {
        let new = || Pinned { file: Arc::downgrade(file), pin: Pin::default(), left_at: None };
        self.files.entry(Arc::as_ptr(file).addr()).or_insert_with(new).pin.clone()
    }

    /// Stops counting the files whose ranges have all been sent.
    pub(super) fn forget_unused(&mut self) {
        self.files.retain(|_, pinned| Arc::strong_count(&pinned.pin) > 1);
        self.share.resize(self.files.len());
    }

    /// The files that nothing but ranges has kept open for `delay`.
    pub(super) fn overdue(&mut self, delay: Duration, now: Instant) -> Vec<Arc<OpenFile>> {
        self.forget_unused();
        let overdue = |pinned: &mut Pinned| {
            let is_left = pinned.file.strong_count() < Arc::strong_count(&pinned.pin);
            pinned.left_at = pinned.left_at.or(Some(now)).filter(|_| is_left);
            pinned.left_at.filter(|&at| now - at >= delay).and_then(|_| pinned.file.upgrade())
        };
        self.files.values_mut().filter_map(overdue).collect()
    }
}

/// If the file has been deleted, gives its space back, and makes whatever is still being sent from it fail. That may wait
/// for the disk.
pub(super) fn close_if_deleted(file: &OpenFile) -> io::Result<()> {
    if file.metadata()?.nlink() == 0 {
        let empty = File::open("/dev/null")?;
        // SAFETY: both descriptors are open. The second keeps its number and its owner, and only refers to another file.
        Errno::result(unsafe { libc::dup3(empty.as_raw_fd(), file.as_raw_fd(), libc::O_CLOEXEC) })?;
    }
    Ok(())
}
