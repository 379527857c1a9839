//! Back-pressure: the node's `queued.max.request.bytes`, spent by bytes that have been received and
//! not yet answered. What a frame merely declares costs nothing.
//!
//! Frames that are still arriving may take only part of it, since their senders decide how long they
//! stay. The rest is for frames that the kernel holds in full, so slow senders delay none of those.
//!
//! Beyond that, each connection may still hold a few bytes, so that heartbeats and fetches get
//! through, and one connection at a time may overdraw to finish its frame, so that half-received
//! frames cannot wait for each other for ever.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// What a connection may hold even when the pool is used up.
const ALWAYS_ALLOWED_BYTES: usize = 4096;

/// The same for a follower, whose fetches are what lets writes with `acks=all` give their share
/// back. It is enough to name 30,000 partitions.
const FOLLOWER_ALLOWED_BYTES: usize = 1 << 20;

/// All shards together leave at most one part in this many of the limit unreported, in each total.
const UNREPORTED_ONE_IN: usize = 16;

/// The node's totals. Shards read them for each request, and write them only after large changes.
#[repr(align(128))]
pub struct MemoryPool {
    limit_bytes: usize,
    /// By how much a shard's use must change before it reports that.
    step_bytes: usize,
    arriving_bytes: AtomicUsize,
    whole_bytes: AtomicUsize,
    /// Whether a connection is overdrawing to finish its frame.
    overdrawn: AtomicBool,
    /// How many have done so, and have had no answer since.
    debtors: AtomicUsize,
}

impl MemoryPool {
    pub fn new(limit_bytes: usize, shards: usize) -> Arc<Self> {
        let (arriving_bytes, whole_bytes, overdrawn, debtors) = Default::default();
        let step_bytes = limit_bytes / UNREPORTED_ONE_IN / shards;
        Arc::new(Self { limit_bytes, step_bytes, arriving_bytes, whole_bytes, overdrawn, debtors })
    }

    fn arriving_max_bytes(&self) -> usize {
        self.limit_bytes / 4 * 3
    }

    fn is_full_of_arriving(&self) -> bool {
        self.arriving_bytes.load(Relaxed) >= self.arriving_max_bytes()
    }

    /// An overdraft is left out, so that it takes nothing from whole frames.
    fn used_bytes(&self) -> usize {
        let arriving_bytes = self.arriving_bytes.load(Relaxed).min(self.arriving_max_bytes());
        arriving_bytes + self.whole_bytes.load(Relaxed)
    }

    fn is_spent(&self) -> bool {
        self.used_bytes() >= self.limit_bytes
    }
}

/// One shard's part of a total.
#[derive(Default)]
struct Subtotal {
    bytes: Cell<usize>,
    reported_bytes: Cell<usize>,
}

impl Subtotal {
    /// Notes that one of its terms has gone from `old` to `new`.
    #[inline]
    fn change(&self, old: usize, new: usize, total: &AtomicUsize, step_bytes: usize) {
        let bytes = self.bytes.get() + new - old;
        self.bytes.set(bytes);
        if bytes.abs_diff(self.reported_bytes.get()) > step_bytes {
            total.fetch_add(bytes.wrapping_sub(self.reported_bytes.replace(bytes)), Relaxed);
        }
    }
}

/// One shard's use of the pool.
pub(super) struct ShardMemory {
    pool: Arc<MemoryPool>,
    arriving: Subtotal,
    whole: Subtotal,
}

