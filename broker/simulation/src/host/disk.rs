//! A simulated machine's disk, which can hang, fill up, or be restored from a backup.

use std::rc::Rc;

use ringlog_datadir::DiskState;
use ringlog_quorum::Stored;
use ringlog_replica::Millis;
use ringlog_storage::simulated::{self, Backup, Faults, Loss};

use crate::event::{Delivery, Event};

pub(super) struct Disk {
    /// Where the logs are.
    pub files: Rc<simulated::Disk>,
    pub state: DiskState,
    /// When the node's watch finds out.
    pub noticed_at: Millis,
    /// What waits for a disk that hangs.
    pub held: Vec<Delivery>,
    pub backup: Option<(Stored, Backup)>,
    /// What it means when the files stop in the middle of an operation.
    pub death: Death,
}

#[derive(Clone, Copy, Debug)]
pub enum Death {
    Kill,
    PowerCut(Loss),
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
    /// A healthy disk without files.
    pub fn blank(files: Rc<simulated::Disk>) -> Self {
        files.erase(files.root());
        files.faults(|faults| *faults = Faults::default());
        let (state, death) = (DiskState::Healthy, Death::Kill);
        Self { files, state, noticed_at: 0, held: Vec::new(), backup: None, death }
    }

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
            _ => return Some(delivery),
        }
        None
    }
}
