//! Back-pressure: a shard's share of `queued.max.request.bytes`, spent by bytes that have been
//! received and not yet handled. What a frame merely declares costs nothing.
//!
//! Once it is spent, each connection may still hold a few bytes, so that heartbeats and fetches get
//! through, and one connection at a time may overdraw to finish its frame, so that half-received
//! frames cannot wait for each other for ever.

use std::cell::Cell;
use std::rc::Rc;

use ringlog_runtime::sync::Notify;

/// What a connection may hold even when the pool is used up.
const ALWAYS_ALLOWED_BYTES: usize = 4096;

/// The same for a follower, whose fetches are what lets writes with `acks=all` give their share
/// back. It is enough to name 30,000 partitions.
const FOLLOWER_ALLOWED_BYTES: usize = 1 << 20;

pub(super) struct MemoryPool {
    limit_bytes: usize,
    used_bytes: Cell<usize>,
    overdrawn: Cell<bool>,
    released: Notify,
}

impl MemoryPool {
    pub(super) fn new(limit_bytes: usize) -> Self {
        let (used_bytes, overdrawn, released) = Default::default();
        Self { limit_bytes, used_bytes, overdrawn, released }
    }

    pub(super) fn is_spent(&self) -> bool {
        self.used_bytes.get() >= self.limit_bytes
    }
}

/// One connection's use of the pool.
pub(super) struct MemoryAccount {
    pool: Rc<MemoryPool>,
    held_bytes: Cell<usize>,
    allowed_bytes: Cell<usize>,
    overdraws: Cell<bool>,
}

impl MemoryAccount {
    pub(super) fn new(pool: Rc<MemoryPool>) -> Self {
        let allowed_bytes = Cell::new(ALWAYS_ALLOWED_BYTES);
        Self { pool, held_bytes: Cell::new(0), allowed_bytes, overdraws: Cell::new(false) }
    }

    pub(super) fn allow_for_follower(&self) {
        self.allowed_bytes.set(FOLLOWER_ALLOWED_BYTES);
    }

    /// How many bytes the connection may read now, if any. Being allowed may take the overdraft.
    pub(super) fn allowance(&self) -> Option<usize> {
        if !self.pool.is_spent() || self.overdraws.get() {
            Some(usize::MAX)
        } else if !self.holds_much() {
            Some(self.allowed_bytes.get() - self.held_bytes.get())
        } else {
            self.overdraws.set(!self.pool.overdrawn.replace(true));
            self.overdraws.get().then_some(usize::MAX)
        }
    }

    /// Waits until [`allowance`](Self::allowance) is something.
    pub(super) async fn allowed(&self) {
        self.pool.released.until(|| self.allowance().is_some()).await;
    }

    pub(super) fn charge(&self, bytes: usize) {
        self.held_bytes.set(self.held_bytes.get() + bytes);
        self.pool.used_bytes.set(self.pool.used_bytes.get() + bytes);
    }

    /// Gives back all but `kept_bytes`, and the overdraft.
    pub(super) fn release_all_but(&self, kept_bytes: usize) {
        let freed = self.held_bytes.replace(kept_bytes) - kept_bytes;
        self.pool.used_bytes.set(self.pool.used_bytes.get() - freed);
        if self.overdraws.take() {
            self.pool.overdrawn.set(false);
        }
        self.pool.released.notify();
    }

    /// Whether the connection holds more than it is always allowed.
    pub(super) fn holds_much(&self) -> bool {
        self.held_bytes.get() >= self.allowed_bytes.get()
    }
}

impl Drop for MemoryAccount {
    fn drop(&mut self) {
        self.release_all_but(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_follower_is_read_while_the_writes_that_wait_for_it_hold_everything() {
        let pool = Rc::new(MemoryPool::new(100_000));
        let [producer, follower] = [(); 2].map(|()| MemoryAccount::new(pool.clone()));
        producer.charge(200_000);
        assert_eq!(producer.allowance(), Some(usize::MAX));
        follower.charge(50_000);
        assert_eq!(follower.allowance(), None);
        follower.allow_for_follower();
        assert_eq!(follower.allowance(), Some(FOLLOWER_ALLOWED_BYTES - 50_000));
    }

    #[test]
    fn a_spent_pool_admits_small_requests_and_one_large_frame() {
        let pool = Rc::new(MemoryPool::new(100_000));
        let [first, second, small] = [(); 3].map(|()| MemoryAccount::new(pool.clone()));
        first.charge(60_000);
        second.charge(60_000);
        assert_eq!(small.allowance(), Some(ALWAYS_ALLOWED_BYTES));
        assert_eq!(first.allowance(), Some(usize::MAX));
        assert_eq!(second.allowance(), None);

        second.charge(60_000);
        drop(first);
        assert!(pool.is_spent());
        assert_eq!(second.allowance(), Some(usize::MAX), "the overdraft passes on");

        second.release_all_but(10);
        assert_eq!(small.allowance(), Some(usize::MAX));
    }
}
