//! What can befall a machine's disk as a whole: it hangs, fills, loses the journal, or goes back to a backup.

use std::collections::BTreeMap;

use ringlog_datadir::DiskState;
use ringlog_metadata::PartitionKey;
use ringlog_quorum::Stored;
use ringlog_replica::Millis;
use uuid::Uuid;

use super::Host;
use crate::log::Log;
use crate::surroundings::{Delivery, Event, Surroundings};

#[derive(Default)]
pub(super) struct Disk {
    pub state: DiskState,
    /// When the node's watch finds out.
    noticed_at: Millis,
    /// What waits for a disk that hangs.
    held: Vec<Delivery>,
    backup: Option<(Stored, BTreeMap<PartitionKey, Log>)>,
}

/// How a backup comes back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Medium {
    /// As new files, which the node can tell from its own.
    Files,
    /// As a snapshot of the volume, which it cannot.
    Volume,
}

impl Disk {
    pub fn noticed(&self, now: Millis) -> DiskState {
        if now >= self.noticed_at { self.state } else { DiskState::Sound }
    }

    /// Returns the delivery, unless it needs something of the disk that it cannot have now.
    pub fn pass(&mut self, delivery: Delivery) -> Option<Delivery> {
        match (self.state, &delivery.event) {
            (_, Event::Tick | Event::Control(_) | Event::LinkClosed(_)) => return Some(delivery),
            (DiskState::Hung, _) => self.held.push(delivery),
            (DiskState::Full, Event::Answer(_)) => {}
            _ => return Some(delivery),
        }
        None
    }
}

impl Host {
    pub fn set_disk(&mut self, state: DiskState, unnoticed_ms: Millis, around: &mut Surroundings) {
        (self.disk.state, self.disk.noticed_at) = (state, around.now + unnoticed_ms);
        self.disk.held.drain(..).for_each(|delivery| around.schedule(1, delivery));
    }

    /// The node may be running.
    pub fn back_up(&mut self) {
        let open = self.shard().into_iter().flat_map(|shard| &shard.partitions);
        let mut logs = self.logs.clone();
        logs.extend(open.map(|(&key, hosted)| (key, hosted.log.clone())));
        self.disk.backup = Some((self.stored.clone(), logs));
    }

    pub fn has_backup(&self) -> bool {
        self.disk.backup.is_some()
    }

    pub fn restore(&mut self, medium: Medium) {
        (self.stored, self.logs) = self.disk.backup.clone().expect("there is a backup");
        self.stored.is_copy |= medium == Medium::Files;
    }

    /// What start-up makes of two damaged copies.
    pub fn lose_journal(&mut self, around: &mut Surroundings) {
        let blank = Stored::new(self.config.node_id, Uuid::from_u128(around.random.u128(1..)));
        self.stored = Stored { has_kept_logs: true, ..blank };
    }
}
