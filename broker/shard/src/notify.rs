//! Telling the sessions that read a partition of its changes.

use std::ops::Range;

use ringlog_protocol::Offset;

use super::session::consumer::{Isolation, ReadRequest};
use super::{Partition, Shard};

/// What a change counts for that completes any fetch.
pub(super) const URGENT: u64 = u64::MAX;

/// What one counts for that goes with the next response, and causes none.
const INCIDENTAL: u64 = 0;

impl Shard {
    /// The high watermark has passed `offsets`, and the last stable offset `stable_offsets`.
    #[inline]
    pub(super) fn announce_readable(
        &self,
        partition: &Partition,
        offsets: Range<Offset>,
        stable_offsets: Range<Offset>,
    ) {
        // Followers need the high watermark for nothing pressing, and a response for it would double the round trips.
        self.notify_followers(partition, INCIDENTAL);
        if partition.consumers.borrow().is_empty() {
            return;
        }
        let bytes = self.size_of(partition, &offsets);
        let stable_bytes = if stable_offsets == offsets {
            bytes
        } else {
            self.size_of(partition, &stable_offsets)
        };
        self.notify_consumers(partition, |wanted| match wanted.isolation {
            Isolation::Uncommitted => bytes,
            Isolation::Committed => stable_bytes,
        });
    }

    /// The leader's log starts later. Followers learn of it at once.
    pub fn announce_start(&self, partition: &Partition) {
        self.notify_followers(partition, URGENT);
        self.notify_consumers(partition, |_| INCIDENTAL);
    }

    /// Other files may hold the log's records now. What sessions have read ahead must not outlast the old ones.
    pub fn announce_new_files(&self, partition: &Partition) {
        self.notify_consumers(partition, |_| INCIDENTAL);
    }

    #[inline]
    pub(super) fn notify_followers(&self, partition: &Partition, weight: u64) {
        let followers = &mut *partition.followers.borrow_mut();
        followers.notify(partition.key, |_| weight, |part| self.pushes.add(part));
    }

    pub(super) fn notify_consumers(
        &self,
        partition: &Partition,
        bytes: impl Fn(&ReadRequest) -> u64,
    ) {
        let consumers = &mut *partition.consumers.borrow_mut();
        consumers.notify(partition.key, bytes, |part| self.pushes.add(part));
    }

    /// If the log cannot tell, the read that this causes will say why.
    fn size_of(&self, partition: &Partition, offsets: &Range<Offset>) -> u64 {
        if offsets.is_empty() {
            return 0;
        }
        let machine = partition.machine();
        let unread = |offset| machine.log().ok()?.bytes_from(&mut self.workspace(), offset).ok();
        let sizes = unread(offsets.start).zip(unread(offsets.end));
        sizes.map_or(URGENT, |(before, after)| before.saturating_sub(after))
    }
}
