//! How much a connection does before it lets the other tasks of its shard run. One with a single
//! small request never reaches either limit, and never reads the clock.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// What a turn may read. Each read counts as at least a quarter of it.
const READ_MAX_BYTES: usize = 256 * 1024;

/// For how long a turn may start requests, and after how many it looks at the clock.
const STARTING_MAX: Duration = Duration::from_micros(500);
const STARTS_PER_LOOK: usize = 4;

#[derive(Default)]
pub(super) struct Turn {
    read_bytes: Cell<usize>,
    starts: Cell<usize>,
    first_look: Cell<Option<Instant>>,
}

impl Turn {
    pub(super) fn begin(&self) {
        self.read_bytes.set(0);
        self.starts.set(0);
        self.first_look.set(None);
    }

    pub(super) fn may_read(&self) -> bool {
        self.read_bytes.get() < READ_MAX_BYTES
    }

    pub(super) fn note_read(&self, bytes: usize) {
        self.read_bytes.update(|read_bytes| read_bytes + bytes.max(READ_MAX_BYTES / 4));
    }

    /// Counts the start of a request, if there is time for one.
    pub(super) fn try_start(&self) -> bool {
        if self.starts.get() == STARTS_PER_LOOK {
            let now = Instant::now();
            let first_look = self.first_look.get().unwrap_or(now);
            if now - first_look > STARTING_MAX {
                return false;
            }
            self.first_look.set(Some(first_look));
            self.starts.set(0);
        }
        self.starts.update(|starts| starts + 1);
        true
    }
}
