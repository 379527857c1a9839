//! A limit of the node that its shards draw on. Each is sure of an equal part of one half, and borrows from the other half
//! as it needs. So one busy shard can have more than half of the whole, and shards within their parts share no cache line.

use ringlog_common::semaphore::{Permit, Semaphore};

pub(super) struct SharedLimit {
    reserved_per_shard: usize,
    to_borrow: Semaphore,
}

/// What one shard holds of it.
pub(super) struct Share {
    reserved: usize,
    borrowed: usize,
    permit: Permit,
}

impl SharedLimit {
    pub(super) fn new(limit: usize, shards: usize) -> Self {
        let reserved_per_shard = (limit / 2 / shards).max(1);
        let to_borrow = Semaphore::new(limit.saturating_sub(reserved_per_shard * shards));
        Self { reserved_per_shard, to_borrow }
    }

    /// For each shard to call once.
    pub(super) fn share(&self) -> Share {
        let permit = self.to_borrow.take(0).expect("nothing can always be taken");
        Share { reserved: self.reserved_per_shard, borrowed: 0, permit }
    }
}

impl Share {
    /// Borrows or gives back, so as to hold `count`; false if too little is left.
    pub(super) fn resize(&mut self, count: usize) -> bool {
        let wanted = count.saturating_sub(self.reserved);
        if wanted != self.borrowed && self.permit.resize(wanted) {
            self.borrowed = wanted;
        }
        wanted == self.borrowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shard_borrows_what_the_others_leave_but_never_their_own_parts() {
        let limit = SharedLimit::new(80, 4);
        let (mut busy, mut other) = (limit.share(), limit.share());
        assert!(busy.resize(50) && !busy.resize(51));
        assert!(other.resize(10) && !other.resize(11));
        assert!(busy.resize(0) && other.resize(50));
    }
}
