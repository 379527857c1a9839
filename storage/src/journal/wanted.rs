//! The mark on a journal's file that logs should release it. A log may hold a file of any shard's journal, so the marks
//! are counted for the whole process, and while there is none nobody needs to look at the logs.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

static WANTED_FILES: AtomicUsize = AtomicUsize::new(0);

/// If not, [`Log::release_journal`](crate::Log::release_journal) has nothing to do for any log.
pub fn is_any_journal_file_wanted() -> bool {
    WANTED_FILES.load(Relaxed) > 0
}

/// Once set, it counts until it is dropped.
#[derive(Default)]
pub(super) struct Wanted(AtomicBool);

impl Wanted {
    pub(super) fn set(&self) {
        if !self.0.swap(true, Relaxed) {
            WANTED_FILES.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn is_set(&self) -> bool {
        self.0.load(Relaxed)
    }
}

impl Drop for Wanted {
    fn drop(&mut self) {
        if self.is_set() {
            WANTED_FILES.fetch_sub(1, Relaxed);
        }
    }
}
