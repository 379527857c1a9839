//! Long polls. A fetch that found too little leaves one [`DelayedFetch`] on each of its partitions, on
//! whichever shards they are, and the append that completes its minimum wakes it.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};

use super::mailbox::{Answer, Reply};

/// One waiting fetch.
pub struct DelayedFetch {
    missing_bytes: AtomicI64,
    /// Locked by the one call that ends the wait, and by clean-ups; never by a plain append.
    waiter: Mutex<Option<Reply<()>>>,
}

impl DelayedFetch {
    /// The answer comes once `min_bytes` have been counted, or a partition has something to report.
    pub fn new(min_bytes: usize) -> (Arc<Self>, Answer<()>) {
        let (reply, answer) = Reply::new();
        let missing_bytes = AtomicI64::new(min_bytes as i64);
        (Arc::new(Self { missing_bytes, waiter: Mutex::new(Some(reply)) }), answer)
    }

    /// Counts bytes that the fetch could return, and says whether it still lacks some.
    pub(super) fn count(&self, bytes: u64) -> bool {
        let bytes = bytes.min(i32::MAX as u64) as i64;
        let still_missing = self.missing_bytes.fetch_sub(bytes, Ordering::Relaxed) > bytes;
        if !still_missing {
            self.wake();
        }
        still_missing
    }

    fn wake(&self) {
        if let Some(reply) = self.waiter.lock().expect("never poisoned").take() {
            reply.send(());
        }
    }

    fn is_waiting(&self) -> bool {
        let waiter = self.waiter.lock().expect("never poisoned");
        waiter.as_ref().is_some_and(|reply| !reply.is_abandoned())
    }
}

/// The delayed fetches on one partition. A fetch that ends tells nobody: it is removed when the
/// list would otherwise grow, which keeps the list within a small multiple of the live ones.
#[derive(Default)]
pub(super) struct Watchers(Vec<Arc<DelayedFetch>>);

impl Watchers {
    pub(super) fn add(&mut self, delayed: &Arc<DelayedFetch>) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|delayed| delayed.is_waiting());
            self.0.reserve(self.0.len());
        }
        self.0.push(delayed.clone());
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// More bytes can be read from the partition.
    pub(super) fn grown_by(&mut self, bytes: u64) {
        self.0.retain(|delayed| delayed.count(bytes));
    }

    /// The partition has gone, or has failed.
    pub(super) fn wake_all(&mut self) {
        self.0.drain(..).for_each(|delayed| delayed.wake());
    }
}
