//! What the logs of one thread share, so that an idle log holds no descriptor and no buffer.

use std::sync::Arc;

use crate::files::{Allowance, OpenFiles};
use crate::journal::Journal;
use crate::staging::Staging;
use crate::tail::TailMemory;

/// One per thread, passed to every call that may touch a file.
pub struct Workspace {
    pub(crate) shared: Shared,
    pub(crate) staging: Staging,
}

/// What a write uses, apart from the batches.
pub(crate) struct Shared {
    pub(crate) files: OpenFiles,
    pub(crate) journals: Vec<Journal>,
    pub(crate) tails: Arc<TailMemory>,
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
        let shared = Shared { files, journals: Vec::new(), tails: Arc::default() };
        Self { shared, staging: Staging::default() }
    }

    /// One for each data directory. The logs in any other write to their segments at once.
    #[inline]
    pub fn journals(&mut self) -> &mut Vec<Journal> {
        &mut self.shared.journals
    }

    /// The memory of the logs' tails. While there is any, they need [`write_behind`](crate::Log::write_behind).
    pub fn tail_bytes(&self) -> usize {
        self.shared.tails.bytes()
    }

    /// Closes the files and unmaps the indexes that were not used since the last call. Called every
    /// few seconds, it makes resident memory follow what is being read.
    pub fn release_idle(&mut self) {
        self.shared.files.release_idle();
        self.staging.shrink();
    }
}
