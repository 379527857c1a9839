//! Counts of things that should be rare, for the metrics. They happen on any thread and in any layer, and never to a
//! request that goes well, so unlike the shards' meters they are shared by the whole process.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Copy)]
pub enum ErrorCounter {
    /// A login or a TLS handshake has failed.
    FailedAuthentication,
    /// The ACLs have refused an operation.
    Denial,
    /// A client is being held back by a quota.
    Throttling,
    /// A connection was beyond a limit on their number.
    RefusedConnection,
    /// A connection was closed for what it sent.
    DroppedConnection,
    /// A log has turned out to be damaged or short.
    Damage,
    /// A write or a sync of a log has failed.
    StorageError,
}

/// One for each kind, up to the last.
static COUNTS: [AtomicU64; ErrorCounter::StorageError as usize + 1] =
    [const { AtomicU64::new(0) }; _];

impl ErrorCounter {
    #[cold]
    pub fn increment(self) {
        COUNTS[self as usize].fetch_add(1, Relaxed);
    }

    pub fn total(self) -> u64 {
        COUNTS[self as usize].load(Relaxed)
    }
}
