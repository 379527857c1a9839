//! A simulated machine's disk, which can hang, fill up, or be restored from a backup.

use std::collections::BTreeMap;

use ringlog_datadir::DiskState;
use ringlog_metadata::PartitionKey;
use ringlog_quorum::Stored;
use ringlog_replica::Millis;

use crate::event::{Delivery, Event};
use crate::log::Log;

#[derive(Default)]
pub(super) struct Disk {
    pub state: DiskState,
    /// When the node's watch finds out.
    pub noticed_at: Millis,
    /// What waits for a disk that hangs.
    pub held: Vec<Delivery>,
    pub backup: Option<(Stored, BTreeMap<PartitionKey, Log>)>,
}

/// How a backup comes back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RestoreMethod {
    /// As new files, which the node can tell from its own.
    Files,
    /// As a snapshot of the volume, which the node cannot tell from its own files.
    Volume,
}

impl Disk {
    pub fn noticed(&self, now: Millis) -> DiskState {
        if now >= self.noticed_at { self.state } else { DiskState::Healthy }
    }

    /// Returns the delivery, unless it needs something of the disk that it cannot have now.
    pub fn pass(&mut self, delivery: Delivery) -> Option<Delivery> {
        match (self.state, &delivery.event) {
            (_, Event::Tick | Event::Control(_) | Event::ConnectionClosed(_)) => {
                return Some(delivery);
            }
            (DiskState::Hung, _) => self.held.push(delivery),
            (DiskState::Full, Event::FetchResponse(_)) => {}
            _ => return Some(delivery),
        }
        None
    }
}
