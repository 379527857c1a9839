//! What the logs of one thread share, so that an idle log holds no descriptor and no buffer.

use crate::files::{Allowance, OpenFiles};
use crate::segment::RecentWrites;
use crate::staging::Staging;

/// One per thread, passed to every call that may touch a file.
pub struct Workspace {
    pub(crate) files: OpenFiles,
    pub(crate) staging: Staging,
    pub(crate) recent_writes: RecentWrites,
}

impl Workspace {
    /// Keeps at most `max_open_files` descriptors open, and twice as many mappings. A
    /// [`FileRange`](crate::FileRange) that is still held keeps its file open beyond that.
    pub fn new(max_open_files: usize) -> Self {
        Self::around(OpenFiles::new(max_open_files, 2 * max_open_files))
    }

    /// Like [`new`](Self::new), with bounds that may change.
    pub fn within(open_files: Allowance, mappings: Allowance) -> Self {
        Self::around(OpenFiles::within(open_files, mappings))
    }

    fn around(files: OpenFiles) -> Self {
        Self { files, staging: Staging::default(), recent_writes: RecentWrites::default() }
    }

    /// Closes the files and unmaps the indexes that were not used since the last call. Called every
    /// few seconds, it makes resident memory follow what is being read.
    pub fn release_idle(&mut self) {
        self.files.release_idle();
        self.staging.shrink();
        self.recent_writes.release_idle();
    }
}
