//! Which batches of one fetched partition belong to aborted transactions. A broker sends them all,
//! and lists where each such transaction begins; its producer's next abort marker ends it.

use std::collections::HashSet;

use ringlog_protocol::batch::{Batch, Marker};
use ringlog_protocol::messages::fetch::AbortedTransaction;

/// Tells the batches of aborted transactions from the others.
#[derive(Debug, Default)]
pub struct AbortedTransactions {
    /// Those that have not begun yet, latest first.
    ahead: Vec<AbortedTransaction>,
    producers: HashSet<i64>,
}

impl AbortedTransactions {
    /// `listed` are those that the fetch response names for the partition.
    pub fn new(mut listed: Vec<AbortedTransaction>) -> Self {
        listed.sort_unstable_by_key(|aborted| std::cmp::Reverse(aborted.first_offset));
        Self { ahead: listed, producers: HashSet::new() }
    }

    /// Whether the application must not see this batch. It must be shown every batch, in order.
    #[inline]
    pub fn hides(&mut self, batch: &Batch<'_>) -> bool {
        let header = batch.header();
        while let Some(begun) =
            self.ahead.pop_if(|next| next.first_offset <= header.last_offset().0)
        {
            self.producers.insert(begun.producer_id);
        }
        if let Some(Marker { producer_id, committed: false, .. }) = Marker::parse(batch) {
            self.producers.remove(&producer_id);
        }
        header.is_control()
            || header.is_transactional() && self.producers.contains(&header.producer_id())
    }
}
