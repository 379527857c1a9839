//! The outcome of checking the records.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// What became of the records, summed over subscriptions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Findings {
    /// Read intact, for the first time.
    pub verified: u64,
    /// Acknowledged, but not in the log as it was served.
    pub lost: u64,
    /// Stored at two offsets, or served twice to a consumer that had not gone back.
    pub duplicated: u64,
    /// Stored after a record that its producer sent later.
    pub reordered: u64,
    pub corrupt: u64,
    /// Read, although their transaction was aborted.
    pub aborted: u64,
    /// Transactions, not records, of which only a part was in the log as it was served.
    pub torn: u64,
    /// Read again by a partition's next owner after a rebalance, which groups allow.
    pub redelivered: u64,
    /// Removed by retention before they were read.
    pub expired: u64,
    /// Acknowledged, but the run ended before the consumers reached them.
    pub unread: u64,
    /// Written by somebody else.
    pub foreign: u64,
}

impl AddAssign for Findings {
    fn add_assign(&mut self, other: Self) {
        let add = |sum: &mut u64, term: u64| *sum = sum.saturating_add(term);
        add(&mut self.verified, other.verified);
        add(&mut self.lost, other.lost);
        add(&mut self.duplicated, other.duplicated);
        add(&mut self.reordered, other.reordered);
        add(&mut self.corrupt, other.corrupt);
        add(&mut self.aborted, other.aborted);
        add(&mut self.torn, other.torn);
        add(&mut self.redelivered, other.redelivered);
        add(&mut self.expired, other.expired);
        add(&mut self.unread, other.unread);
        add(&mut self.foreign, other.foreign);
    }
}
