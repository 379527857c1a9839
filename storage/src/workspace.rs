//! What the logs of one thread share, so that an idle log holds no descriptor and no buffer.

use crate::files::OpenFiles;
use crate::staging::Staging;

/// One per thread, passed to every call that may touch a file.
pub struct Workspace {
    pub(crate) files: OpenFiles,
    pub(crate) staging: Staging,
}

impl Workspace {
    /// Keeps at most `max_open_files` descriptors open, and twice as many mappings. A
    /// [`FileRange`](crate::FileRange) that is still held keeps its file open beyond that.
    pub fn new(max_open_files: usize) -> Self {
        Self::with_max_mappings(max_open_files, 2 * max_open_files)
    }

    /// Like [`new`](Self::new), with another bound on the mappings.
    pub fn with_max_mappings(max_open_files: usize, max_mappings: usize) -> Self {
        Self { files: OpenFiles::new(max_open_files, max_mappings), staging: Staging::default() }
    }

    /// Closes the files and unmaps the indexes that were not used since the last call. Called every
    /// few seconds, it makes resident memory follow what is being read.
    pub fn release_idle(&mut self) {
        self.files.release_idle();
        self.staging.shrink();
    }
}
