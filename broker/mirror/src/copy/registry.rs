//! The mirror partitions that one shard leads.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use ringlog_shard::{Mailboxes, PartitionKey, Shard, Sharded};

use super::lag::MirrorProgress;
use super::partition::MirrorPartition;
use crate::requests::Peers;

pub struct MirrorRegistry {
    pub(crate) shard: Rc<Shard>,
    pub(crate) peers: Rc<Peers>,
    mailboxes: Mailboxes<Self>,
    /// A merged partition has one entry for each of its links.
    pub(super) mirrors: RefCell<HashMap<PartitionKey, Vec<Rc<MirrorPartition>>>>,
}

impl Sharded for MirrorRegistry {
    fn mailboxes(&self) -> &Mailboxes<Self> {
        &self.mailboxes
    }
}

impl MirrorRegistry {
    pub(crate) fn new(shard: Rc<Shard>, peers: Rc<Peers>, mailboxes: Mailboxes<Self>) -> Rc<Self> {
        Rc::new(Self { shard, peers, mailboxes, mirrors: RefCell::default() })
    }

    /// The progress of each partition, in no particular order.
    pub fn progress(&self) -> Vec<MirrorProgress> {
        self.mirrors.borrow().values().flatten().map(|mirror| mirror.progress()).collect()
    }
}
