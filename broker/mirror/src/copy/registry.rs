//! The mirror partitions that one shard leads.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use ringlog_shard::{PartitionKey, Shard};

use super::lag::Progress;
use super::partition::MirrorPartition;

#[derive(Default)]
pub(super) struct Registry {
    /// A merged partition has one entry for each of its links.
    pub(super) mirrors: RefCell<HashMap<PartitionKey, Vec<Rc<MirrorPartition>>>>,
}

/// The progress of the mirror partitions that this shard leads, in no particular order.
pub fn progress(shard: &Shard) -> Vec<Progress> {
    let registry = shard.service::<Registry>();
    let mirrors = registry.mirrors.borrow();
    mirrors.values().flatten().map(|mirror| mirror.progress()).collect()
}