impl ShardMemory {
    pub(super) fn new(pool: Arc<MemoryPool>) -> Rc<Self> {
        Rc::new(Self { pool, arriving: Subtotal::default(), whole: Subtotal::default() })
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Overdraft {
    #[default]
    None,
    Arriving,
    /// Its frame is whole. The answer may take long, so others may overdraw unless the pool is spent.
    Unanswered,
}

/// One connection's use of the pool.
pub(super) struct MemoryAccount {
    shard: Rc<ShardMemory>,
    arriving_bytes: Cell<usize>,
    whole_bytes: Cell<usize>,
    /// The part of `whole_bytes` that is for a frame which has yet to be read to its end.
    reserved_bytes: Cell<usize>,
    allowed_bytes: Cell<usize>,
    overdraft: Cell<Overdraft>,
}

impl MemoryAccount {
    pub(super) fn new(shard: Rc<ShardMemory>) -> Self {
        let allowed_bytes = Cell::new(ALWAYS_ALLOWED_BYTES);
        let (arriving_bytes, whole_bytes, reserved_bytes, overdraft) = Default::default();
        Self { shard, arriving_bytes, whole_bytes, reserved_bytes, allowed_bytes, overdraft }
    }

    pub(super) fn allow_for_follower(&self) {
        self.allowed_bytes.set(FOLLOWER_ALLOWED_BYTES);
    }

    /// Whether the connection may read on while it has requests in flight. Writes that wait for a
    /// partition which is behind must not take what other connections need for their first.
    #[inline]
    pub(super) fn may_read_ahead(&self) -> bool {
        self.shard.pool.used_bytes() < self.shard.pool.limit_bytes / 2
    }

    /// How long the frame that is arriving may get, with whatever follows it.
    #[inline]
    pub(super) fn allowance(&self) -> usize {
        let pool = &self.shard.pool;
        match self.overdraws() || !(pool.is_full_of_arriving() || pool.is_spent()) {
            true => usize::MAX,
            false => self.allowed_bytes.get().max(self.reserved_bytes.get()),
        }
    }

    /// Raises the allowance to a frame that can be read to its end at once, if there is room.
    pub(super) fn reserve(&self, frame_bytes: usize) -> bool {
        let has_room = !self.shard.pool.is_spent();
        if has_room {
            self.set_arriving(0);
            let replaced_bytes = self.reserved_bytes.replace(frame_bytes);
            self.set_whole(self.whole_bytes.get() + frame_bytes - replaced_bytes);
        }
        has_room
    }

    /// Lifts the allowance until a frame is whole or a request is answered, unless another connection has.
    pub(super) fn overdraw(&self) -> bool {
        let pool = &self.shard.pool;
        if pool.overdrawn.load(Relaxed) || pool.overdrawn.swap(true, Acquire) {
            return false;
        }
        if pool.is_spent() && pool.debtors.load(Relaxed) > 0 {
            pool.overdrawn.store(false, Release);
            return false;
        }
        self.set_overdraft(Overdraft::Arriving);
        true
    }

    #[inline]
    pub(super) fn overdraws(&self) -> bool {
        self.overdraft.get() == Overdraft::Arriving
    }

    #[cold]
    fn set_overdraft(&self, overdraft: Overdraft) {
        let pool = &self.shard.pool;
        pool.debtors.fetch_add(usize::from(overdraft == Overdraft::Unanswered), Relaxed);
        match self.overdraft.replace(overdraft) {
            Overdraft::None => {}
            Overdraft::Arriving => pool.overdrawn.store(false, Release),
            Overdraft::Unanswered => drop(pool.debtors.fetch_sub(1, Relaxed)),
        }
    }

    /// Notes a read, which has completed `whole_bytes` of frames and left `arriving_bytes` of another.
    #[inline]
    pub(super) fn received(&self, whole_bytes: usize, arriving_bytes: usize) {
        if whole_bytes > 0 {
            self.set_whole(self.whole_bytes.get() + whole_bytes - self.reserved_bytes.take());
            if self.overdraws() {
                self.set_overdraft(Overdraft::Unanswered);
            }
        }
        if self.reserved_bytes.get() == 0 {
            self.set_arriving(arriving_bytes);
        }
    }

    /// Gives back the bytes of a request that has been answered, and the overdraft.
    #[inline]
    pub(super) fn release(&self, bytes: usize) {
        self.set_whole(self.whole_bytes.get() - bytes);
        if self.overdraft.get() != Overdraft::None {
            self.set_overdraft(Overdraft::None);
        }
    }

    /// Whether the connection holds more than it is always allowed.
    #[inline]
    pub(super) fn holds_much(&self) -> bool {
        self.arriving_bytes.get() + self.whole_bytes.get() >= self.allowed_bytes.get()
    }

    /// Whether it holds much of something that has run out.
    pub(super) fn is_in_the_way(&self) -> bool {
        let (pool, arriving_bytes) = (&self.shard.pool, self.arriving_bytes.get());
        (pool.is_spent() && self.holds_much())
            || (pool.is_full_of_arriving() && arriving_bytes >= self.allowed_bytes.get())
    }

    #[inline]
    fn set_arriving(&self, bytes: usize) {
        let ShardMemory { pool, arriving, .. } = &*self.shard;
        let old = self.arriving_bytes.replace(bytes);
        arriving.change(old, bytes, &pool.arriving_bytes, pool.step_bytes);
    }

    #[inline]
    fn set_whole(&self, bytes: usize) {
        let ShardMemory { pool, whole, .. } = &*self.shard;
        whole.change(self.whole_bytes.replace(bytes), bytes, &pool.whole_bytes, pool.step_bytes);
    }
}

impl Drop for MemoryAccount {
    fn drop(&mut self) {
        self.set_arriving(0);
        self.release(self.whole_bytes.get());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Accounts on a shard each.
    fn accounts<const N: usize>(limit_bytes: usize) -> [MemoryAccount; N] {
        let pool = MemoryPool::new(limit_bytes, N);
        [(); N].map(|()| MemoryAccount::new(ShardMemory::new(pool.clone())))
    }

    #[test]
    fn a_follower_is_read_while_the_writes_that_wait_for_it_hold_everything() {
        let [producer, follower] = accounts(100_000);
        producer.received(200_000, 0);
        assert_eq!(follower.allowance(), ALWAYS_ALLOWED_BYTES);
        follower.allow_for_follower();
        assert_eq!(follower.allowance(), FOLLOWER_ALLOWED_BYTES);
    }

    #[test]
    fn a_spent_pool_admits_small_requests_and_one_large_frame() {
        let [first, second, small] = accounts(100_000);
        first.received(0, 60_000);
        second.received(60_000, 0);
        assert_eq!(small.allowance(), ALWAYS_ALLOWED_BYTES);
        assert!(!small.reserve(5000));
        assert!(first.overdraw() && !small.overdraw());
        assert_eq!(first.allowance(), usize::MAX);
        drop(first);
        assert!(small.overdraw(), "the overdraft passes on");
    }

    #[test]
    fn a_slow_answer_keeps_the_overdraft_only_while_the_pool_is_spent() {
        let [slow, joiner, large, next] = accounts(100_000);
        slow.received(0, 80_000);
        assert!(joiner.overdraw() && !large.overdraw());
        joiner.received(10_000, 0);
        assert_eq!(joiner.allowance(), ALWAYS_ALLOWED_BYTES);
        assert!(large.overdraw());
        large.received(50_000, 0);
        assert!(!next.overdraw() && large.is_in_the_way());
        large.release(50_000);
        assert!(next.overdraw());
    }

    #[test]
    fn frames_that_are_arriving_leave_room_for_whole_ones() {
        let [slow, fast, other] = accounts(100_000);
        slow.received(0, 500_000);
        assert!(slow.is_in_the_way() && !fast.may_read_ahead());
        assert!(fast.reserve(30_000));
        fast.received(0, 10_000);
        assert_eq!(fast.allowance(), 30_000);
        assert!(!other.reserve(30_000));
        fast.received(30_000, 0);
        fast.release(30_000);
        assert!(other.reserve(30_000));
    }

    #[test]
    fn one_shard_may_use_the_whole_pool_and_small_requests_leave_the_totals_alone() {
        let [busy, ..] = accounts::<16>(256 << 20);
        busy.received(1_000_000, 1000);
        assert_eq!(busy.shard.pool.used_bytes(), 0);
        busy.received(250 << 20, 0);
        assert_eq!(busy.allowance(), usize::MAX);
        busy.release(250 << 20);
        assert!(busy.may_read_ahead());
    }
}
