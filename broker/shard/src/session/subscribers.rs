//! The sessions that one partition has to tell of its next change. Each is told once, and subscribes
//! again when it reads, so a reader that has stalled costs an append nothing.

use std::sync::Arc;

use ringlog_metadata::PartitionKey;

use super::part::{Part, Wanted};

/// How far back a new subscriber is looked for. One that is listed twice is merely told twice.
const SEARCHED: usize = 4;

pub(crate) struct Subscribers<W: Wanted>(Vec<Arc<Part<W>>>);

impl<W: Wanted> Default for Subscribers<W> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<W: Wanted> Subscribers<W> {
    /// A session that leaves tells nobody. It is removed when the list would otherwise grow, which
    /// keeps the list within a small multiple of those that remain.
    pub(crate) fn add(&mut self, key: PartitionKey, part: &Arc<Part<W>>) {
        if self.0.iter().rev().take(SEARCHED).any(|known| Arc::ptr_eq(known, part)) {
            return;
        }
        if self.0.len() == self.0.capacity() {
            self.0.sort_unstable_by_key(Arc::as_ptr);
            self.0.dedup_by_key(|part| Arc::as_ptr(part));
            self.0.retain(|part| part.wants(key));
            self.0.reserve(self.0.len());
        }
        self.0.push(part.clone());
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `grown_bytes` is what the change counts toward a fetch's minimum. `schedule` gets each part
    /// that this shard should read without being asked.
    pub(crate) fn notify(
        &mut self,
        key: PartitionKey,
        grown_bytes: impl Fn(&W) -> u64,
        mut schedule: impl FnMut(Arc<Part<W>>),
    ) {
        self.0.retain(|part| {
            let marked = part.mark(key, &grown_bytes);
            if marked.needs_reading {
                schedule(part.clone());
            }
            marked.stays_subscribed
        });
    }
}
